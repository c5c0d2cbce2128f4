"""Sums over edges: the sparse matrix of GraphSAGE's layer, and exact aggregates for trees."""

from typing import NamedTuple

import numpy as np

from raygraph.kernels.jit import frozen, kernel


class Weighted(NamedTuple):
    """A CSR matrix: int64 `indptr` and `columns`, and float32 `values`."""

    indptr: np.ndarray
    columns: np.ndarray
    values: np.ndarray


def mean_matrix(
    src: np.ndarray, dst: np.ndarray, rows: int, padded: int, *, root: bool
) -> Weighted:
    """Averages each receiver's senders. `dst` ascends and is below `rows`.

    With `root`, each receiver has a second row that takes its own value, so the product with
    `[nodes, width]` values is `[padded, 2 * width]`: each row's mean, and then the row itself. With
    the edges 1 -> 0 and 2 -> 0, that matrix begins `[[0, 0.5, 0.5], [1, 0, 0]]`. Receivers from
    `rows` up to `padded` get zeros.
    """
    entries = len(src) + rows * root
    indptr = np.full(padded * (1 + root) + 1, entries, np.int64)
    matrix = Weighted(indptr, np.empty(entries, np.int64), np.empty(entries, np.float32))
    _fill(frozen(src, np.int64), frozen(dst, np.int64), rows, root, *matrix)
    return matrix


def transposed(matrix: Weighted, num_columns: int) -> Weighted:
    counts = np.bincount(matrix.columns, minlength=num_columns)
    indptr = np.concatenate([[0], np.cumsum(counts)])
    result = Weighted(indptr, np.empty_like(matrix.columns), np.empty_like(matrix.values))
    _scatter(*matrix, indptr[:-1].copy(), result.columns, result.values)
    return result


@kernel
def _fill(
    src: np.ndarray,
    dst: np.ndarray,
    rows: int,
    root: bool,
    indptr: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    edge = entry = line = 0
    for row in range(rows):
        indptr[line] = first = entry
        line += 1
        while edge < len(src) and dst[edge] == row:
            columns[entry] = src[edge]
            edge += 1
            entry += 1
        for place in range(first, entry):
            values[place] = 1 / (entry - first)
        if root:
            indptr[line] = entry
            columns[entry], values[entry] = row, 1
            line += 1
            entry += 1


@kernel
def _scatter(
    indptr: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    cursor: np.ndarray,
    new_columns: np.ndarray,
    new_values: np.ndarray,
) -> None:
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            place = cursor[columns[entry]]
            new_columns[place], new_values[place] = row, values[entry]
            cursor[columns[entry]] += 1


def add_rows(
    offsets: np.ndarray,
    places: np.ndarray,
    matrix: np.ndarray,
    totals: np.ndarray,
    extremes: np.ndarray,
) -> None:
    """Adds `matrix[places[offsets[i] : offsets[i + 1]]]` to `totals[i]`. A place of -1 is skipped.

    `totals` is float64, so that a sum rounds to the same float32 in almost any order. `extremes` is
    `[receivers, 2, width]`, and gets the least and the greatest of the first `width` columns.
    """
    _add_rows(frozen(offsets, np.int64), frozen(places, np.int64), frozen(matrix), totals, extremes)


@kernel
def _add_rows(
    offsets: np.ndarray,
    places: np.ndarray,
    matrix: np.ndarray,
    totals: np.ndarray,
    extremes: np.ndarray,
) -> None:
    for receiver in range(len(offsets) - 1):
        total, least, greatest = totals[receiver], extremes[receiver, 0], extremes[receiver, 1]
        for place in places[offsets[receiver] : offsets[receiver + 1]]:
            if place < 0:
                continue
            row = matrix[place]
            for column in range(len(total)):
                total[column] += row[column]
            for column in range(len(least)):
                least[column] = min(least[column], row[column])
                greatest[column] = max(greatest[column], row[column])
