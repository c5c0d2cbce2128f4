"""A recording in a graph store: its values on a regular grid of *steps*. See docs/formats.md."""

from dataclasses import dataclass
from typing import Any

import numpy as np

VALUES, TIMES, FIRST_ROWS, ROWS_BY_STEP = "values", "times", "first_rows", "rows_by_step"
STEP, RECORDING = "step", "recording"  # attributes of the rows that are decoded
WINDOW = 128  # the steps that a decoder sees at once
DAY = 86_400e6  # in microseconds

Span = list[int]  # a first step, and the one after the last


@dataclass(frozen=True, kw_only=True)
class Signal:
    """Its `VALUES` are `[steps, units, channels]`, with NaN for what was not measured.

    Attributes:
        task: `FORECAST` or `DECODE`.
        units: The ids of the sensors, or of the sources of events, as text.
        step: In the unit of the stored times.
        recordings: Each one's steps. They lie one after the other.
        splits: Each one's spans of steps.
        tick: The microseconds in that unit, if the times are on the calendar.
        months: In a step, if it goes by those.
        has_clock: False if the table had no times, so that its rows were counted.
    """

    task: str
    units: list[str]
    channels: list[str]
    step: float
    time_unit: str
    recordings: list[Span]
    splits: dict[str, list[Span]]
    tick: float | None = None
    months: int | None = None
    has_clock: bool = True

    @property
    def form(self) -> list[Any]:
        """What another recording must share with this one, for a model to read it."""
        step = self.months or float(f"{self.step:.2g}")
        return [self.units, self.channels, step, self.time_unit, self.tick, self.has_clock]

    def times_after(self, time: Any, steps: np.ndarray) -> np.ndarray:
        if self.months:
            return months_after(time, steps * self.months)
        lengths = steps * self.step
        return time + (lengths.round().astype(np.int64) if time.dtype.kind in "iu" else lengths)


def months_after(time: Any, months: np.ndarray) -> np.ndarray:
    """In microseconds. A month's last day leads to the last days of others."""
    day, moment = np.timedelta64(1, "D"), np.datetime64(int(time), "us")
    month = (moment + day).astype("datetime64[M]")
    return ((month + months).astype("datetime64[us]") + (moment - month)).astype(np.int64)
