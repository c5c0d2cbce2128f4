"""The settings that all tasks and learners share, and a request for a run's rows."""

from dataclasses import dataclass
from typing import Any

from raygraph.batching.settings import BATCHINGS
from raygraph.errors import InputError, require_integer
from raygraph.metrics import METRIC_TITLES
from raygraph.settings import SWITCH, Settings, choice, integer, setting


@dataclass(frozen=True, kw_only=True)
class CommonSettings(Settings):
    seed: int = setting(0, integer(0, "S"), "of the first weights and the order of batches")
    metric: str | None = setting(
        None, choice(*METRIC_TITLES), "chooses the best epoch (default: the task's first)"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.seed >= 1 << 63:
            raise InputError(f"--seed must be below 2^63, not {self.seed}.")


@dataclass(frozen=True, kw_only=True)
class GraphSettings(Settings):
    """How a task reads its graph. What these lead to is stored, and they are not."""

    node_features: str = setting(
        "auto",
        choice("auto", "embedding", "degree"),
        "the input of nodes without features; auto is embedding if no type has any, else degree",
    )
    batching: str | None = setting(
        None,
        choice(*BATCHINGS),
        "(default: ibmb-node; with targets neighbor; for links whole if it fits, else neighbor)",
    )


@dataclass(frozen=True, kw_only=True)
class Request(Settings):
    """Which rows a run is to write. `Run.predict` and `Run.recommend` explain each field."""

    probabilities: bool = setting(False, SWITCH, "add a column with those of all classes")
    embeddings: bool = setting(False, SWITCH, "add a column with the last hidden layer")
    labels: bool = setting(False, SWITCH, "add the label and split columns")
    inference: str = setting(
        "exact",
        choice("exact", "batches"),
        "exact is the whole graph's forward pass; batches is as in training",
    )
    nodes: Any = None
    pairs: Any = None
    recommends: bool = False
    top: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.top is not None:
            object.__setattr__(self, "top", require_integer("--top", self.top, minimum=1))
