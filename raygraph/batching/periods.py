"""Splitting by time. Rows of equal time stay together.

A *level* is a place in `SPLITS`, and the *starts* are the times at which validation and testing
begin. There are fewer than two where the last splits are empty.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

TRAIN, VAL, TEST = range(3)

_LARGEST_SHARE, _ENOUGH_PAIRS = 0.05, 20_000
_STEP = 1024  # One time in so many goes into a piece's sample.

# Maps a function over pieces of the linked pairs. For each pair, the function gets the level that a
# column gives it, and the time of its first edge if there are times.
OverPairs = Callable[[Callable[[np.ndarray, Any], Any]], Iterable[Any]]


def starts_of(times: np.ndarray, val: float, test: float) -> list[Any]:
    """`starts_of(np.arange(10), 0.2, 0.1)` is `[7, 9]`."""
    ordered = np.sort(times)
    return [ordered[place] for place in _places_of_starts(len(ordered), val, test)]


def levels_at(times: np.ndarray, starts: Sequence[Any]) -> np.ndarray:
    return sum((times >= start for start in starts), np.zeros(len(times), np.int8))


def first_times(pair_of: np.ndarray, times: np.ndarray, num_pairs: int) -> np.ndarray:
    first = np.full(num_pairs, times.max(initial=0))
    np.minimum.at(first, pair_of, times)
    return first


class LinkPeriods(NamedTuple):
    """The shares of training pairs to hold out, and with times the starts that they come to."""

    val: float
    test: float
    starts: list[Any]

    @classmethod
    def of(
        cls, over_pairs: OverPairs, shares: tuple[float, float] | None, *, has_column: bool
    ) -> "LinkPeriods":
        """A column's split has a start too, if its pairs are the later ones."""
        pieces: list[_Census] = list(over_pairs(_census))
        counts = sum((piece.counts for piece in pieces), np.zeros(3, np.int64)).tolist()
        share = min(_LARGEST_SHARE, _ENOUGH_PAIRS / max(sum(counts), 1))
        val, test = shares or (share, share)
        val, test = val * (not counts[VAL]), test * (not has_column)
        if not (extremes := [pair for piece in pieces for pair in piece.extremes]):
            return cls(val, test, [])
        starts = _times_at(over_pairs, pieces, _places_of_starts(counts[TRAIN], val, test))
        for level in (VAL, TEST)[len(starts) :]:
            earlier = [time for own, time in extremes if own < level]
            later = [time for own, time in extremes if own >= level]
            if not earlier or not later or min(later) < (last := max(earlier)):
                break
            after = np.nextafter(last, np.inf) if last.dtype.kind == "f" else last + 1
            starts.append(max(min(later), after))
        return cls(val, test, starts)


class _Census(NamedTuple):
    counts: np.ndarray  # by level
    extremes: list[tuple[int, Any]]  # each level with its first time, and with its last
    sample: np.ndarray  # of the training pairs' times


def _census(given: np.ndarray, first: np.ndarray | None) -> _Census:
    counts = np.bincount(given, minlength=3)
    if first is None:
        return _Census(counts, [], np.empty(0))
    ordered = [np.sort(first[given == level]) for level in (TRAIN, VAL, TEST)]
    extremes = [
        (level, own[end]) for level, own in enumerate(ordered) if len(own) for end in (0, -1)
    ]
    return _Census(counts, extremes, ordered[TRAIN][_STEP - 1 :: _STEP].copy())


def _places_of_starts(count: int, val: float, test: float) -> list[int]:
    places = (round(count * (1 - share)) for share in (val + test, test))
    return [place for place in places if place < count]


def _times_at(over_pairs: OverPairs, pieces: list[_Census], places: list[int]) -> list[Any]:
    """The training times that would stand at those places, if all were sorted.

    A piece's sample tells how many of its times are below any other, to within a step. So the
    samples give a narrow span for each place, and a second pass counts the times in it.
    """
    if not places:
        return []
    ends = [time for piece in pieces for level, time in piece.extremes if level == TRAIN]
    sample = np.sort(np.concatenate([[min(ends), max(ends)], *(p.sample for p in pieces)]))
    spans = [sample.take([k // _STEP - len(pieces), k // _STEP + 1], mode="clip") for k in places]
    found, times = list(over_pairs(partial(_counted_in, spans))), []
    for place, own in zip(places, zip(*found, strict=True), strict=True):
        below, values, counts = map(np.hstack, zip(*own, strict=True))
        order = values.argsort()
        times.append(
            values[order[counts[order].cumsum().searchsorted(place - below.sum(), "right")]]
        )
    return times


def _counted_in(spans: list[np.ndarray], given: np.ndarray, first: np.ndarray) -> list[Any]:
    """For each span: how many training times are below it, and those in it with their counts."""
    times = first[given == TRAIN]
    return [
        (
            (times < low).sum(),
            *np.unique(times[(low <= times) & (times <= high)], return_counts=True),
        )
        for low, high in spans
    ]
