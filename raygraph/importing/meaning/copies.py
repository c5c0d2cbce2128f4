"""Whether the rows of one pair of nodes have labels of their own, or copies of one label."""

import numpy as np

# Two answers to different questions disagree more often than this, where chance would have them.
_DISAGREEMENT_OF_COPIES, _FEWEST_CHANCES_TO_DISAGREE = 0.1, 20


def are_copies(groups: np.ndarray, y: np.ndarray) -> bool | None:
    """Of the labels within each group. None if too few would disagree by chance to tell."""
    order = groups.argsort(kind="stable")
    firsts = np.flatnonzero(np.diff(groups[order]) == 0)
    one, other = (np.nan_to_num(y[order[firsts + step]]) for step in (0, 1))

    def differing(rows: np.ndarray) -> int:
        return int((one != rows).any(tuple(range(1, y.ndim))).sum())

    if (by_chance := differing(np.roll(other, len(other) // 2, 0))) < _FEWEST_CHANCES_TO_DISAGREE:
        return None
    return differing(other) <= _DISAGREEMENT_OF_COPIES * by_chance


def reverses_are_copies(ids: np.ndarray, y: np.ndarray) -> bool | None:
    """`ids` are those of `pair_ids`."""
    distinct, first = np.unique(ids, return_index=True)
    return are_copies(distinct >> 1, y[first])
