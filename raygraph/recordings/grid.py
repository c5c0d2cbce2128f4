"""Windows of a fixed length in intervals of time, unharmed by floating-point rounding."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, overload

import numpy as np

from raygraph.errors import InputError
from raygraph.kernels.csr import offsets_of
from raygraph.progress import counted


@dataclass
class Window:
    """With the fields by which torch_brain's datasets are indexed."""

    recording_id: Any
    start: float
    end: float
    _namespace: str = ""


def slack(times: Any) -> Any:
    """By how much two times of this size can differ through rounding alone."""
    return 4 * np.spacing(np.abs(times))


def check_lengths(window_length: float, step: float | None, *, overlapping: bool) -> float:
    """Returns the step."""
    step = window_length if step is None else step
    for name, value in (("window_length", window_length), ("Step", step)):
        if not (isinstance(value, Real) and 0 < value < math.inf):
            raise InputError(f"{name} must be greater than 0, not {value!r}.")
    if overlapping and step > window_length:
        raise InputError(f"Step must be less than or equal to window_length, but it is {step}.")
    return step


@dataclass(frozen=True, eq=False)
class Spans(Sequence[Window]):
    """Intervals or windows, as arrays. `recording` has places in `recordings`."""

    recordings: list[Any]
    recording: np.ndarray
    start: np.ndarray
    end: np.ndarray

    @classmethod
    def of(cls, intervals: Mapping[Any, Any]) -> "Spans":
        """From each recording's `(start, end)` pairs, or anything with `.start` and `.end`."""
        pairs = [np.empty((0, 2))]
        for name, given in intervals.items():
            try:
                both = np.column_stack([given.start, given.end]) if hasattr(given, "end") else given
                pairs.append(np.asarray(both, np.float64).reshape(-1, 2))
            except (TypeError, ValueError) as error:
                raise InputError(f'The intervals of "{name}" must be pairs of numbers.') from error
            if (
                wrong := pairs[-1][
                    ~(np.isfinite(pairs[-1]).all(1) & (np.diff(pairs[-1])[:, 0] >= 0))
                ]
            ).size:
                raise InputError(
                    f'"{name}" has the interval {wrong[0].tolist()}, which is not valid.'
                )
        recording = np.repeat(np.arange(len(intervals)), [len(each) for each in pairs[1:]])
        return cls(list(intervals), recording, *np.concatenate(pairs).T)

    def take(self, places: Any) -> "Spans":
        return Spans(self.recordings, self.recording[places], self.start[places], self.end[places])

    def __len__(self) -> int:
        return len(self.start)

    @overload
    def __getitem__(self, place: int) -> Window: ...
    @overload
    def __getitem__(self, place: slice) -> "Spans": ...
    def __getitem__(self, place: int | slice) -> "Window | Spans":
        if isinstance(place, slice):
            return self.take(place)
        return Window(
            self.recordings[self.recording[place]], float(self.start[place]), float(self.end[place])
        )

    def __iter__(self) -> Iterator[Window]:
        for first in range(0, len(self), 4096):
            some = self.take(slice(first, first + 4096))
            names = map(self.recordings.__getitem__, some.recording.tolist())
            yield from map(Window, names, some.start.tolist(), some.end.tolist())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    @property
    def slack(self) -> np.ndarray:
        return slack(np.maximum(np.abs(self.start), np.abs(self.end)))

    def long_enough(self, length: float, *, drop_short: bool) -> "Spans":
        """Says how much is dropped, or refuses to."""
        if len(self) and length <= 16 * self.slack.max():
            raise InputError(
                f"A window of {length} is lost in the rounding of times as large as these."
            )
        short = self.end - self.start + self.slack < length
        if short.any() and not drop_short:
            first = self[int(short.argmax())]
            raise InputError(
                f'Interval {(first.start, first.end)} of "{first.recording_id}" is too short to '
                f"sample from. Minimum length is {length}. Pass drop_short=True to skip such ones."
            )
        if short.any():
            lost = (self.end - self.start)[short].sum()
            count = counted(int(short.sum()), "interval")
            warnings.warn(
                f"Skipping {count} shorter than a window, {lost:g} seconds in all.", stacklevel=3
            )
        return self.take(~short)


def count_windows(intervals: Spans, length: float, step: float) -> np.ndarray:
    spare = intervals.end - intervals.start - length
    return np.ceil((spare - intervals.slack) / step).clip(min=0).astype(np.int64) + 1


def regular_windows(intervals: Spans, length: float, step: float) -> Spans:
    """Each interval's windows start at `start + k * step`, and its last one ends with it."""
    counts = count_windows(intervals, length, step)
    first = offsets_of(counts)
    origin, last = np.repeat(intervals.start, counts), first[1:] - 1
    k = np.arange(first[-1]) - np.repeat(first[:-1], counts)
    start, steps = origin + k * step, round(length / step)
    # Where a window ends as a later one starts, the two must be the very same number.
    end = (
        origin + (k + steps) * step
        if math.isclose(steps * step, length, rel_tol=1e-15)
        else start + length
    )
    exact = end[last] - intervals.end <= intervals.slack
    start[last] = np.where(exact, start[last], np.maximum(intervals.end - length, intervals.start))
    end[last] = intervals.end
    return Spans(intervals.recordings, np.repeat(intervals.recording, counts), start, end)


def count_random_windows(intervals: Spans, length: float) -> np.ndarray:
    return (
        ((intervals.end - intervals.start + intervals.slack) / length).astype(np.int64).clip(min=1)
    )


def random_windows(intervals: Spans, length: float, shifts: np.ndarray) -> Spans:
    """Back to back from a shift in [0, 1) of a window for each interval.

    If that pushes the last one out, it goes to whichever end has more left uncovered.
    """
    counts, left = count_random_windows(intervals, length), shifts * length
    first = offsets_of(counts)
    k, last = np.arange(first[-1]) - np.repeat(first[:-1], counts), first[1:] - 1
    start = np.repeat(intervals.start + left, counts) + k * length
    right = intervals.end - start[last]
    instead = np.where(
        right > left, np.maximum(intervals.end - length, intervals.start), intervals.start
    )
    start[last] = np.where(start[last] + length > intervals.end, instead, start[last])
    end = np.minimum(start + length, np.repeat(intervals.end, counts))
    return Spans(intervals.recordings, np.repeat(intervals.recording, counts), start, end)
