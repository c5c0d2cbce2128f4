"""What the link task chooses from the graph: the links' columns, the inputs and the batching."""

from raygraph.batching.settings import Neighbors, WholeGraph
from raygraph.errors import InputError
from raygraph.importing.meaning.times import link_time, stored_times
from raygraph.importing.options import NONE, is_split
from raygraph.models.choice import ModelSettings
from raygraph.models.settings import StockSettings
from raygraph.models.signature import NodeInput, node_input
from raygraph.settings import Flags
from raygraph.store.graph import GraphStore
from raygraph.store.schema import FEATURES, TIME, EdgeType

# A pass over more edges costs more than sampling around the largest batch's links does.
_MOST_EDGES_OF_A_WHOLE_GRAPH = 25_000_000
_MOST_BYTES_OF_A_WHOLE_GRAPH = 4 << 30
# Each step passes over the whole graph, so an epoch has few of them.
_STEPS_OVER_A_WHOLE_GRAPH = 50
_LEAST_LINKS, _MOST_LINKS = 256, 1 << 16
_FANOUTS = (10, 5)  # for the first hop, and for each later one
_WIDTH_OF_OWN_MODELS = 64


def width_of(model: ModelSettings) -> int:
    return model.hidden if isinstance(model, StockSettings) else _WIDTH_OF_OWN_MODELS


def default_batching(
    store: GraphStore, edges: EdgeType, model: ModelSettings, flags: Flags, workers: int
) -> Flags:
    """Each step is over the whole graph if that fits, and else over sampled neighbours."""
    layers, is_stock = int(model.flags().get("layers") or 2), isinstance(model, StockSettings)
    copies = layers * (1 if is_stock and model.kind == "lightgcn" else 3)
    fits = _fits_whole(store, width_of(model), copies, per_edge=not is_stock)
    usual = WholeGraph if fits and "num_neighbors" not in flags else Neighbors
    if flags.get("batching", usual.kind) != WholeGraph.kind:
        return {"num_neighbors": [_FANOUTS[0], *[_FANOUTS[1]] * (layers - 1)]}
    size = edges.count // (_STEPS_OVER_A_WHOLE_GRAPH * workers)
    return {"batching": WholeGraph.kind, "batch_size": min(max(size, _LEAST_LINKS), _MOST_LINKS)}


def split_column(edges: EdgeType, given: str | None) -> str | None:
    if given is not None:
        return _named(edges, given, "--edge-split")
    if len(found := [each.name for each in edges.attributes if is_split(each.name)]) > 1:
        raise InputError(f"The edges have the columns {found}. Choose one with --edge-split.")
    return found[0] if found else None


def time_column(store: GraphStore, edges: EdgeType, given: str | None) -> str | None:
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


def link_inputs(store: GraphStore, node_features: str) -> list[NodeInput]:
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
