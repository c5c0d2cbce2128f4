"""Topic-sensitive PageRank by power iteration, for several sets of seeds at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import alloca_once, for_range_slice, get_or_insert_function
from numba.extending import intrinsic

from raygraph.kernels.csr import CSR, index_dtype, offsets_of
from raygraph.kernels.jit import frozen, kernel

# One node's float32 scores for this many sets fill one cache line.
SETS_AT_ONCE = 16
MOST_SETS = 64  # on a GPU
_CACHE_LINE = 64
_EDGES_AHEAD = 48


def power_iteration(
    graph: CSR, seed_sets: Sequence[np.ndarray], alpha: float, iterations: int, order: np.ndarray
) -> np.ndarray:
    """Iterates `x <- (1 - alpha) D^-1 A x + alpha t` from `x = t`, with `t` uniform on a set.

    Takes up to `SETS_AT_ONCE` non-empty sets of distinct nodes, and returns float32 scores of
    shape `[nodes, sets]`. A column depends on its own set only. Nodes are worked on in `order`,
    which changes no bit of the result, but is much faster if it keeps neighbours together.
    """
    place = np.empty(graph.num_rows, index_dtype(graph.num_rows))
    place[order] = np.arange(graph.num_rows)
    indptr = offsets_of(np.diff(graph.indptr)[order])
    indices = np.empty(len(graph.indices), place.dtype)
    given = frozen(graph.indptr), frozen(graph.indices, place.dtype), frozen(order, np.int64)
    _renumber(*given, place, indices)

    rows = place[np.concatenate(seed_sets)]
    sizes = np.array([len(seeds) for seeds in seed_sets])
    columns = np.repeat(np.arange(len(seed_sets)), sizes)
    teleport = (1 / sizes[columns]).astype(np.float32)
    at = rows.astype(np.int64) * SETS_AT_ONCE + columns
    scores, following = _aligned_zeros(graph.num_rows), _aligned_zeros(graph.num_rows)
    scores.reshape(-1)[at] = teleport
    teleport *= np.float32(alpha)
    for _ in range(iterations):
        _step(indptr, indices, np.float32(1 - alpha), at, teleport, scores, following)
        scores, following = following, scores
    return scores.take(place, axis=0, out=following, mode="clip")[:, : len(seed_sets)]


def best_nodes(scores: np.ndarray, k: int) -> np.ndarray:
    """The up to `k` nodes of highest positive score, best first. The lower id wins a tie."""
    scores = np.ascontiguousarray(scores)
    candidates = np.flatnonzero(scores > 0)
    if 0 < k < len(candidates):
        candidates = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
    return candidates[np.argsort(-scores[candidates], kind="stable")[:k]]


def _aligned_zeros(num_rows: int) -> np.ndarray:
    """Rows that each lie in one cache line, which halves the memory traffic."""
    buffer = np.zeros((num_rows + 1) * SETS_AT_ONCE, np.float32)
    skip = -buffer.ctypes.data % _CACHE_LINE // buffer.itemsize
    return buffer[skip : skip + num_rows * SETS_AT_ONCE].reshape(num_rows, SETS_AT_ONCE)


@intrinsic
def _scaled_sum(
    _: Any, out: Any, scores: Any, indices: Any, row: Any, start: Any, end: Any, factor: Any
) -> Any:
    """`out[row] = scores[indices[start:end]].sum(0) * factor`, adding in order.

    numba neither vectorises so short a row nor keeps the sum in registers, and without fetching
    ahead each edge waits for memory.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector, int32, int64 = (
            ir.VectorType(ir.FloatType(), SETS_AT_ONCE),
            *map(ir.IntType, (32, 64)),
        )
        out, scores, indices = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args[:3], args, strict=False)
        )
        row, start, end, factor = args[3:]
        prototype = ir.FunctionType(ir.VoidType(), [ir.IntType(8).as_pointer(), *[int32] * 3])
        prefetch = get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")

        def row_of(array: Any, number: Any) -> Any:
            return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [number])

        def neighbor(edge: Any) -> Any:
            return row_of(scores, builder.load(builder.gep(indices.data, [edge])))

        total = alloca_once(builder, vector)
        builder.store(vector(None), total)
        with for_range_slice(builder, start, end, int64(1)) as (edge, _):
            soon = builder.add(edge, int64(_EDGES_AHEAD))
            soon = builder.select(builder.icmp_signed("<", soon, indices.nitems), soon, edge)
            address = builder.bitcast(neighbor(soon), prototype.args[0])
            builder.call(prefetch, [address, int32(0), int32(3), int32(1)])
            addend = builder.load(neighbor(edge), align=4)
            builder.store(builder.fadd(builder.load(total), addend), total)
        first_lane = builder.insert_element(vector(None), factor, int32(0))
        factors = builder.shuffle_vector(
            first_lane, first_lane, ir.VectorType(int32, SETS_AT_ONCE)(None)
        )
        builder.store(builder.fmul(builder.load(total), factors), row_of(out, row), align=4)

    return types.void(out, scores, indices, *[types.int64] * 3, types.float32), generate


@kernel
def _step(
    indptr: np.ndarray,
    indices: np.ndarray,
    keep: float,
    at: np.ndarray,
    teleport: np.ndarray,
    scores: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(out)):
        start, end = indptr[row], indptr[row + 1]
        _scaled_sum(out, scores, indices, row, start, end, keep / np.float32(max(end - start, 1)))
    flat = out.reshape(-1)
    for i in range(len(at)):
        flat[at[i]] += teleport[i]


@kernel
def _renumber(
    indptr: np.ndarray, indices: np.ndarray, order: np.ndarray, place: np.ndarray, out: np.ndarray
) -> None:
    count = 0
    for row in order:
        for edge in range(indptr[row], indptr[row + 1]):
            out[count] = place[indices[edge]]
            count += 1
