"""The regular steps that a signal's times lie on, with those that are missing."""

from functools import reduce
from typing import Any

import numpy as np

from raygraph.errors import InputError
from raygraph.importing.meaning.times import clock_of
from raygraph.importing.signals.samples import Samples
from raygraph.store.schema import DATES, NUMBERS
from raygraph.store.signal import DAY, months_after

_LARGEST_SLIP = 0.25  # of a step
_FEWEST_TIMES, _MOST_STEPS_FOR_A_TIME = 2, 20
_MONTH = 30.4375 * DAY


class Clock:
    """`times` has one for each step: the table's, or else where it would have been."""

    def __init__(self, samples: Samples, step: float | None) -> None:
        """`step` is that of an earlier recording."""
        table = samples.table
        self.unit = str(samples.time.attribute.task) if samples.time else NUMBERS
        seen = table.workspace.run("Reading the times", lambda: _distinct(samples))
        if len(seen) < _FEWEST_TIMES:
            raise InputError(f"{table.name} has only one time, so there is nothing to forecast.")
        self.tick = self._tick(seen, table.name)
        gaps = np.diff(seen).astype(np.float64)
        usual = np.quantile(gaps, 0.25, method="lower")
        own = float(np.median(gaps[np.rint(gaps / usual) == 1]))
        # A short newer recording may lack most of its steps.
        self.step = step if step and own > step / (1 + _LARGEST_SLIP) else own
        months = round(self.step / _MONTH) if self.unit == DATES else 0
        self.months = months if months and abs(self.step - months * _MONTH) < 3 * DAY else None
        lengths = gaps / (months * _MONTH if self.months else self.step)
        counts = np.rint(lengths).clip(1)
        if (slips := np.abs(lengths - counts)).max() > _LARGEST_SLIP:
            raise InputError(
                f"{table.name} has no regular step: most times are {self.shown_step} apart, and "
                f"{self._shown(seen, slips.argmax())} are not a whole number of those. Resample it."
            )
        if counts.sum() > _MOST_STEPS_FOR_A_TIME * len(seen):
            raise InputError(
                f"Nearly all steps of {self.shown_step} are missing from {table.name}, such as "
                f"those between {self._shown(seen, counts.argmax())}. Mend or remove stray rows."
            )
        steps = np.append(0, counts.cumsum()).astype(np.int64)
        if self.months:
            self.times = months_after(seen[0], np.arange(steps[-1] + 1) * self.months)
        else:
            filled = np.interp(np.arange(steps[-1] + 1), steps, seen)
            self.times = (filled.round() if seen.dtype.kind in "iu" else filled).astype(seen.dtype)
        self.times[steps] = seen

    @property
    def shown_step(self) -> str:
        return shown_length(self.step, self.unit)

    def _tick(self, seen: np.ndarray, name: str) -> float | None:
        if self.unit == DATES:
            return 1.0
        if not seen[0] or (clock := clock_of(seen.astype(np.float64))) is None:
            return None
        if seen[0] < 10**8:
            raise InputError(
                f"The times of {name} look like days, such as {seen[0]}, which as numbers are not "
                "evenly spaced. Write them as dates, such as 2024-01-31."
            )
        return float(clock(np.ones(1))[0])

    def _shown(self, seen: np.ndarray, place: Any) -> str:
        pair = seen[place : place + 2]
        pair = pair.astype("datetime64[us]").astype("datetime64[s]") if self.unit == DATES else pair
        return " and ".join(map(str, pair))


def shown_length(length: float, unit: str) -> str:
    if unit != DATES:
        return f"{length:g}"
    units = {"d": DAY, "h": DAY / 24, "min": 60e6}
    name = next((name for name, size in units.items() if length % size == 0), "s")
    return f"{length / units.get(name, 1e6):g}{name}"


def _distinct(samples: Samples) -> np.ndarray:
    return reduce(np.union1d, map(np.unique, samples.times()))
