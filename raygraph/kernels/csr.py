"""Compressed sparse rows: the one layout of topology and of ragged results."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

SATURATED_DEGREE = np.iinfo(np.uint16).max

_ENTRIES_AT_ONCE = 1 << 22


def index_dtype(count: int) -> np.dtype:
    """int32 where it can number `count` things, else int64."""
    return np.dtype(np.int32 if count <= np.iinfo(np.int32).max else np.int64)


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """`[2, 0, 1]` gives `[0, 2, 2, 3]`, as int64."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


@dataclass(frozen=True, eq=False)
class CSR:
    """Row `i` holds `indices[indptr[i]:indptr[i + 1]]`. `indptr` is int64."""

    indptr: np.ndarray
    indices: np.ndarray

    @property
    def num_rows(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def short_degree(self) -> np.ndarray:
        """Row lengths capped at `SATURATED_DEGREE`: small enough to stay in the CPU's cache."""
        return np.minimum(np.diff(self.indptr), SATURATED_DEGREE).astype(np.uint16)

    def row_of_each_entry(self) -> np.ndarray:
        return np.repeat(
            np.arange(
                self.num_rows,
                dtype=np.promote_types(self.indices.dtype, index_dtype(self.num_rows)),
            ),
            np.diff(self.indptr),
        )

    def spans(self, size: int) -> list[tuple[int, int]]:
        """Runs of at most `size` rows, with at most as many entries before their last row."""
        by_entries = self.indptr.searchsorted(np.arange(0, self.indptr[-1], size))
        cuts = np.union1d(by_entries, [*range(0, self.num_rows, size), self.num_rows])
        return list(pairwise(cuts.tolist()))

    def rows_in(self, start: int, stop: int) -> "CSR":
        indptr = self.indptr[start : stop + 1]
        return CSR(indptr - indptr[0], self.indices[indptr[0] : indptr[-1]])

    def column_counts(self, count: int) -> np.ndarray:
        """In chunks, since numpy would first copy all entries as int64."""
        counts, step = np.zeros(count, np.int64), max(count, _ENTRIES_AT_ONCE)
        for start in range(0, len(self.indices), step):
            counts += np.bincount(self.indices[start : start + step], minlength=count)
        return counts

    def lengths_of(self, rows: np.ndarray) -> np.ndarray:
        """0 for a row past the last."""
        return self.indptr.take(rows + 1, mode="clip") - self.indptr.take(rows, mode="clip")

    def entries_of(self, rows: np.ndarray) -> np.ndarray:
        """The given rows' entries, one row after the other."""
        return self.indices[self.places_of(rows)]

    def places_of(self, rows: np.ndarray) -> np.ndarray:
        """Where `entries_of` finds them."""
        lengths = self.indptr[rows + 1] - self.indptr[rows]
        offsets = offsets_of(lengths)
        shift = np.repeat(self.indptr[rows] - offsets[:-1], lengths)
        return np.arange(offsets[-1]) + shift

    def search(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For rows that ascend: the first position in each whose entry is not below its value."""
        low, high = self.indptr[rows], self.indptr[rows + 1]
        while len(open_ := np.flatnonzero(low < high)):
            middle = (low[open_] + high[open_]) >> 1
            is_below = self.indices[middle] < values[open_]
            low[open_[is_below]] = middle[is_below] + 1
            high[open_[~is_below]] = middle[~is_below]
        return low

    @staticmethod
    def stack(pieces: Sequence["CSR"]) -> "CSR":
        """The rows of one or more pieces, in order."""
        lengths = np.concatenate([np.diff(piece.indptr) for piece in pieces])
        return CSR(offsets_of(lengths), np.concatenate([piece.indices for piece in pieces]))


@dataclass(frozen=True, eq=False)
class Topology:
    """A graph as the planner sees it.

    `incoming` has the sources of each node's edges; an edge's id is its position there.
    `symmetric` has every edge in both directions, and is `incoming` itself where that does.
    Where several edge types are united, `edge_ids` has the id for each position.
    """

    incoming: CSR
    symmetric: CSR
    edge_ids: np.ndarray | None = field(default=None, kw_only=True)
