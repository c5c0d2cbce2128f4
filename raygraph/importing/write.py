"""The last stage of every import: partition the graph, write it, and say what it holds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from raygraph import progress
from raygraph.importing.attributes import Values
from raygraph.importing.edges import ArrangedEdges
from raygraph.importing.labels import random_splits
from raygraph.importing.precision import with_precision
from raygraph.kernels.csr import Topology, offsets_of
from raygraph.kernels.edges import topology_of, unite
from raygraph.progress import counted
from raygraph.store.columns import Column
from raygraph.store.graph import GraphStore
from raygraph.store.graph_writer import Edges, GraphWriter, Nodes
from raygraph.store.schema import PLAIN_EDGES, is_labelled

# From the topology, each type's number of nodes, and the bytes of their attributes, to the number
# of partitions and each node's.
Layout = Callable[[Topology, list[int], int], tuple[int, np.ndarray]]


class Elsewhere(Protocol):
    """Has other processes write shards."""

    sizes: dict[str, int]  # of the files that they have written

    def __call__(self, column: Column, owners: np.ndarray, files: list[str]) -> list[str]: ...


@dataclass(frozen=True)
class EdgeInput:
    key: tuple[str, str, str]
    arranged: ArrangedEdges
    attributes: Sequence[Values] = ()
    reverse_of: str | None = None
    table: Mapping[str, Any] = field(default_factory=dict)  # how it was read, if from a table


@dataclass(frozen=True)
class GraphInput:
    nodes: Sequence[Nodes]
    edges: Sequence[EdgeInput]
    partitioned: tuple[int, np.ndarray] | None = None  # as from a `Layout`, if the input says


def prepared(
    graph: GraphInput, dtype: str | None, shares: tuple[float, float], seed: int
) -> GraphInput:
    """With features of the chosen type, and a random split of labelled nodes that have none."""
    all_nodes = []
    for nodes in graph.nodes:
        if nodes.target is not None and nodes.splits is None:
            values = nodes.target.values(len(nodes.ids))
            categorical = nodes.target.attribute.categorical
            labelled = np.flatnonzero(is_labelled(values, categorical=categorical))
            nodes = replace(nodes, splits=random_splits(labelled, shares, seed))
            progress.say(f"The input has no split, so one was drawn with --split-seed {seed}.")
        all_nodes.append(with_precision(nodes, dtype))
    return replace(graph, nodes=all_nodes)


def feature_bytes(graph: GraphInput) -> int:
    return sum(len(n.ids) * column.attribute.row_bytes for n in graph.nodes for column in n.columns)


def write_graph(
    folder: Path, graph: GraphInput, layout: Layout, elsewhere: Elsewhere | None
) -> None:
    counts, topology = [len(nodes.ids) for nodes in graph.nodes], _topology(graph)
    partitions, partition = graph.partitioned or layout(topology, counts, feature_bytes(graph))
    writer = GraphWriter(folder, partitions, elsewhere)
    for nodes, owners in zip(graph.nodes, np.split(partition, np.cumsum(counts)[:-1]), strict=True):
        writer.add_nodes(nodes, owners)
    for edges in graph.edges:
        writer.add_edges(_stored(edges))
    writer.finish(topology, None if elsewhere is None else elsewhere.sizes)


def report(store: GraphStore) -> None:
    trainable = False
    for nodes in store.node_types:
        labelled = {name: len(store.labelled(nodes, name)) for name in nodes.splits}
        trainable |= bool(labelled.get("train"))
        if nodes.target:
            classes = store.classes(nodes)
            kind = f"{nodes.target.task} values"
            if classes is not None and nodes.target.categorical:
                kind = counted(len(classes), "class", "classes")
            counts = ", ".join(f"{count:,} {name}" for name, count in labelled.items())
            of = f" of {nodes.name}" if store.typed else ""
            source = nodes.target.columns[0]
            progress.say(f'Labels{of}: {kind} from "{source}"; {counts or "no splits"}.')
    if not trainable:
        progress.say(
            "There is no labelled training node, so only links can be predicted. "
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
        table=edges.table,
        columns=[
            Column.whole(column, values[arranged.origin], column, categories)
            for column, values, categories in edges.attributes
        ],
    )
