"""Personalized PageRank by forward push (Andersen, Chung and Lang, 2006).

A seed's state lives in a small hash table and not in arrays over all nodes, so neither the work
per seed nor a thread's memory depends on the size of the graph.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types, uint64
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

from raygraph.kernels.csr import CSR, SATURATED_DEGREE, index_dtype, offsets_of
from raygraph.kernels.jit import frozen, kernel

_FIRST_TABLE_BITS = 14
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_ONE = np.uint64(1)


@dataclass(frozen=True, eq=False)
class PageRanks:
    """One sparse row for each seed: `values` (float32, positive) lines up with `nodes.indices`."""

    nodes: CSR
    values: np.ndarray


def push(graph: CSR, seeds: np.ndarray, alpha: float, eps: float) -> PageRanks:
    """Approximates each seed's PPR along the rows of `graph`. A seed comes first in its row.

    The seed starts with residual `alpha` and is pushed once in any case; a node is pushed while
    its residual is at least `alpha * eps * degree`. A node without edges loses its mass. On a
    symmetric graph, `0 <= exact - value < eps * degree`. A row depends on its own seed only.
    """
    dtype = index_dtype(graph.num_rows)
    arrays = frozen(graph.indptr), frozen(graph.indices, dtype), frozen(graph.short_degree)
    seeds = frozen(seeds, dtype)
    offsets = np.zeros(len(seeds) + 1, np.int64)
    nodes, values = np.empty(0, dtype), np.empty(0, np.float32)
    done, bits = 0, _FIRST_TABLE_BITS
    while done < len(seeds):
        used = int(offsets[done])
        per_seed = used // done + 16 if done else 128
        capacity = used + per_seed * (len(seeds) - done) + (2 << bits)
        nodes, values = _grown(nodes[:used], capacity), _grown(values[:used], capacity)
        done, table_full = _push(
            *arrays, seeds, done, float(alpha), float(eps), bits, offsets, nodes, values
        )
        bits += table_full
    return PageRanks(CSR(offsets, nodes[: offsets[-1]]), values[: offsets[-1]])


def top_k(scores: PageRanks, k: int) -> CSR:
    """The `k` best nodes of each row, in no set order. Of equal scores, the earlier one wins."""
    rows = scores.nodes
    offsets = offsets_of(np.minimum(np.diff(rows.indptr), min(k, len(rows.indices))))
    chosen = np.empty(offsets[-1], np.int64)
    # Positive floats compare as their bits do.
    _top_k(frozen(rows.indptr), frozen(scores.values.view(np.int32)), offsets, chosen)
    return CSR(offsets, rows.indices[chosen])


def restrict(scores: PageRanks, position: np.ndarray) -> PageRanks:
    """Keeps the nodes with `position[node] >= 0`, renumbered so, and drops each row's seed."""
    rows = scores.nodes
    offsets = np.zeros_like(rows.indptr)
    nodes, values = np.empty(len(rows.indices), position.dtype), np.empty_like(scores.values)
    given = frozen(rows.indptr), frozen(rows.indices), frozen(scores.values), frozen(position)
    _restrict(*given, offsets, nodes, values)
    return PageRanks(CSR(offsets, nodes[: offsets[-1]]), values[: offsets[-1]])


def _grown(array: np.ndarray, capacity: int) -> np.ndarray:
    grown = np.empty(capacity, array.dtype)
    grown[: len(array)] = array
    return grown


@intrinsic
def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Asks the CPU to load `array[index]`. Harmless out of bounds."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), ir.IntType(8).as_pointer())
        int32 = ir.IntType(32)
        prototype = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        prefetch = get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        for_reading, keep_close, is_data = int32(0), int32(3), int32(1)
        builder.call(prefetch, [address, for_reading, keep_close, is_data])

    return types.void(array, index), generate


