"""Sorting edge lists in time linear in their length. Callers check that ids are in range."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from raygraph.kernels.csr import CSR, Topology, index_dtype, offsets_of
from raygraph.kernels.jit import frozen, kernel


def bucket(rows: np.ndarray, values: np.ndarray, num_rows: int) -> CSR:
    """Puts each value in its row, keeping the given order within a row."""
    indptr = offsets_of(np.bincount(rows, minlength=num_rows))
    indices = np.empty_like(values, order="C")
    _scatter(frozen(rows, index_dtype(num_rows)), frozen(values), indptr[:-1].copy(), indices)
    return CSR(indptr, indices)


def edge_order(major: np.ndarray, minor: np.ndarray, num_major: int, num_minor: int) -> CSR:
    """Edge positions by `major`, and within a row by `minor`, then by position."""
    positions = np.arange(len(major), dtype=index_dtype(len(major)))
    if np.all(minor[1:] >= minor[:-1]):
        return bucket(major, positions, num_major)
    by_minor = bucket(minor, positions, num_minor).indices
    return bucket(major[by_minor], by_minor, num_major)


def topology_of(incoming: CSR) -> Topology:
    return Topology(incoming, incoming if is_symmetric(incoming) else symmetrize(incoming))


def unite(relations: Sequence[tuple[CSR, int, int]], num_nodes: int) -> Topology:
    """One graph from incoming edges of several types, each with its sources' and rows' offsets."""
    dtype = index_dtype(num_nodes)
    nothing = np.empty(0, dtype)
    src = np.concatenate(
        [nothing, *(edges.indices.astype(dtype) + at for edges, at, _ in relations)]
    )
    dst = np.concatenate(
        [nothing, *(edges.row_of_each_entry().astype(dtype) + at for edges, _, at in relations)]
    )
    order = edge_order(dst, src, num_nodes, num_nodes)
    return replace(topology_of(CSR(order.indptr, src[order.indices])), edge_ids=order.indices)


def is_symmetric(graph: CSR) -> bool:
    """Whether each edge has a reverse, counting repeats. Rows must be sorted."""
    transposed = bucket(graph.indices, graph.row_of_each_entry(), graph.num_rows)
    return np.array_equal(transposed.indptr, graph.indptr) and np.array_equal(
        transposed.indices, graph.indices
    )


def symmetrize(graph: CSR) -> CSR:
    """Every linked pair once in each direction, with sorted rows."""
    rows = graph.row_of_each_entry()
    rows, columns = np.concatenate([rows, graph.indices]), np.concatenate([graph.indices, rows])
    order = edge_order(rows, columns, graph.num_rows, graph.num_rows).indices
    rows, columns = rows[order], columns[order]
    first = starts_of_runs(rows, columns)
    return CSR(offsets_of(np.bincount(rows[first], minlength=graph.num_rows)), columns[first])


def starts_of_runs(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """True where a pair differs from the pair before it."""
    first = np.ones(len(rows), bool)
    first[1:] = (rows[1:] != rows[:-1]) | (columns[1:] != columns[:-1])
    return first


def find(graph: CSR, rows: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each entry that equals a row's value: which of those it answers, and its position."""
    starts, counts = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    asked = frozen(rows, np.int64), frozen(values, np.int64)
    _find(frozen(graph.indptr), frozen(graph.indices), *asked, starts, counts)
    questions = np.arange(len(rows)).repeat(counts)
    return questions, np.arange(len(questions)) + (starts - offsets_of(counts)[:-1])[questions]


@kernel
def _find(
    indptr: np.ndarray,
    indices: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
) -> None:
    for i in range(len(rows)):
        low, end = indptr[rows[i]], indptr[rows[i] + 1]
        high = end
        while low < high:
            middle = (low + high) >> 1
            if indices[middle] < values[i]:
                low = middle + 1
            else:
                high = middle
        while high < end and indices[high] == values[i]:
            high += 1
        starts[i], counts[i] = low, high - low


@kernel
def _scatter(rows: np.ndarray, values: np.ndarray, cursor: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(rows)):
        out[cursor[rows[i]]] = values[i]
        cursor[rows[i]] += 1
