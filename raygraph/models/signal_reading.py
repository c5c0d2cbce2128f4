"""How a model reads a signal. It is chosen on the training steps, and needs no torch."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from raygraph.errors import InputError
from raygraph.store.graph import GraphStore
from raygraph.store.manifest import digest_of
from raygraph.store.signal import DAY, TIMES, VALUES, Signal

LAGS_OF_OTHERS = 6  # of each channel that is not forecast
OF_THE_SENSOR = 5  # the first columns of a forecast's input

_VALUES_FOR_SCALES = 1 << 20
_FEWEST_LAGS, _MOST_LAGS = 12, 96
_CALENDAR = (DAY, 7 * DAY, 365.25 * DAY)
_USUAL_PERIODS = np.array([24, 48, 52, 96, 144, 168, 288, 336, 365, 672, 720, 1440])
_STEPS_FOR_A_PERIOD, _SENSORS_FOR_A_PERIOD, _LEAST_RISE_OF_A_PERIOD = 1 << 13, 64, 0.2


@dataclass(frozen=True, kw_only=True)
class SignalReading:
    """All but the first three fields are for forecasts.

    Attributes:
        form: The digest of the signal's.
        centres, scales: For each unit and channel, one unit after the other.
        change: The usual change over the horizon, in those scales.
        periods: In steps.
        cycles: The lengths of time whose phase is read.
        trained_until: The time of the last training step.
    """

    form: str
    centres: list[float]
    scales: list[float]
    sensors: int = 0
    horizon: int = 0
    change: float = 1.0
    periods: list[int] = field(default_factory=list)
    cycles: list[float] = field(default_factory=list)
    has_weekends: bool = False
    training_steps: int = 0
    trained_until: float | None = None

    @classmethod
    def to_decode(cls, store: GraphStore) -> Self:
        signal = signal_of(store)
        values = store.of_signal(VALUES)[_training_steps(signal)]
        centres, spreads = _moments(values)
        # A unit that is all but silent in training must not drown the others when it is not.
        scales = np.maximum(spreads, np.median(spreads, 0) / 2)
        return cls(form=digest_of(signal.form), centres=_listed(centres), scales=_listed(scales, 1))

    @classmethod
    def to_forecast(cls, store: GraphStore, horizon: int) -> Self:
        """Sensors of one size share one scale, so that what is learned of one holds for all."""
        signal, stored = signal_of(store), store.of_signal(VALUES)
        ((low, high),), steps = signal.splits["train"], _training_steps(signal)
        centres, spreads = _moments(stored[steps])
        sizes = np.hypot(centres, spreads)
        shares = np.sqrt(_moments((spreads / np.where(sizes > 0, sizes, np.nan)) ** 2)[0])
        scales = np.array(_listed(sizes * shares, 1)).reshape(centres.shape)
        steps = steps[steps + horizon < high]
        changes = (stored[steps + horizon, :, 0] - stored[steps, :, 0]) / scales[:, 0]
        if np.isnan(changes).all():
            raise InputError(f"No training value has another {horizon} steps after it.")
        reading = cls(
            form=digest_of(signal.form),
            centres=_listed(centres),
            scales=_listed(scales),
            sensors=len(centres),
            horizon=horizon,
            change=float(np.sqrt(np.nanmean(changes**2))) or 1.0,
            training_steps=high - low,
            trained_until=store.of_signal(TIMES)[high - 1].item() if signal.has_clock else None,
        )
        return replace(reading, **_seasons(signal, stored[low:high, :, 0]))

    @property
    def lags(self) -> int:
        return min(max(2 * self.horizon, _FEWEST_LAGS), _MOST_LAGS)

    @property
    def width(self) -> int:
        """Of a step to decode, or of one sensor at the origin of a forecast."""
        if not self.horizon:
            return len(self.centres) + 1
        others = (len(self.centres) // self.sensors - 1) * (LAGS_OF_OTHERS + 1)
        return self.seasonal(2 * len(self.periods)).start - 1 + others + self.calendar_width

    @property
    def calendar_width(self) -> int:
        return 4 * len(self.cycles) + self.has_weekends

    def seasonal(self, group: int) -> slice:
        """The columns with each horizon's earlier values. Each period has two such groups."""
        first = OF_THE_SENSOR + 2 * self.lags + group * (self.horizon + 2) + 1
        return slice(first, first + self.horizon)

    def check_applies_to(self, store: GraphStore) -> None:
        if store.signal is None or digest_of(store.signal.form) != self.form:
            raise InputError(
                f"{store.location} has no signal with the run's sensors, columns and step. Import "
                "the recording with --like and the run's folder."
            )


def signal_of(store: GraphStore) -> Signal:
    assert store.signal is not None
    return store.signal


def _training_steps(signal: Signal) -> np.ndarray:
    """All of them, or a sample."""
    if "train" not in signal.splits:
        raise InputError("The signal has no steps to train on. See --split and --split-shares.")
    lows, highs = np.array(signal.splits["train"]).T
    ends, most = np.cumsum(highs - lows), _VALUES_FOR_SCALES // len(signal.units) + 256
    places = np.random.default_rng(0).choice(ends[-1], min(most, ends[-1]), replace=False)
    return np.sort(places + (highs - ends)[ends.searchsorted(places, "right")])


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over the first axis. A unit without any value gets those of the others."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        both = np.nanmean(values, 0, np.float64), np.nanstd(values, 0, np.float64)
        mean, std = (np.where(np.isnan(each), np.nanmedian(each, 0), each) for each in both)
    return np.nan_to_num(mean), np.nan_to_num(std)


def _listed(values: np.ndarray, in_place_of_zero: float = 0) -> list[float]:
    return np.where(values == 0, in_place_of_zero, values).ravel().tolist()


def _seasons(signal: Signal, training: np.ndarray) -> dict[str, Any]:
    """Those of the calendar that training has twice, or without dates one that the values show."""
    if signal.tick is None:
        periods = _period_in(training)
        return {"periods": periods, "cycles": [p * signal.step for p in periods * signal.has_clock]}
    step = _CALENDAR[2] / 12 * signal.months if signal.months else signal.step * signal.tick
    cycles = [cycle for cycle in _CALENDAR if 2 <= cycle / step <= len(training) / 2]
    return {
        "periods": [round(cycle / step) for cycle in cycles],
        "cycles": [cycle / signal.tick for cycle in cycles],
        "has_weekends": step <= DAY and len(training) * step >= 3 * DAY,
    }


def _period_in(training: np.ndarray) -> list[int]:
    """The highest peak of the autocorrelation, if it rises clearly from a trough before it."""
    values = training[-_STEPS_FOR_A_PERIOD:, :: training.shape[1] // _SENSORS_FOR_A_PERIOD + 1]
    centres, spreads = _moments(values)
    values, count = np.nan_to_num((values - centres) / spreads.clip(1e-30)), len(values)
    ramp = np.linspace(-1, 1, count)
    values -= np.outer(ramp, ramp @ values / (ramp @ ramp))
    power = np.square(np.abs(np.fft.rfft(values, 2 * count, 0))).sum(1)
    sums = np.fft.irfft(power)[: count // 3 + 1]
    likeness = sums / max(sums[0], 1e-30)
    rises = likeness - np.minimum.accumulate(likeness)
    period = int(np.where(rises > _LEAST_RISE_OF_A_PERIOD, likeness, -1).argmax())
    usual = _USUAL_PERIODS[np.abs(_USUAL_PERIODS - period) < 0.015 * period]
    return [int(usual[0])] if len(usual) else [period] * (period > 1)