@kernel
def _push(
    indptr: np.ndarray,
    indices: np.ndarray,
    short_degree: np.ndarray,
    seeds: np.ndarray,
    first: int,
    alpha: float,
    eps: float,
    bits: int,
    offsets: np.ndarray,
    nodes: np.ndarray,
    values: np.ndarray,
) -> tuple[int, bool]:
    """Fills rows from `first` on. Returns the next row, and whether the table was too small.

    Indices are unsigned because numba tests each signed one for wrap-around.
    """
    size = 1 << bits
    mask, shift = uint64(size - 1), uint64(64 - bits)
    node_in = np.full(size, -1, indices.dtype)
    residual, score = np.zeros(size), np.zeros(size)
    occupied = np.empty(size, np.uint32)
    frontier, upcoming = np.empty(size, np.uint32), np.empty(size, np.uint32)
    starts, ends = np.empty(size, np.uint64), np.empty(size, np.uint64)
    per_edge = alpha * eps

    for row in range(first, len(seeds)):
        end_of_row = offsets[row]
        if end_of_row + size > len(nodes):
            return row, False
        slot = (uint64(seeds[row]) * _GOLDEN_RATIO) >> shift
        node_in[slot], residual[slot] = seeds[row], alpha
        frontier[0] = occupied[0] = slot
        num_frontier = num_occupied = _ONE

        while num_frontier:
            # Waiting for neighbour lists is the main cost, so ask for a whole level's at once.
            for i in range(num_frontier):
                node = uint64(node_in[frontier[i]])
                starts[i], ends[i] = indptr[node], indptr[node + _ONE]
                _prefetch(indices, starts[i])
                _prefetch(indices, ends[i] - _ONE)

            num_upcoming = uint64(0)
            for i in range(num_frontier):
                slot, start, end = uint64(frontier[i]), starts[i], ends[i]
                if min(num_occupied + (end - start), uint64(len(indptr))) > size // 4:
                    return row, True
                mass, residual[slot] = residual[slot], 0.0
                nodes[end_of_row] = slot
                end_of_row += score[slot] == 0.0
                score[slot] += mass
                if start == end or alpha == 1.0:
                    continue
                share = (1.0 - alpha) * mass / (end - start)

                for edge in range(start, end):
                    neighbor = indices[edge]
                    slot = (uint64(neighbor) * _GOLDEN_RATIO) >> shift
                    found = node_in[slot]
                    # One well-predicted test for "neither this node nor empty".
                    while min(uint64(found ^ neighbor), uint64(found + 1)):
                        slot = (slot + _ONE) & mask
                        found = node_in[slot]
                    node_in[slot] = neighbor

                    degree = np.int64(short_degree[uint64(neighbor)])
                    if degree == SATURATED_DEGREE:
                        degree = indptr[neighbor + 1] - indptr[neighbor]
                    threshold = max(per_edge * degree, 1e-300)
                    before = residual[slot]
                    residual[slot] = after = before + share

                    # Always write, and count only what qualifies: these tests are coin flips.
                    upcoming[num_upcoming] = occupied[num_occupied] = slot
                    num_upcoming += uint64((before < threshold) & (after >= threshold))
                    num_occupied += uint64(found < 0)
            frontier, upcoming, num_frontier = upcoming, frontier, num_upcoming

        for entry in range(offsets[row], end_of_row):
            slot = uint64(nodes[entry])
            nodes[entry], values[entry], score[slot] = node_in[slot], score[slot], 0.0
        for i in range(num_occupied):
            node_in[occupied[i]], residual[occupied[i]] = -1, 0.0
        offsets[row + 1] = end_of_row
    return len(seeds), False


@kernel
def _top_k(indptr: np.ndarray, ranks: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    low_bits = (1 << 32) - 1
    for row in range(len(indptr) - 1):
        # A min-heap of (rank, earliness), filled with keys that every entry beats.
        heap = out[offsets[row] : offsets[row + 1]]
        k, start = len(heap), indptr[row]
        if k == 0:
            continue
        for i in range(k):
            heap[i] = -1
        for entry in range(start, indptr[row + 1]):
            key = (np.int64(ranks[entry]) << 32) | (low_bits - (entry - start))
            if key < heap[0]:
                continue
            parent, child = 0, 1
            while child < k:
                child += child + 1 < k and heap[child + 1] < heap[child]
                if key <= heap[child]:
                    break
                heap[parent] = heap[child]
                parent, child = child, 2 * child + 1
            heap[parent] = key
        for i in range(k):
            heap[i] = start + low_bits - (heap[i] & low_bits)


@kernel
def _restrict(
    indptr: np.ndarray,
    nodes: np.ndarray,
    values: np.ndarray,
    position: np.ndarray,
    offsets: np.ndarray,
    kept_nodes: np.ndarray,
    kept_values: np.ndarray,
) -> None:
    count = 0
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row] + 1, indptr[row + 1]):
            renumbered = position[nodes[entry]]
            kept_nodes[count], kept_values[count] = renumbered, values[entry]
            count += renumbered >= 0
        offsets[row + 1] = count
