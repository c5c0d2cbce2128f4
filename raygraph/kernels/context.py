"""Direct neighbours for outputs that PageRank leaves without any.

PPR reaches a neighbour only if the two degrees multiply to less than about `(1 - alpha) / eps`, and
topic-sensitive PageRank favours low degrees. Both therefore pass over a hub and its leaves.
"""

import numpy as np

from raygraph.kernels.csr import CSR, Topology, offsets_of
from raygraph.kernels.jit import frozen, kernel


def with_neighbors(graph: Topology, seeds: np.ndarray, context: CSR, size: int) -> CSR:
    """Fills each seed's row up to `size` nodes with its neighbours, those that send to it first.

    A row that is full and has no neighbour takes one in place of the seed itself, or else of its
    first entry. A hub's neighbours are taken at even steps. Rows of `graph` must be sorted.
    """
    dtype = context.indices.dtype
    degrees = graph.symmetric.indptr[seeds + 1] - graph.symmetric.indptr[seeds]
    capacity = int(np.minimum(np.diff(context.indptr) + degrees, size).sum())
    indptr, nodes = np.zeros(len(seeds) + 1, np.int64), np.empty(capacity, dtype)
    edges = [
        frozen(array, kind)
        for csr in (graph.incoming, graph.symmetric)
        for array, kind in ((csr.indptr, np.int64), (csr.indices, dtype))
    ]
    given = frozen(seeds, dtype), frozen(context.indptr), frozen(context.indices)
    _with_neighbors(*edges, *given, size, indptr, nodes)
    return CSR(indptr, nodes[: indptr[-1]])


def anchors(graph: Topology, seeds: np.ndarray, context: np.ndarray) -> np.ndarray:
    """One neighbour of each seed that has any: another seed, else the earliest in `context`."""
    rank = np.full(graph.incoming.num_rows, len(context) + 1)
    rank[context] = np.arange(1, len(context) + 1)
    rank[seeds] = 0
    found = []
    for edges in (graph.incoming, graph.symmetric):
        owners = np.repeat(seeds, edges.indptr[seeds + 1] - edges.indptr[seeds])
        others = edges.entries_of(seeds)
        owners, others = owners[others != owners], others[others != owners]
        order = np.lexsort((rank[others], owners))
        served, counts = np.unique(owners, return_counts=True)
        found.append(others[order[offsets_of(counts)[:-1]]])
        seeds = np.setdiff1d(seeds, served)
    return np.concatenate(found)


@kernel
def _holds(row: np.ndarray, node: int) -> bool:
    """Whether an ascending row has the node."""
    low, high = 0, len(row)
    while low < high:
        middle = (low + high) >> 1
        if row[middle] < node:
            low = middle + 1
        else:
            high = middle
    return low < len(row) and row[low] == node


@kernel
def _other_than(row: np.ndarray, seed: int) -> int:
    """A node of an ascending row that is not the seed, or -1."""
    if len(row) == 0 or row[0] == row[-1] == seed:
        return -1
    return row[0] if row[0] != seed else row[-1]


@kernel
def _with_neighbors(
    in_indptr: np.ndarray,
    in_indices: np.ndarray,
    any_indptr: np.ndarray,
    any_indices: np.ndarray,
    seeds: np.ndarray,
    given_indptr: np.ndarray,
    given: np.ndarray,
    size: int,
    indptr: np.ndarray,
    nodes: np.ndarray,
) -> None:
    for row in range(len(seeds)):
        seed, start = seeds[row], indptr[row]
        end = start
        for entry in range(given_indptr[row], given_indptr[row + 1]):
            nodes[end] = given[entry]
            end += 1
        neighbors = in_indices[in_indptr[seed] : in_indptr[seed + 1]]
        if _other_than(neighbors, seed) < 0:
            neighbors = any_indices[any_indptr[seed] : any_indptr[seed + 1]]

        # Of `size` distinct candidates, enough are new to fill the row.
        candidates = min(len(neighbors), size)
        for step in range(candidates):
            if end - start == size:
                break
            node = neighbors[step * len(neighbors) // candidates]
            is_new = node != seed
            for entry in range(start, end):
                is_new &= nodes[entry] != node
            if is_new:
                nodes[end] = node
                end += 1

        replaced, has_neighbor = start, False
        for entry in range(start, end):
            if nodes[entry] == seed:
                replaced = entry
            elif _holds(neighbors, nodes[entry]):
                has_neighbor = True
                break
        if not has_neighbor and end > start and _other_than(neighbors, seed) >= 0:
            nodes[replaced] = _other_than(neighbors, seed)
        indptr[row + 1] = end
