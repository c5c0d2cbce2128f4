"""Splitting by time. Rows of equal time stay together.

A *level* is a place in `SPLITS`, and the *starts* are the times at which validation and testing
begin. There are fewer than two where the last splits are empty.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

TRAIN, VAL, TEST = range(3)

_LARGEST_SHARE, _ENOUGH_PAIRS = 0.05, 20_000


def starts_of(times: np.ndarray, val: float, test: float) -> list[Any]:
    """`starts_of(np.arange(10), 0.2, 0.1)` is `[7, 9]`."""
    ordered = np.sort(times)
    places = (round(len(ordered) * (1 - share)) for share in (val + test, test))
    return [ordered[place] for place in places if place < len(ordered)]


def levels_at(times: np.ndarray, starts: Sequence[Any]) -> np.ndarray:
    return sum((times >= start for start in starts), np.zeros(len(times), np.int8))


def link_shares(
    given: np.ndarray, shares: tuple[float, float] | None, *, has_column: bool
) -> tuple[float, float]:
    """The shares of training pairs to hold out. `given` has each pair's level by the column."""
    share = min(_LARGEST_SHARE, _ENOUGH_PAIRS / max(len(given), 1))
    val, test = shares or (share, share)
    return val * (not (given == VAL).any()), test * (not has_column)


def link_starts(first: np.ndarray, given: np.ndarray, val: float, test: float) -> list[Any]:
    """From the time of each pair's first edge. A column's split has a start if it is the later."""
    starts = starts_of(first[given == TRAIN], val, test)
    for level in (VAL, TEST)[len(starts) :]:
        earlier, later = first[given < level], first[given >= level]
        if not len(earlier) or not len(later) or later.min() < earlier.max():
            break
        last = earlier.max()
        after = np.nextafter(last, np.inf) if first.dtype.kind == "f" else last + 1
        starts.append(max(later.min(), after))
    return starts


def first_times(pair_of: np.ndarray, times: np.ndarray, num_pairs: int) -> np.ndarray:
    first = np.full(num_pairs, times.max(initial=0))
    np.minimum.at(first, pair_of, times)
    return first
