"""The last stage of every import: partition the graph, write it, and say what it holds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from raygraph import progress
from raygraph.importing.edge_attributes import EdgeAttribute
from raygraph.importing.edges import ArrangedEdges
from raygraph.kernels.csr import Topology
from raygraph.kernels.edges import topology_of
from raygraph.progress import counted
from raygraph.store.graph import GraphStore
from raygraph.store.graph_writer import Column, Edges, GraphWriter, Nodes

# From the topology and the features' bytes to the number of partitions, and each node's.
Layout = Callable[[Topology, int], tuple[int, np.ndarray]]


def write_graph(
    folder: Path,
    nodes: Nodes,
    edges: ArrangedEdges,
    edge_attributes: Sequence[EdgeAttribute],
    layout: Layout,
) -> None:
    num_nodes = len(nodes.ids)
    topology = topology_of(edges.incoming)
    row_bytes = sum(column.attribute.row_bytes for column in nodes.columns)
    partitions, partition = layout(topology, num_nodes * row_bytes)
    writer = GraphWriter(folder, partitions)
    with progress.stage("Writing features", num_nodes * len(nodes.columns), "rows") as advance:

        def counting(column: Column) -> Iterator[np.ndarray]:
            for piece in column.pieces:
                yield piece
                advance(len(piece))

        columns = [replace(column, pieces=counting(column)) for column in nodes.columns]
        writer.add_nodes(replace(nodes, columns=columns), partition)
    columns = [
        Column.whole(name, values[edges.origin], name, categories)
        for name, values, categories in edge_attributes
    ]
    writer.add_edges(
        Edges(
            incoming=edges.incoming, origin=edges.origin, reversed=edges.reversed, columns=columns
        )
    )
    writer.finish(None if topology.symmetric is topology.incoming else topology.symmetric)


def report(store: GraphStore) -> None:
    nodes = store.nodes
    labelled = {name: len(store.labelled(nodes, name)) for name in nodes.splits}
    if nodes.target:
        classes = store.classes(nodes)
        kind = "numbers" if classes is None else counted(len(classes), "class", "classes")
        counts = ", ".join(f"{count:,} {name}" for name, count in labelled.items())
        progress.say(f'Labels: {kind} from "{nodes.target.columns[0]}"; {counts or "no splits"}.')
    if not labelled.get("train"):
        progress.say(
            "There is no labelled training node, so this graph cannot be trained on. "
            "See --label and --split."
        )
    progress.say(
        f"Wrote {counted(nodes.count, 'node')} and {counted(store.edges.count, 'directed edge')} "
        f"in {counted(store.num_partitions, 'partition')} to {store.location}"
    )
