"""The exact forward pass for a few nodes: the same layers, on their neighbourhood alone."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from raygraph.inference.layered import Block, Layered
from raygraph.inference.view import GraphView


class _InMemory:
    """Tables that have the rows of some nodes only."""

    def __init__(self) -> None:
        self.nodes: dict[str, np.ndarray] = {}
        self.rows: dict[str, np.ndarray] = {}

    def put(self, name: str, nodes: np.ndarray, start: int, rows: np.ndarray) -> None:
        if name not in self.rows:
            self.nodes[name] = nodes
            self.rows[name] = np.empty((len(nodes), rows.shape[1]), np.float32)
        self.rows[name][start : start + len(rows)] = rows

    def gather(self, name: str, count: int, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.rows[name], self.nodes[name].searchsorted(ids)


def outputs_near(forward: Layered, graph: GraphView, nodes: np.ndarray) -> Iterator[Block]:
    """`nodes` ascend, and are of the predicted type."""
    needed, tables = _needed(forward, graph, nodes), _InMemory()
    for depth, by_type in enumerate(needed[:-1]):
        kept = _InMemory()
        for name, own in by_type.items():
            kind, start = graph.store.node_type(name), 0
            for block in forward.blocks(depth, kind, own, tables):
                for table, rows in forward.to_keep(depth, kind, block).items():
                    kept.put(table, own, start, rows)
                start += len(block.nodes)
        tables = kept
    return forward.blocks(forward.depth, graph.store.nodes, nodes, tables)


def _needed(forward: Layered, graph: GraphView, nodes: np.ndarray) -> list[dict[str, np.ndarray]]:
    """For each depth and node type, the nodes whose values reach those asked for."""
    needed = [{graph.store.nodes.name: nodes}]
    for depth in range(forward.depth, 0, -1):
        reached = defaultdict(list)
        for name, own in needed[0].items():
            reached[name].append(own)
            for edges in forward.edges_into(depth, graph.store.node_type(name)):
                incoming = graph.incoming(edges, own)
                reached[edges.src].append(
                    incoming.indices[incoming.indptr[0] : incoming.indptr[-1]]
                )
        united = {
            name: np.unique(np.concatenate(parts, dtype=np.int64))
            for name, parts in reached.items()
        }
        needed.insert(0, {name: own for name, own in united.items() if len(own)})
    return needed
