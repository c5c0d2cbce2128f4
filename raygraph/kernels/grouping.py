"""Greedy grouping of output nodes by their influence on one another."""

import heapq
from collections.abc import Sequence

import numpy as np

from raygraph.errors import InputError
from raygraph.kernels.csr import CSR, offsets_of
from raygraph.kernels.edges import bucket
from raygraph.kernels.jit import frozen, kernel
from raygraph.kernels.ppr import PageRanks

_MAX_PAIRS = 1 << 32


def group_by_influence(influence: Sequence[PageRanks], max_size: int) -> CSR:
    """Splits items `0..n-1` into groups of at most `max_size`, one group a row.

    The pieces of `influence` stack into an n-by-n matrix `p`. Pairs are taken by descending
    `p[i, j] + p[j, i]`, and join their groups if the result fits. Then the two smallest groups
    merge for as long as they fit. How `p` is cut into pieces has no effect.
    """
    count = sum(piece.nodes.num_rows for piece in influence)
    max_size = min(max_size, count)
    low, high, weight = _symmetric_pairs(influence, count)
    parent, size = np.arange(count), np.ones(count, np.int64)
    _join_pairs(low, high, _heaviest_first(weight), max_size, parent, size)
    _join_smallest(max_size, parent, size)
    while not np.array_equal(grandparent := parent[parent], parent):
        parent = grandparent
    roots, group = np.unique(parent, return_inverse=True)
    return bucket(group, np.arange(count), len(roots))


def _symmetric_pairs(
    influence: Sequence[PageRanks], count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`(low, high, p[low, high] + p[high, low])` for each pair with any influence."""
    first_rows = offsets_of(np.array([piece.nodes.num_rows for piece in influence]))
    pieces = [
        (first, frozen(piece.nodes.indptr), frozen(piece.nodes.indices), frozen(piece.values))
        for first, piece in zip(first_rows, influence, strict=False)
    ]
    lengths = np.zeros(count, np.int64)
    for first, indptr, indices, _ in pieces:
        _count_by_low_end(first, indptr, indices, lengths)
    offsets = offsets_of(lengths)
    high = np.empty(offsets[-1], influence[0].nodes.indices.dtype)
    weight, cursor = np.empty(offsets[-1], np.float32), offsets[:-1].copy()
    for piece in pieces:
        _place_by_low_end(*piece, cursor, high, weight)
    low = np.empty_like(high)
    num_pairs = _sum_repeats(offsets, low, high, weight)
    return low[:num_pairs], high[:num_pairs], weight[:num_pairs]


def _heaviest_first(weight: np.ndarray) -> np.ndarray:
    """A stable descending argsort. Sorting packed keys is several times faster than `argsort`."""
    if len(weight) > _MAX_PAIRS:
        raise InputError(
            f"The output nodes form {len(weight):,} pairs, and at most {_MAX_PAIRS:,} can be "
            "grouped. Raise eps."
        )
    keys = (~weight.view(np.uint32)).astype(np.uint64)
    keys <<= np.uint64(32)
    keys |= np.arange(len(weight), dtype=np.uint32)
    keys.sort()
    return keys.astype(np.uint32)


def _join_smallest(max_size: int, parent: np.ndarray, size: np.ndarray) -> None:
    roots = np.flatnonzero((parent == np.arange(len(parent))) & (size < max_size))
    heap = list(zip(size[roots].tolist(), roots.tolist(), strict=True))
    heapq.heapify(heap)
    while len(heap) > 1:
        smallest, absorbed = heapq.heappop(heap)
        second, root = heap[0]
        if smallest + second > max_size:
            break
        parent[absorbed] = root
        heapq.heapreplace(heap, (smallest + second, root))


@kernel
def _count_by_low_end(
    first: int, indptr: np.ndarray, indices: np.ndarray, lengths: np.ndarray
) -> None:
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            lengths[min(first + row, indices[entry])] += 1


@kernel
def _place_by_low_end(
    first: int,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    cursor: np.ndarray,
    high: np.ndarray,
    weight: np.ndarray,
) -> None:
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            low = min(first + row, indices[entry])
            high[cursor[low]] = max(first + row, indices[entry])
            weight[cursor[low]] = values[entry]
            cursor[low] += 1


@kernel
def _sum_repeats(offsets: np.ndarray, low: np.ndarray, high: np.ndarray, weight: np.ndarray) -> int:
    """Compacts the pairs in place and returns their number."""
    last_place = np.full(len(offsets), -1, np.int64)
    count = 0
    for row in range(len(offsets) - 1):
        start_of_row = count
        for entry in range(offsets[row], offsets[row + 1]):
            other = high[entry]
            if last_place[other] >= start_of_row:
                weight[last_place[other]] += weight[entry]
            else:
                low[count], high[count], weight[count] = row, other, weight[entry]
                last_place[other] = count
                count += 1
    return count


@kernel
def _join_pairs(
    low: np.ndarray,
    high: np.ndarray,
    order: np.ndarray,
    max_size: int,
    parent: np.ndarray,
    size: np.ndarray,
) -> None:
    for pair in order:
        kept, absorbed = _root(parent, low[pair]), _root(parent, high[pair])
        if kept != absorbed and size[kept] + size[absorbed] <= max_size:
            if size[kept] < size[absorbed]:
                kept, absorbed = absorbed, kept
            parent[absorbed] = kept
            size[kept] += size[absorbed]


@kernel
def _root(parent: np.ndarray, item: int) -> int:
    root = parent[item]
    while parent[root] != root:
        root = parent[root]
    parent[item] = root
    return root
