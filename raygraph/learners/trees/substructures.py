"""The trees' table for whole graphs: what their nodes add up to, and which substructures they have.

A row has the graph's own features, its size, the sum, mean and greatest of each of its nodes'
columns, and how often each of the commonest *colours* occurs. A node's first colour is a hash of
its features, and each round hashes a colour with those around it (Weisfeiler and Leman 1968).
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from raygraph.batching.schedule import mixed
from raygraph.inference.layered import Tables
from raygraph.inference.structure import edge_columns, structure_of
from raygraph.kernels.aggregation import add_rows
from raygraph.kernels.csr import CSR
from raygraph.learners.trees.aggregates import Aggregates
from raygraph.store.schema import PLAIN_NODES, NodeType

_ROUNDS = 3
_MOST_COLOURS, _FEWEST_GRAPHS_WITH_A_COLOUR = 3000, 3
_NODES_AT_ONCE, _NODES_FOR_COLOURS = 1 << 15, 1 << 20


@dataclass(frozen=True)
class Substructures(Aggregates):
    """No edge leaves a graph, so each row is made in one step, and `depth` is 0.

    Attributes:
        colours: Those that are counted, ascending. None for a table without the edges.
    """

    colours: np.ndarray | None = field(default=None, kw_only=True)

    @property
    def width(self) -> int:
        return self.own_width + 1 + 3 * self._node_width + len(self._counted)

    @property
    def own_width(self) -> int:
        return self._sent_features(self.signature.node_type)

    def common_colours(self, graphs: np.ndarray) -> np.ndarray:
        """Those that most of these graphs have, or of an even sample of them."""
        step = -(-int(len(graphs) * (self.signature.graph_size or 1)) // _NODES_FOR_COLOURS)
        found = []
        for nodes, members in self._pieces(graphs[:: max(step, 1)]):
            colours = self._colours(nodes)[:, members.indices]
            owners = np.broadcast_to(members.row_of_each_entry().astype(np.uint64), colours.shape)
            found.append(colours.ravel()[np.unique(mixed(colours) + owners, return_index=True)[1]])
        colours, counts = np.unique(np.concatenate(found), return_counts=True)
        common = np.argsort(-counts, kind="stable")[:_MOST_COLOURS]
        return np.sort(colours[common[counts[common] >= _FEWEST_GRAPHS_WITH_A_COLOUR]])

    def _row(self, kind: NodeType, nodes: np.ndarray, tables: Tables) -> np.ndarray:
        rows = np.vstack([self._of_members(*piece) for piece in self._pieces(nodes)])
        return np.hstack([self._projected(kind, nodes), rows], dtype=np.float32)

    def _pieces(self, graphs: np.ndarray) -> Iterator[tuple[np.ndarray, CSR]]:
        """For some graphs at a time: their nodes, ascending, and each graph's among those."""
        members = self.graph.incoming(self._into(self.signature.node_type)[0], graphs)
        members = members.rows_in(0, members.num_rows)
        for span in members.spans(_NODES_AT_ONCE):
            own = members.rows_in(*span)
            nodes, places = np.unique(own.indices.astype(np.int64), return_inverse=True)
            yield nodes, CSR(own.indptr, places)

    def _of_members(self, nodes: np.ndarray, members: CSR) -> np.ndarray:
        count, width, counted = members.num_rows, self._node_width, self._counted
        sizes, sums = np.diff(members.indptr)[:, None], np.zeros((count, width))
        extremes, counts = np.zeros((count, 2, width), np.float32), np.zeros((count, len(counted)))
        if len(nodes):
            x = self._projected(kind := self.graph.store.node_type(PLAIN_NODES), nodes)
            if self.colours is not None:
                x = np.hstack([x, structure_of(self.graph, self.signature, kind, nodes)])
            extremes[sizes[:, 0] > 0] = np.array([[np.inf], [-np.inf]])
            add_rows(members.indptr, members.indices, x, sums, extremes)
        for colours in (
            self._colours(nodes)[:, members.indices] if len(nodes) * len(counted) else ()
        ):
            places = counted.searchsorted(colours).clip(max=len(counted) - 1)
            np.add.at(counts, (members.row_of_each_entry(), places), counted[places] == colours)
        return np.hstack([sizes, sums, sums / sizes.clip(1), extremes[:, 1], np.log1p(counts)])

    def _colours(self, nodes: np.ndarray) -> np.ndarray:
        """`[rounds + 1, nodes]`, for all nodes of some graphs."""
        graph, kind = self.graph, self.graph.store.node_type(PLAIN_NODES)
        has_features = self._features(PLAIN_NODES) > 0
        rounds = [
            _hashed(graph.features_of(kind, nodes) if has_features else np.empty((len(nodes), 0)))
        ]
        edges = graph.incoming(self._into(PLAIN_NODES)[0], nodes)
        edges = edges.rows_in(0, edges.num_rows)
        senders, kinds = nodes.searchsorted(edges.indices), self._edge_kinds(nodes)
        for _ in range(_ROUNDS):
            running = np.append(np.uint64(0), mixed(rounds[-1][senders] ^ kinds).cumsum())
            rounds.append(mixed(mixed(rounds[-1] + np.uint64(1)) + np.diff(running[edges.indptr])))
        return np.stack(rounds)

    def _edge_kinds(self, nodes: np.ndarray) -> np.ndarray:
        """A hash of the strings of each edge into the nodes."""
        (reading,), (edges,) = self.signature.readings or [], self._into(PLAIN_NODES)
        columns, count = (
            edge_columns(self.graph, reading, edges, nodes)[2],
            self.graph.in_degree(edges, nodes).sum(),
        )
        return _hashed(
            np.array([columns[name] for name in reading.kinds]).reshape(len(reading.kinds), count).T
        )

    @property
    def _counted(self) -> np.ndarray:
        return np.empty(0, np.uint64) if self.colours is None else self.colours

    @property
    def _node_width(self) -> int:
        of_edges = len(self.signature.structure_columns(PLAIN_NODES)) * (self.colours is not None)
        return self._sent_features(PLAIN_NODES) + of_edges


def _hashed(rows: np.ndarray) -> np.ndarray:
    bits = (
        np.ascontiguousarray(rows.astype(np.float32) + np.float32(0))
        .view(np.uint32)
        .astype(np.uint64)
    )
    return mixed(bits + mixed(np.arange(1, rows.shape[1] + 1, dtype=np.uint64))).sum(1, np.uint64)
