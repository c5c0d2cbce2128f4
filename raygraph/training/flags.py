"""From the flags of `raygraph train` to its settings. It needs no graph."""

from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from typing import TYPE_CHECKING, Any

from raygraph.batching.settings import (
    BATCHINGS,
    DEFAULT_BATCHING,
    LATEST,
    LINK_BATCHINGS,
    Batching,
    Neighbors,
    NodeWise,
    batching_in_time,
)
from raygraph.errors import InputError, require_choice
from raygraph.store.tasks import LINK, TARGETS
from raygraph.training.factory import Factory
from raygraph.training.links.settings import (
    DEFAULT_LINK_MODEL,
    LINK_FLAGS,
    LINK_MODELS,
    LinkSettings,
)
from raygraph.training.own_settings import OwnSettings
from raygraph.training.settings import (
    DEFAULT_MODEL,
    MODEL_FLAGS,
    NODE_FEATURES,
    STOCK_MODELS,
    FitSettings,
    ModelSettings,
)

if TYPE_CHECKING:
    from raygraph.store.graph import GraphStore

Flags = Mapping[str, Any]  # only those that were given, by their names in Python

FIT_FLAGS = (
    "epochs",
    "lr",
    "weight_decay",
    "seed",
    "order",
    "patience",
    "precision",
    "metric",
    "class_weight",
    "threshold",
)
EDGE_FLAGS = ("edge_weight", "edge_kind")
BATCHING_FLAGS = tuple({field.name: None for kind in BATCHINGS.values() for field in fields(kind)})
SETTINGS = (
    "model",
    "model_args",
    *MODEL_FLAGS,
    *FIT_FLAGS,
    "batching",
    *BATCHING_FLAGS,
    "node_type",
    "node_features",
    *EDGE_FLAGS,
    "task",
    *LINK_FLAGS,
)
_NODE_FLAGS = (*EDGE_FLAGS, "class_weight", "threshold", "node_type", "order")


def given_flags(flags: Flags) -> dict[str, Any]:
    """Without those that are None, and with a `Batching` spelled out as its flags."""
    if unknown := [name for name in flags if name not in SETTINGS]:
        raise InputError(f'There is no setting "{unknown[0]}". There are {", ".join(SETTINGS)}.')
    given = {name: as_plain(value) for name, value in flags.items() if value is not None}
    if isinstance(batching := given.get("batching"), Batching):
        require_choice("For a stock model, batching", batching.kind, list(BATCHINGS))
        given = asdict(batching) | given | {"batching": batching.kind}
    require_choice("--node-features", given.get("node_features", "auto"), NODE_FEATURES)
    require_choice("In training, --task", given.get("task", LINK), [LINK])
    return given


def for_graph(store: "GraphStore", flags: Flags) -> Flags:
    """With the batching that a graph with targets has by default."""
    if not store.has_targets:
        return flags
    if is_for_links(flags):
        raise InputError(
            "--task link does not go with a graph that has targets. Import it with --task link, "
            "and without any."
        )
    require_choice("With targets, --node-type", flags.get("node_type", TARGETS), [TARGETS])
    if (kind := flags.get("batching", LATEST.kind)) != LATEST.kind:
        batching_in_time(BATCHINGS.get(kind, NodeWise)())
    return {"batching": LATEST.kind, **asdict(LATEST), **flags}


def as_plain(value: Any) -> Any:
    """Python's own number for numpy's, which neither Lightning nor JSON takes."""
    return value.tolist() if hasattr(value, "tolist") else value


def check_flags(flags: Flags) -> None:
    """Refuses what would be wrong for any graph, before one is imported."""
    check_task(flags)
    model_of(flags)
    batching_of(flags)
    fit_of(flags, 1, 1)


def check_task(flags: Flags) -> None:
    is_link = is_for_links(flags)
    if foreign := list(among(flags, _NODE_FLAGS if is_link else LINK_FLAGS)):
        raise InputError(f"{as_flag(foreign[0])} is {'not ' if is_link else ''}for --task link.")
    LinkSettings(**among(flags, LINK_FLAGS))


def check_plan_flags(flags: Flags, plans: object, row_cache_bytes: int = 0) -> None:
    if is_for_links(flags) and (plans is not None or row_cache_bytes):
        raise InputError(f"--{'plans' if plans else 'row-cache-bytes'} is not for --task link.")


def is_for_links(flags: Flags) -> bool:
    return flags.get("task") == LINK


def is_stock(model: object) -> bool:
    return isinstance(model, str) and model in STOCK_MODELS | LINK_MODELS


def name_of(model: object) -> str:
    return model if isinstance(model, str) else Factory.of(model).name


def model_of(flags: Flags) -> ModelSettings | OwnSettings:
    """It imports a user's model."""
    is_link = is_for_links(flags)
    if not is_stock(model := flags.get("model", DEFAULT_LINK_MODEL if is_link else DEFAULT_MODEL)):
        if named := [as_flag(name) for name in among(flags, EDGE_FLAGS)]:
            raise InputError(f"{named[0]} is for the models {', '.join(STOCK_MODELS)}.")
        return OwnSettings.of(Factory.of(model), flags)
    if flags.get("model_args"):
        raise InputError(f"--model-arg is for your own models and PyG's, and not for {model}.")
    models = LINK_MODELS if is_link else STOCK_MODELS
    require_choice(
        f"With{'' if is_link else 'out'} --task link, a stock --model", model, list(models)
    )
    if model == "lightgcn" and (flags.get("dropout") or flags.get("residual")):
        raise InputError("lightgcn has no weights in its layers, so no --dropout or --residual.")
    return replace(models[model], **among(flags, MODEL_FLAGS))


def batching_of(flags: Flags) -> Batching:
    kinds = LINK_BATCHINGS if is_for_links(flags) else BATCHINGS
    kind = flags.get("batching", Neighbors.kind if is_for_links(flags) else DEFAULT_BATCHING)
    require_choice("--batching", kind, list(kinds))
    chosen = among(flags, BATCHING_FLAGS)
    if foreign := sorted(chosen.keys() - {field.name for field in fields(kinds[kind])}):
        raise InputError(f"{as_flag(foreign[0])} does not apply to --batching {kind}.")
    return kinds[kind](**chosen)


def fit_of(flags: Flags, num_labels: int, labels_per_step: int) -> FitSettings:
    return FitSettings.of(num_labels, labels_per_step, **among(flags, FIT_FLAGS))


def among(flags: Flags, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: flags[name] for name in names if name in flags}


def as_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
