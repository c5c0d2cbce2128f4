"""Topic-sensitive PageRank by power iteration, for several sets of seeds at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types, uint64
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

from raygraph.kernels.csr import CSR, index_dtype
from raygraph.kernels.jit import frozen, kernel

# One node's float32 scores for this many sets fill one cache line.
SETS_AT_ONCE = 16
_CACHE_LINE = 64
_EDGES_AHEAD = 48


def power_iteration(
    graph: CSR, seed_sets: Sequence[np.ndarray], alpha: float, iterations: int
) -> np.ndarray:
    """Iterates `x <- (1 - alpha) D^-1 A x + alpha t` from `x = t`, with `t` uniform on a set.

    Takes up to `SETS_AT_ONCE` non-empty sets of distinct nodes, and returns float32 scores of
    shape `[nodes, sets]`. A column depends on its own set only.
    """
    rows = np.concatenate(seed_sets)
    sizes = np.array([len(seeds) for seeds in seed_sets])
    columns = np.repeat(np.arange(len(seed_sets)), sizes)
    teleport = (1 / sizes[columns]).astype(np.float32)
    scores, following = _aligned_zeros(graph.num_rows), _aligned_zeros(graph.num_rows)
    scores[rows, columns] = teleport
    arrays = frozen(graph.indptr), frozen(graph.indices, index_dtype(graph.num_rows))
    for _ in range(iterations):
        _average_neighbors(*arrays, np.float32(1 - alpha), scores, following)
        following[rows, columns] += np.float32(alpha) * teleport
        scores, following = following, scores
    return scores[:, : len(seed_sets)]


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
def _add_row(_: Any, total: Any, scores: Any, row: Any, row_soon: Any) -> Any:
    """`total += scores[row]` as one vector operation, while `scores[row_soon]` is fetched.

    numba does not vectorise so short a loop, and without the fetch each edge waits for memory.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), SETS_AT_ONCE).as_pointer()
        sums, rows = (
            builder.bitcast(context.make_array(kind)(context, builder, array).data, vector)
            for kind, array in zip(signature.args[:2], args, strict=False)
        )
        soon = builder.bitcast(builder.gep(rows, [args[3]]), ir.IntType(8).as_pointer())
        int32 = ir.IntType(32)
        prototype = ir.FunctionType(ir.VoidType(), [soon.type, int32, int32, int32])
        prefetch = get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        builder.call(prefetch, [soon, int32(0), int32(3), int32(1)])
        addend = builder.load(builder.gep(rows, [args[2]]), align=4)
        builder.store(builder.fadd(builder.load(sums, align=4), addend), sums, align=4)

    return types.void(total, scores, row, row_soon), generate


@kernel
def _average_neighbors(
    indptr: np.ndarray, indices: np.ndarray, keep: float, scores: np.ndarray, out: np.ndarray
) -> None:
    total = np.zeros(SETS_AT_ONCE, np.float32)
    for row in range(len(out)):
        start, end = indptr[row], indptr[row + 1]
        for edge in range(start, end):
            soon = min(edge + _EDGES_AHEAD, len(indices) - 1)
            _add_row(total, scores, indices[uint64(edge)], indices[uint64(soon)])
        factor = keep / np.float32(max(end - start, 1))
        for column in range(SETS_AT_ONCE):
            out[row, column], total[column] = total[column] * factor, 0
