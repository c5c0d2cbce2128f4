"""A stored signal as the source of a `WindowSupplier`. Its times are the numbers of steps.

A window's recording is the span of steps that it may read. No torch is loaded here.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from raygraph.kernels.csr import CSR
from raygraph.models.signal_reading import LAGS_OF_OTHERS, SignalReading, signal_of
from raygraph.recordings.grid import Spans
from raygraph.recordings.supplier import Fields
from raygraph.store.graph import GraphStore
from raygraph.store.plan import Arrays
from raygraph.store.signal import DAY, FIRST_ROWS, ROWS_BY_STEP, TIMES, VALUES, WINDOW

_PERIODS_IN_A_MEAN, _LAGS_IN_THE_LONG_MEAN = 4, 4
_FURTHEST = 20  # An input is clipped to so many of its scales.


@dataclass(frozen=True)
class Origins:
    """A window is one step, the origin of a forecast. Only its labels come from after that.

    It gives `x` and `y` as `[origins, sensors, columns]`.
    """

    store: GraphStore
    reading: SignalReading

    def __call__(self, batches: list[Spans], nodes: np.ndarray | None) -> Iterator[Fields]:
        assert nodes is not None
        for windows in batches:
            ends = np.array(windows.recordings)[windows.recording, 1]
            yield {"signal": self._at(np.floor(windows.start).astype(np.int64), ends, nodes)}

    def _at(self, origins: np.ndarray, ends: np.ndarray, sensors: np.ndarray) -> Arrays:
        reading, values, now = self.reading, self.store.of_signal(VALUES), origins[:, None]
        all_centres, all_scales = (
            np.reshape(each, values.shape[1:]) for each in (reading.centres, reading.scales)
        )
        centres, scales = (each[sensors].astype(np.float32) for each in (all_centres, all_scales))

        def read(steps: np.ndarray, channel: int = 0, before: np.ndarray = now + 1) -> np.ndarray:
            """Scaled, as `[origins, steps, sensors]`."""
            rows = values[steps.clip(0, len(values) - 1)[..., None], sensors, channel]
            rows[(steps < 0) | (steps >= before)] = np.nan
            return (rows - centres[:, channel]) / scales[:, channel]

        past = read(now - np.arange(_LAGS_IN_THE_LONG_MEAN * reading.lags))
        ages = np.isnan(past).argmin(1)[:, None]
        last = np.nan_to_num(np.take_along_axis(past, ages, 1))

        def change(rows: np.ndarray) -> np.ndarray:
            return (rows - last) / np.float32(reading.change)

        lags, ahead = past[:, : reading.lags], np.arange(reading.horizon + 1)
        traits = np.stack([all_centres[:, 0] / all_scales[:, 0], np.log(all_scales[:, 0])])
        traits = (traits - traits.mean(1, keepdims=True)) / traits.std(1, keepdims=True).clip(0.01)
        columns = [last, change(_mean(past)), np.log1p(ages), traits[None, :, sensors]]
        columns += [change(lags), np.isnan(lags)]
        for period in reading.periods:
            latest = now + ahead - period * -(-ahead // period).clip(max=-1)
            earlier = [read(latest - k * period) for k in range(_PERIODS_IN_A_MEAN)]
            for rows in (earlier[0], _mean(np.stack(earlier, 1))[:, 0]):
                columns += [change(rows), np.isnan(rows).mean(1, keepdims=True)]
        for channel in range(1, values.shape[2]):
            rows = read(now - np.arange(LAGS_OF_OTHERS), channel)
            columns += [rows, np.isnan(rows).mean(1, keepdims=True)]
        x = _joined([*columns, self._calendar(origins)[..., None]], last)
        units, usual = scales[:, 0] * reading.change, np.mean(all_scales[:, 0] ** 2)
        labels = [change(read(now + ahead[1:], 0, ends[:, None])), units[None, None]]
        labels += [(scales[:, 0] ** 2 / usual)[None, None], last * scales[:, 0] + centres[:, 0]]
        return {"x": np.nan_to_num(x).clip(-_FURTHEST, _FURTHEST), "y": _joined(labels, last)}

    def _calendar(self, origins: np.ndarray) -> np.ndarray:
        times = self.store.of_signal(TIMES)[origins].astype(np.float64)
        phases = (2 * np.pi * (times / cycle % 1) for cycle in self.reading.cycles)
        columns = [wave(k * each) for each in phases for k in (1, 2) for wave in (np.sin, np.cos)]
        if self.reading.has_weekends:  # 1970 began on a Thursday.
            columns.append((times * (signal_of(self.store).tick or 0) // DAY + 3) % 7 >= 5)
        return np.reshape(columns, (len(columns), len(origins))).T


@dataclass(frozen=True)
class Stretches:
    """Windows to decode: `x` as `[windows, steps, columns]`, and the targets' `rows` in them.

    With a `split`, those are its rows alone, and come with their labels.
    """

    store: GraphStore
    reading: SignalReading
    split: str | None = None

    def __call__(self, batches: list[Spans], nodes: np.ndarray | None) -> Iterator[Fields]:
        return ({"signal": self._of(windows)} for windows in batches)

    def _of(self, windows: Spans) -> Arrays:
        store, reading = self.store, self.reading
        lows, highs = np.array([window.recording_id for window in windows]).T[:, :, None]
        steps = np.floor(windows.start).astype(np.int64)[:, None] + np.arange(WINDOW)
        places = np.flatnonzero((steps >= lows) & (steps < highs))
        values = store.of_signal(VALUES)[steps := steps.ravel()[places]]
        values = (values.reshape(len(places), reading.width - 1) - reading.centres) / reading.scales
        x = np.zeros((len(windows) * WINDOW, reading.width), np.float32)
        x[places, :-1] = np.nan_to_num(values).clip(-_FURTHEST, _FURTHEST)
        x[places, -1] = 1 - np.isnan(values).mean(1)
        by_step = CSR(store.of_signal(FIRST_ROWS), store.of_signal(ROWS_BY_STEP))
        rows = by_step.entries_of(steps)
        arrays = {"rows": rows, "places": places.repeat(by_step.lengths_of(steps))}
        if self.split is not None:
            is_kept = store.in_split(store.nodes, self.split, rows)
            arrays = {name: each[is_kept] for name, each in arrays.items()}
            arrays["y"] = np.asarray(store.target(store.nodes))[arrays["rows"]]
        return arrays | {"x": x.reshape(len(windows), WINDOW, -1)}


def _mean(values: np.ndarray) -> np.ndarray:
    """Of what is known along the second axis, and NaN where nothing is."""
    counts = (~np.isnan(values)).sum(1, np.float32, keepdims=True)
    return np.nansum(values, 1, keepdims=True) / np.where(counts, counts, np.nan)


def _joined(columns: list[np.ndarray], like: np.ndarray) -> np.ndarray:
    whole = [np.broadcast_to(each, (len(like), each.shape[1], like.shape[2])) for each in columns]
    return np.concatenate(whole, 1, dtype=np.float32).transpose(0, 2, 1)
