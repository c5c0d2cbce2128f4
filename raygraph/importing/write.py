"""The last stage of every import: partition the graph, write it, and say what it holds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from raygraph import progress
from raygraph.importing.drawn_splits import with_drawn_split
from raygraph.importing.edges import EdgeInput
from raygraph.importing.layout import Partitioning
from raygraph.importing.options import StoreOptions
from raygraph.importing.precision import with_precision
from raygraph.importing.topology import symmetrized, united
from raygraph.kernels.csr import index_dtype
from raygraph.progress import counted, listed
from raygraph.store.columns import Column, ranges
from raygraph.store.graph import GraphStore
from raygraph.store.graph_writer import GraphWriter, Nodes, Owners, Recorded
from raygraph.store.location import Location
from raygraph.store.schema import PLAIN_EDGES, NodeType, is_labelled
from raygraph.store.workspace import Workspace

_BYTES_AT_ONCE = 8 << 20


@dataclass(frozen=True)
class GraphInput:
    nodes: Sequence[Nodes]
    edges: Sequence[EdgeInput]
    partitioned: tuple[int, list[Owners]] | None = (
        None  # as from a `Partitioning`, if the input says
    )
    recorded: Recorded | None = None


def prepared(workspace: Workspace, graph: GraphInput, options: StoreOptions) -> GraphInput:
    """With features of the chosen type, and a random split of labelled nodes that have none."""
    all_nodes, seed = [], options.split_seed
    for nodes in graph.nodes:
        if nodes.target is not None and nodes.splits is None:
            nodes = with_drawn_split(workspace, nodes, options.split_shares, seed)
            progress.say(f"The input has no split, so one was drawn with --split-seed {seed}.")
        all_nodes.append(with_precision(nodes, options.dtype))
    return replace(graph, nodes=all_nodes)


def write_graph(
    workspace: Workspace, graph: GraphInput, layout: Partitioning, staged: Path, outbox: Location
) -> None:
    """The manifest goes to `staged`, and the other files to `outbox`."""
    counts = {nodes.name: nodes.ids.count for nodes in graph.nodes}
    writer = GraphWriter(outbox, workspace)
    for nodes in graph.nodes:
        writer.add_nodes(nodes)
    for edges in graph.edges:
        writer.add_edges(edges.stored())
    if graph.recorded is not None:
        writer.add_signal(graph.recorded)
    if len(counts) == 1 and [edges.key for edges in graph.edges] == [PLAIN_EDGES]:
        whole = graph.edges[0].edges
    else:
        whole = united(workspace, graph.edges, counts)
        edge_ids = Column.of("", "", whole.reader("tag"), index_dtype(whole.count))
        writer.add_union(whole.adjacency, edge_ids)
    is_symmetric = all(edges.has_reverses for edges in graph.edges)
    if not is_symmetric and (pairs := symmetrized(workspace, whole)) is not None:
        writer.add_symmetric(pairs.adjacency)
    size = sum(
        n.ids.count * column.attribute.row_bytes for n in graph.nodes for column in n.columns
    )
    partitions, owners = graph.partitioned or layout(writer.topology, [*counts.values()], size)
    writer.finish(staged, partitions, dict(zip(counts, owners, strict=True)))


def report(store: GraphStore) -> None:
    trainable = store.signal is not None
    for nodes in store.node_types:
        labelled = {name: _count_labelled(store, nodes, name) for name in nodes.splits}
        trainable |= bool(labelled.get("train"))
        if nodes.target:
            classes = store.classes(nodes)
            kind = f"{nodes.target.task} values"
            if classes is not None and nodes.target.categorical:
                kind = counted(len(classes), "class", "classes")
            counts = ", ".join(f"{count:,} {name}" for name, count in labelled.items())
            of = f" of {nodes.name}" if store.typed else ""
            source = listed(nodes.target.columns)
            progress.say(f"Labels{of}: {kind} from {source}; {counts or 'no splits'}.")
    if not trainable:
        progress.say(
            "There is no labelled training node. Training on nodes needs some, see --label and "
            "--split; predicting and --task link do not."
        )
    if store.signal is not None:
        steps = counted(store.signal.recordings[-1][1], "step")
        progress.say(f"Wrote {steps} to {store.location}")
        return
    progress.say(
        f"Wrote {counted(store.num_nodes, 'node')} and {counted(store.num_edges, 'directed edge')} "
        f"in {counted(store.num_partitions, 'partition')} to {store.location}"
    )


def _count_labelled(store: GraphStore, nodes: NodeType, split: str) -> int:
    members, target = store.split(nodes, split), store.target(nodes)
    if target is None or nodes.target is None:
        return 0
    chunks = ranges(0, len(members), _BYTES_AT_ONCE // nodes.target.row_bytes + 1)
    labels = (target[members[start:stop]] for start, stop in chunks)
    return sum(int(is_labelled(y, categorical=nodes.target.categorical).sum()) for y in labels)
