"""Weighted graphs, and making them smaller."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import uint64

from raygraph.kernels.csr import CSR, offsets_of
from raygraph.kernels.jit import frozen, kernel

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_TIE_BITS = 20


@dataclass(frozen=True, eq=False)
class WeightedGraph:
    """Symmetric, with positive int64 weights. Without `edge_weights`, each edge weighs 1."""

    edges: CSR
    weights: np.ndarray
    edge_weights: np.ndarray | None = None

    def arrays(self) -> tuple[np.ndarray, ...]:
        edge_weights = np.empty(0, np.int64) if self.edge_weights is None else self.edge_weights
        return tuple(
            map(frozen, (self.edges.indptr, self.edges.indices, edge_weights, self.weights))
        )

    @staticmethod
    def stack(pieces: Sequence["WeightedGraph"]) -> "WeightedGraph":
        return WeightedGraph(
            CSR.stack([piece.edges for piece in pieces]),
            np.concatenate([piece.weights for piece in pieces]),
            np.concatenate([piece.arrays()[2] for piece in pieces]),
        )


def contract(graph: WeightedGraph, cluster: np.ndarray, members: CSR, rows: range) -> WeightedGraph:
    """Some rows of the graph of clusters, in which weights are summed and loops left out."""
    nodes = members.indices[members.indptr[rows.start] : members.indptr[rows.stop]]
    degrees = graph.edges.indptr[nodes + 1] - graph.edges.indptr[nodes]
    # Only the pages that edges are written to take memory.
    capacity = int(degrees.sum()) + 1
    indices, edge_weights = np.empty(capacity, cluster.dtype), np.empty(capacity, np.int64)
    indptr, weights = np.zeros(len(rows) + 1, np.int64), np.zeros(len(rows), np.int64)
    given = frozen(cluster), frozen(members.indptr), frozen(members.indices), rows.start
    _contract(*graph.arrays(), *given, indptr, indices, edge_weights, weights)
    return WeightedGraph(CSR(indptr, indices[: indptr[-1]]), weights, edge_weights[: indptr[-1]])


def sparsify(graph: WeightedGraph, degree: int) -> WeightedGraph:
    """Keeps the edges that are among the `degree` heaviest of either of their ends."""
    edges, edge_weights = graph.edges, graph.arrays()[2]
    rows = edges.row_of_each_entry()
    keys, least = np.empty_like(edge_weights), np.zeros(edges.num_rows, np.int64)
    _rank_edges(*graph.arrays()[:3], keys)
    for row in np.flatnonzero(np.diff(edges.indptr) > degree):
        least[row] = np.partition(keys[edges.indptr[row] : edges.indptr[row + 1]], -degree)[-degree]
    kept = np.flatnonzero(keys >= np.minimum(least[rows], least[edges.indices]))
    indptr = offsets_of(np.bincount(rows[kept], minlength=edges.num_rows))
    return WeightedGraph(CSR(indptr, edges.indices[kept]), graph.weights, edge_weights[kept])


@kernel
def _contract(
    indptr: np.ndarray,
    indices: np.ndarray,
    edge_weights: np.ndarray,
    weights: np.ndarray,
    cluster: np.ndarray,
    member_ends: np.ndarray,
    members: np.ndarray,
    first: int,
    new_indptr: np.ndarray,
    new_indices: np.ndarray,
    new_edge_weights: np.ndarray,
    new_weights: np.ndarray,
) -> None:
    total = np.zeros(len(member_ends) - 1, np.int64)
    weighted, count = len(edge_weights) > 0, uint64(0)
    for row in range(len(new_weights)):
        own = first + row
        total[own] = 1  # as if seen already, which leaves out the loop
        for node in members[member_ends[own] : member_ends[own + 1]]:
            new_weights[row] += weights[node]
            for edge in range(uint64(indptr[node]), uint64(indptr[node + 1])):
                theirs = uint64(cluster[uint64(indices[edge])])
                new_indices[count] = theirs
                count += uint64(total[theirs] == 0)
                total[theirs] += edge_weights[edge] if weighted else 1
        total[own], new_indptr[row + 1] = 0, count
        for edge in range(new_indptr[row], new_indptr[row + 1]):
            new_edge_weights[edge], total[new_indices[edge]] = total[new_indices[edge]], 0


@kernel
def _rank_edges(
    indptr: np.ndarray, indices: np.ndarray, edge_weights: np.ndarray, keys: np.ndarray
) -> None:
    """By weight, and then by a hash that is the same in both directions."""
    for row in range(len(indptr) - 1):
        for edge in range(indptr[row], indptr[row + 1]):
            pair = (uint64(min(row, indices[edge])) << uint64(32)) + uint64(max(row, indices[edge]))
            tie = (pair * _GOLDEN_RATIO) >> uint64(64 - _TIE_BITS)
            keys[edge] = (edge_weights[edge] << _TIE_BITS) | np.int64(tie)
