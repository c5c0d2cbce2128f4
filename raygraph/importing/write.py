"""The last stage of every import: partition the graph, write it, and say what it holds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from raygraph import progress
from raygraph.errors import InputError, require_integer
from raygraph.importing.edge_attributes import EdgeAttribute
from raygraph.importing.edges import ArrangedEdges
from raygraph.kernels.edges import is_symmetric, symmetrize
from raygraph.progress import counted
from raygraph.store.graph import GraphStore
from raygraph.store.graph_writer import Column, Edges, GraphWriter, Nodes

_BYTES_PER_PARTITION = 2 << 30


def write_graph(
    folder: Path,
    nodes: Nodes,
    edges: ArrangedEdges,
    edge_attributes: Sequence[EdgeAttribute],
    partitions: int | None,
) -> None:
    num_nodes = len(nodes.ids)
    partitions = _count_partitions(nodes, partitions)
    writer = GraphWriter(folder, partitions)
    with progress.stage("Writing features", num_nodes * len(nodes.columns), "rows") as advance:

        def counting(column: Column) -> Iterator[np.ndarray]:
            for piece in column.pieces:
                yield piece
                advance(len(piece))

        columns = [replace(column, pieces=counting(column)) for column in nodes.columns]
        in_ranges = np.arange(num_nodes) * partitions // num_nodes
        writer.add_nodes(replace(nodes, columns=columns), in_ranges)
    columns = [
        Column.whole(name, values[edges.origin], name, categories)
        for name, values, categories in edge_attributes
    ]
    writer.add_edges(
        Edges(
            incoming=edges.incoming, origin=edges.origin, reversed=edges.reversed, columns=columns
        )
    )
    writer.finish(None if is_symmetric(edges.incoming) else symmetrize(edges.incoming))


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


def _count_partitions(nodes: Nodes, requested: int | None) -> int:
    num_nodes = len(nodes.ids)
    if requested is None:
        num_bytes = num_nodes * sum(column.attribute.row_bytes for column in nodes.columns)
        return min(max(2, -(-num_bytes // _BYTES_PER_PARTITION)), num_nodes)
    if require_integer("partitions", requested, minimum=1) > num_nodes:
        raise InputError(
            f"partitions is {requested}, but the graph has only {counted(num_nodes, 'node')}."
        )
    return int(requested)
