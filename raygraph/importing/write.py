"""The last stage of every import: partition the graph, write it, and say what it holds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from raygraph import progress
from raygraph.importing.edge_attributes import EdgeAttribute
from raygraph.importing.edges import ArrangedEdges
from raygraph.importing.precision import with_precision
from raygraph.kernels.csr import Topology, offsets_of
from raygraph.kernels.edges import topology_of, unite
from raygraph.progress import counted
from raygraph.store.graph import GraphStore
from raygraph.store.graph_writer import Column, Edges, GraphWriter, Nodes
from raygraph.store.schema import PLAIN_EDGES

# From the topology, each type's number of nodes, and the bytes of their attributes, to the number
# of partitions and each node's.
Layout = Callable[[Topology, list[int], int], tuple[int, np.ndarray]]


@dataclass(frozen=True)
class EdgeInput:
    key: tuple[str, str, str]
    arranged: ArrangedEdges
    attributes: Sequence[EdgeAttribute] = ()
    reverse_of: str | None = None


@dataclass(frozen=True)
class GraphInput:
    nodes: Sequence[Nodes]
    edges: Sequence[EdgeInput]
    partitioned: tuple[int, np.ndarray] | None = None  # as from a `Layout`, if the input says


def write_graph(folder: Path, graph: GraphInput, layout: Layout, dtype: str | None) -> None:
    all_nodes = [with_precision(nodes, dtype) for nodes in graph.nodes]
    counts = [len(nodes.ids) for nodes in all_nodes]
    offsets, topology = offsets_of(np.array(counts)), _topology(graph)
    cells = [(len(nodes.ids), column) for nodes in all_nodes for column in nodes.columns]
    num_bytes = sum(count * column.attribute.row_bytes for count, column in cells)
    partitions, partition = graph.partitioned or layout(topology, counts, num_bytes)
    writer = GraphWriter(folder, partitions)
    with progress.stage("Writing features", sum(count for count, _ in cells), "rows") as advance:

        def counting(column: Column) -> Iterator[np.ndarray]:
            for piece in column.pieces:
                yield piece
                advance(len(piece))

        for nodes, owners in zip(all_nodes, np.split(partition, offsets[1:-1]), strict=True):
            columns = [replace(column, pieces=counting(column)) for column in nodes.columns]
            writer.add_nodes(replace(nodes, columns=columns), owners)
    for edges in graph.edges:
        writer.add_edges(_stored(edges))
    writer.finish(topology)


def report(store: GraphStore) -> None:
    trainable = False
    for nodes in store.node_types:
        labelled = {name: len(store.labelled(nodes, name)) for name in nodes.splits}
        trainable |= bool(labelled.get("train"))
        if nodes.target:
            classes = store.classes(nodes)
            kind = "numbers" if classes is None else counted(len(classes), "class", "classes")
            counts = ", ".join(f"{count:,} {name}" for name, count in labelled.items())
            of = f" of {nodes.name}" if store.typed else ""
            source = nodes.target.columns[0]
            progress.say(f'Labels{of}: {kind} from "{source}"; {counts or "no splits"}.')
    if not trainable:
        progress.say(
            "There is no labelled training node, so this graph cannot be trained on. "
            "See --label and --split."
        )
    progress.say(
        f"Wrote {counted(store.num_nodes, 'node')} and {counted(store.num_edges, 'directed edge')} "
        f"in {counted(store.num_partitions, 'partition')} to {store.location}"
    )


def _topology(graph: GraphInput) -> Topology:
    if len(graph.nodes) == 1 and [edges.key for edges in graph.edges] == [PLAIN_EDGES]:
        return topology_of(graph.edges[0].arranged.incoming)
    offsets = offsets_of(np.array([len(nodes.ids) for nodes in graph.nodes])).tolist()
    start = {nodes.name: offset for nodes, offset in zip(graph.nodes, offsets, strict=False)}
    relations = [(e.arranged.incoming, start[e.key[0]], start[e.key[2]]) for e in graph.edges]
    return unite(relations, offsets[-1])


def _stored(edges: EdgeInput) -> Edges:
    (src, name, dst), arranged = edges.key, edges.arranged
    return Edges(
        name=name,
        src=src,
        dst=dst,
        reverse_of=edges.reverse_of,
        incoming=arranged.incoming,
        origin=arranged.origin,
        reversed=arranged.reversed,
        columns=[
            Column.whole(column, values[arranged.origin], column, categories)
            for column, values, categories in edges.attributes
        ],
    )
