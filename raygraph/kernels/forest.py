"""The sum of decision trees that are stored as plain arrays."""

from typing import NamedTuple

import numpy as np

from raygraph.kernels.jit import frozen, kernel

LEAF = -1
_ROWS_PER_PASS = 256  # These stay in the CPU's cache while all trees are walked.


class Forest(NamedTuple):
    """The nodes of all trees, one tree after another. A child comes after its parent.

    Attributes:
        roots: Where each tree starts.
        columns: The column that a node tests, or `LEAF`.
        values: A leaf's value. Of any other node, the greatest value that goes to the left child.
        children: `[nodes, 2]`, the left and the right.
    """

    roots: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    children: np.ndarray

    def is_sound(self, width: int) -> bool:
        """Whether every walk ends at a leaf, and reads within a row of that width."""
        count, inner = len(self.columns), np.flatnonzero(self.columns != LEAF)
        if (self.values.shape, self.children.shape) != ((count,), (count, 2)):
            return False
        children, columns = self.children[inner], self.columns[inner]
        checks = (
            (self.roots >= 0) & (self.roots < count),
            (columns >= 0) & (columns < width),
            (children > inner[:, None]) & (children < count),
        )
        return all(check.all() for check in checks)

    def predict(self, rows: np.ndarray) -> np.ndarray:
        roots, columns, children = (
            frozen(each, np.int32) for each in (self.roots, self.columns, self.children)
        )
        values = frozen(self.values, np.float64)
        return _predict(frozen(rows, np.float32), roots, columns, values, children)


@kernel
def _predict(
    rows: np.ndarray,
    roots: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    children: np.ndarray,
) -> np.ndarray:
    """A pass's rows take each step together, so no step waits for another or is mispredicted."""
    totals = np.zeros(len(rows))
    nodes, walking = np.empty(_ROWS_PER_PASS, np.uint32), np.empty(_ROWS_PER_PASS, np.uint32)
    for start in range(0, len(rows), _ROWS_PER_PASS):
        own = rows[start : start + _ROWS_PER_PASS]
        for root in roots:
            for row in range(len(own)):
                nodes[row], walking[row] = root, row
            count = len(own) if columns[root] != LEAF else 0
            while count:
                left = np.uint64(0)
                for place in range(count):
                    at = walking[place]
                    node = nodes[at]
                    side = np.uint32(own[at, np.uint32(columns[node])] > values[node])
                    child = np.uint32(children[node, side])
                    nodes[at], walking[left] = child, at
                    left += np.uint64(columns[child] != LEAF)
                count = int(np.int64(left))
            for row in range(len(own)):
                totals[start + row] += values[nodes[row]]
    return totals
