"""Each source's best candidates, from blocks of scores. Of equal scores, the lower number wins."""

import numpy as np

from raygraph.kernels.csr import CSR
from raygraph.kernels.jit import frozen, kernel


class Ranking:
    """Takes all candidates in ascending blocks, and leaves out each source's `known` ones.

    Attributes:
        best, scores: `[sources, k]`, descending. `best` ends in -1 where candidates ran out.
        ahead: For each source, how many candidates rank before its `marked` one.
    """

    def __init__(self, known: CSR, k: int, marked: np.ndarray, marks: np.ndarray) -> None:
        """`marked` has a candidate for each source, and `marks` its score, or infinity for none."""
        count = known.num_rows
        self.best = np.full((count, k), -1, np.int64)
        self.scores = np.full((count, k), -np.inf, np.float32)
        self.ahead = np.zeros(count, np.int64)
        self._cursors, self._ends = known.indptr[:-1].copy(), frozen(known.indptr[1:])
        self._known = frozen(known.indices, np.int64)
        self._marked = frozen(marked, np.int64), frozen(marks, np.float32)

    def add(self, sources: slice, first: int, scores: np.ndarray) -> None:
        """`scores` is `[sources, candidates]` from candidate `first` on. It is written to."""
        _strike(scores, first, self._known, self._cursors[sources], self._ends[sources])
        state = self.best, self.scores, *self._marked, self.ahead
        _merge(scores, first, *(each[sources] for each in state))


@kernel
def _strike(
    scores: np.ndarray, first: int, known: np.ndarray, cursors: np.ndarray, ends: np.ndarray
) -> None:
    for row in range(len(scores)):
        while cursors[row] < ends[row] and known[cursors[row]] < first + scores.shape[1]:
            scores[row, known[cursors[row]] - first] = -np.inf
            cursors[row] += 1


@kernel
def _merge(
    block: np.ndarray,
    first: int,
    best: np.ndarray,
    scores: np.ndarray,
    marked: np.ndarray,
    marks: np.ndarray,
    ahead: np.ndarray,
) -> None:
    last = best.shape[1] - 1
    for row in range(len(block)):
        given, lowest = block[row], scores[row, last]
        for column in range(len(given)):
            if given[column] > lowest:
                place = last
                while place and scores[row, place - 1] < given[column]:
                    scores[row, place] = scores[row, place - 1]
                    best[row, place] = best[row, place - 1]
                    place -= 1
                scores[row, place], best[row, place] = given[column], first + column
                lowest = scores[row, last]
        if marks[row] < np.inf:
            cut, mark, count = max(marked[row] - first, 0), marks[row], 0
            lower, higher = given[:cut], given[cut:]
            for column in range(len(lower)):
                count += lower[column] >= mark
            for column in range(len(higher)):
                count += higher[column] > mark
            ahead[row] += count
