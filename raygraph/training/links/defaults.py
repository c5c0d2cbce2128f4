"""What the link task chooses from the graph: the edges, their split, and how to propagate."""

from dataclasses import replace

from raygraph.batching.settings import Batching
from raygraph.errors import InputError
from raygraph.importing.meaning.times import link_time, stored_times
from raygraph.importing.options import NONE, is_split
from raygraph.store.graph import GraphStore
from raygraph.store.schema import FEATURES, TIME, EdgeType
from raygraph.store.tasks import LINK
from raygraph.training.flags import Flags, among, batching_of, fit_of
from raygraph.training.links.settings import LINK_FLAGS, WIDTH_OF_OWN_MODELS, LinkSettings
from raygraph.training.own_settings import OwnSettings
from raygraph.training.problem import NodeInput, Problem, node_input
from raygraph.training.settings import FitSettings, ModelSettings

# A pass over more edges costs more than sampling around the largest batch's links does.
_MOST_EDGES_OF_A_WHOLE_GRAPH = 25_000_000
_MOST_BYTES_OF_A_WHOLE_GRAPH = 4 << 30
# Each step passes over the whole graph, so an epoch has few of them.
_STEPS_OVER_A_WHOLE_GRAPH = 50
_LEAST_LINKS, _MOST_LINKS = 256, 1 << 16
_FANOUTS = (10, 5)  # for the first hop, and for each later one
_DEFAULT_FIT = {"epochs": 20, "weight_decay": 0.0, "metric": "recall", "patience": 6}


def link_parts(
    store: GraphStore, flags: Flags, model: ModelSettings | OwnSettings, workers: int
) -> tuple[Problem, Batching, FitSettings]:
    edges = _predicted(store, flags.get("edge_type"))
    links = replace(
        LinkSettings(**among(flags, LINK_FLAGS)),
        key=edges.key,
        edge_split=_split_column(edges, flags.get("edge_split")),
        edge_time=_time_column(store, edges, flags.get("edge_time")),
    )
    is_stock = isinstance(model, ModelSettings)
    width = model.hidden if isinstance(model, ModelSettings) else WIDTH_OF_OWN_MODELS
    layers = int(model.flags().get("layers") or 2)
    problem = Problem(
        inputs=_inputs(store, flags.get("node_features", "auto")),
        edge_types=[list(each.key) for each in store.edge_types] if store.typed else None,
        node_type=edges.src,
        task=LINK,
        num_outputs=width,
        classes=None,
        links=links,
    )
    problem.check_metric(flags.get("metric"))
    is_light = is_stock and model.kind == "lightgcn"
    fits = _fits_whole(store, width, layers * (1 if is_light else 3), per_edge=not is_stock)
    kind = flags.get("batching", "whole" if fits and "num_neighbors" not in flags else "neighbor")
    if kind == "whole":
        size = edges.count // (_STEPS_OVER_A_WHOLE_GRAPH * workers)
        chosen: Flags = {"batch_size": min(max(size, _LEAST_LINKS), _MOST_LINKS)}
    else:
        chosen = {"num_neighbors": [_FANOUTS[0], *[_FANOUTS[1]] * (layers - 1)]}
    defaults = _DEFAULT_FIT | ({"patience": None} if "epochs" in flags else {})
    batching = batching_of({**chosen, **flags, "batching": kind})
    return problem, batching, fit_of({**defaults, **flags}, 1, 1)


def _predicted(store: GraphStore, name: str | None) -> EdgeType:
    """Types of one name go by `src:name:dst`."""
    types = [edges for edges in store.edge_types if edges.reverse_of is None]
    chosen = [edges for edges in types if name in (None, edges.name, ":".join(edges.key))]
    if len(chosen) != 1:
        names = [edges.name for edges in types]
        names = names if len(set(names)) == len(names) else [":".join(e.key) for e in types]
        given = "" if name is None else f', not "{name}"'
        raise InputError(f"Say which edges to predict with --edge-type: one of {names}{given}.")
    return chosen[0]


def _split_column(edges: EdgeType, given: str | None) -> str | None:
    if given is not None:
        return _named(edges, given, "--edge-split")
    if len(found := [each.name for each in edges.attributes if is_split(each)]) > 1:
        raise InputError(f"The edges have the columns {found}. Choose one with --edge-split.")
    return found[0] if found else None


def _time_column(store: GraphStore, edges: EdgeType, given: str | None) -> str | None:
    """`TIME` also stands for the times of the two ends."""
    has_timed_ends = any(store.is_timed(store.node_type(end)) for end in edges.key[::2])
    if given is not None and not (given == TIME and has_timed_ends):
        return _named(edges, given, "--edge-time")
    is_untimed = store.roles(edges).get("time") == NONE
    own = None if is_untimed else link_time(edges.attributes, stored_times(store, edges))
    return own or (TIME if has_timed_ends else None)


def _named(edges: EdgeType, given: str, flag: str) -> str | None:
    names = [each.name for each in edges.attributes]
    if str(given) not in (*names, NONE):
        raise InputError(f'The edges have no column "{given}" for {flag}. They have {names}.')
    return str(given) if str(given) in names else None


def _inputs(store: GraphStore, node_features: str) -> list[NodeInput]:
    """With "embedding", a type that has features gets embeddings too."""
    if node_features == "degree":
        raise InputError("--node-features degree cannot tell nodes apart, which links need.")
    inputs = [node_input(store, nodes, "embedding") for nodes in store.node_types]
    return inputs + [
        NodeInput(name=nodes.name, kind="embedding", size=nodes.count, columns=[])
        for nodes in store.node_types
        if node_features == "embedding" and nodes.attribute(FEATURES)
    ]


def _fits_whole(store: GraphStore, width: int, copies: int, *, per_edge: bool) -> bool:
    """By the graph alone, so that every machine chooses alike. A user's layer may copy rows."""
    features = [(n.count, a.width) for n in store.node_types if (a := n.attribute(FEATURES))]
    size = 8 * sum(count * columns for count, columns in features)
    size += 4 * width * store.num_nodes * (6 + copies)
    size += store.num_edges * (64 + 4 * width * copies * per_edge)
    return store.num_edges <= _MOST_EDGES_OF_A_WHOLE_GRAPH and size <= _MOST_BYTES_OF_A_WHOLE_GRAPH
