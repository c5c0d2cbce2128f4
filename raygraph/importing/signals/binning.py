"""From events or samples to a row of numbers for each step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raygraph.errors import InputError
from raygraph.importing.signals.samples import Samples
from raygraph.store.columns import ranges

MOST_SAMPLES_IN_A_STEP = 16

_CYCLES = (1, 2, 4)  # in a step


@dataclass(frozen=True)
class Bins:
    """Events are counted. Samples give their mean, and if `size` are in a step, how they vary."""

    samples: Samples
    recordings: pa.Array | None
    size: int

    @property
    def channels(self) -> list[str]:
        samples = self.samples
        if not samples.columns:
            return ["events"]
        names = samples.columns
        if samples.matrix.width > len(names):
            names = [f"{', '.join(names)} {place}" for place in range(samples.matrix.width)]
        kinds = ["mean", *["spread"] * (self.size > 1), *(f"wave {k}" for k in self._cycles)]
        return [f"{name}: {kind}" for name in names for kind in kinds]

    def grid(
        self, place_of: Callable[[np.ndarray, np.ndarray], np.ndarray], start: int, stop: int
    ) -> Iterator[np.ndarray]:
        """`place_of` turns recordings and times into steps with a fraction, or NaN."""
        samples, used = self.samples, 0
        width = samples.matrix.width if samples.columns else 1
        depth = 3 + 2 * len(self._cycles) if samples.columns else 1
        origin = None  # Squares and waves are taken about it, or a large offset would drown them.
        with samples.scratch((stop, len(samples.units), width, depth), np.float64) as sums:
            for chunk in samples.chunks(self.recordings):
                places = place_of(chunk.recordings, chunk.times)
                kept = ~np.isnan(places)
                steps, phases = np.divmod(places[kept], 1)
                values, used = chunk.values[kept].astype(np.float64), used + kept.sum()
                if origin is None and len(values):
                    origin = np.ma.masked_invalid(values).mean(0).filled(0).round(3)
                terms = self._terms(values - (0 if origin is None else origin), phases[:, None])
                np.add.at(sums, (steps.astype(np.int64), chunk.units[kept]), terms)
            if not used:
                raise InputError(
                    f"No row of {samples.table.name} is near the times of the targets. Write both "
                    "on one clock, and name their recordings alike."
                )
            for low, high in ranges(start, stop, (1 << 21) // sums[0].size + 1):
                yield self._features(sums[low:high], origin)

    @property
    def _cycles(self) -> list[int]:
        return [k for k in _CYCLES if 2 * k < self.size]

    def _terms(self, values: np.ndarray, phases: np.ndarray) -> np.ndarray:
        terms = [~np.isnan(values)]
        if self.samples.columns:
            values = np.nan_to_num(values)
            waves = (
                wave(2 * np.pi * k * phases) for k in self._cycles for wave in (np.cos, np.sin)
            )
            terms += [values, values**2, *(values * wave for wave in waves)]
        return np.stack(terms, -1, dtype=np.float64)

    def _features(self, sums: np.ndarray, origin: np.ndarray | None) -> np.ndarray:
        if not self.samples.columns:
            return np.sqrt(sums[..., 0])  # It evens out the variance of counts.
        means = sums[..., 1:] / np.where(sums[..., :1] > 0, sums[..., :1], np.nan)
        features = [means[..., 0] + origin]
        if self.size > 1:
            features.append(np.sqrt((means[..., 1] - means[..., 0] ** 2).clip(0)))
        amplitudes = np.hypot(means[..., 2::2], means[..., 3::2])
        return np.concatenate([np.stack(features, -1), amplitudes], -1).reshape(*sums.shape[:2], -1)
