"""A trained model's forecasts, in pieces of consecutive origins: their rows and their metrics."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from raygraph.errors import InputError
from raygraph.inference.writing import Piece, Rows, Sums, Work, total_of
from raygraph.metrics import Metrics
from raygraph.models.signal_reading import signal_of
from raygraph.recordings.batches import WindowBatches
from raygraph.recordings.grid import Spans
from raygraph.runtime.interface import Features
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted
from raygraph.seams.settings import Request
from raygraph.store.columns import ranges
from raygraph.store.predictions import time_column
from raygraph.store.schema import SPLITS
from raygraph.store.signal import TIMES, VALUES
from raygraph.tasks.recordings.common import reading_of
from raygraph.tasks.recordings.sources import Origins
from raygraph.tasks.recordings.splits import batches_here

if TYPE_CHECKING:
    from raygraph.tasks.recordings.forecast import ForecastTask

HELD_OUT = ("val", "test")

_ROWS_IN_A_PIECE = 1 << 17


class Found(NamedTuple):
    """Each is `[origins, sensors, columns]`."""

    outputs: np.ndarray
    labels: np.ndarray
    periodic: np.ndarray  # the outputs that repeat the values of one period before


@dataclass(frozen=True)
class Forecasts:
    """It is sent to each worker."""

    task: "ForecastTask"
    fitted: Fitted

    def rows(self, workers: Workers, request: Request) -> Rows:
        return Rows(workers.runtime, partial(self._work, workers, request), self.metrics)

    def sums(self, workers: Workers) -> Sums:
        return total_of(partial(self._work, workers, None))

    def metrics(self, sums: Sums) -> Metrics:
        import torch

        metrics, head = Metrics(), self.task.head()
        for split in (split for split in HELD_OUT if split in sums):
            total = torch.tensor(sums[split])
            if any(error is not None for error in head.by_horizon(total)):
                metrics |= head.summary(split, total)
                metrics[f"{split}_rmse_by_horizon"] = head.by_horizon(total)
        return metrics

    def sample(self, workers: Workers, split: str, most_rows: int) -> Found:
        """At evenly spaced origins of the split, with no label from after it."""
        ((low, high),) = signal_of(self.fitted.store).splits[split]
        count = min(high - low, self._origins_in(most_rows))
        origins = np.unique(np.linspace(max(low - 1, 0), high - 2, count).round().astype(np.int64))
        pieces = [
            origins[a:b] for a, b in ranges(0, len(origins), self._origins_in(_ROWS_IN_A_PIECE))
        ]
        with workers.predicting(self.fitted.store, self._no_features) as (workers, _):
            found = list(workers.map(partial(self._at, high), pieces))
        return Found(*map(np.concatenate, zip(*found, strict=True)))

    @contextmanager
    def _work(self, workers: Workers, request: Request | None) -> Iterator[Work]:
        """Without a request, for the metrics alone."""
        signal = signal_of(store := self.fitted.store)
        end = signal.recordings[0][1]
        first = min(
            [end, *(signal.splits[name][0][0] for name in HELD_OUT if name in signal.splits)]
        )
        pieces = ranges(max(first - 1, 0), end, self._origins_in(_ROWS_IN_A_PIECE))
        with workers.predicting(store, self._no_features) as (workers, _):
            yield Work(workers, partial(self._piece, request), pieces)

    @property
    def _no_features(self) -> Features:
        """The sensors have none, so no actor has to serve any."""
        return Workers.here().runtime.serve_features(self.fitted.store)

    def _origins_in(self, rows: int) -> int:
        return max(rows // (self.fitted.store.num_nodes * self.task.signature.num_outputs), 1)

    def _at(self, end: int, origins: np.ndarray) -> Found:
        """The labels from step `end` on are NaN."""
        store, reading = self.fitted.store, reading_of(self.task)
        spans = Spans.of({(0, end): origins[:, None] + [0, 1]})
        windows = WindowBatches(spans, 1, 1, self.task.origins_in_a_batch(store, "test"), 0)
        shape, done = (len(origins), store.num_nodes), 0
        widths = reading.horizon, reading.horizon + 3, reading.horizon
        found = Found(*(np.zeros((*shape, width), np.float32) for width in widths))
        for batch in batches_here(Origins(store, reading), windows, self.task.sensors(store)):
            count, y = batch.x.size(1), batch.y
            sensors = batch.n_id[::count].numpy()
            before = batch.x[: len(sensors), :, reading.seasonal(0)] if reading.periods else None
            outputs = self.fitted.outputs_in(batch, Request()).values.cpu()
            for whole, own in zip(found, (outputs, y, before), strict=True):
                if own is not None:
                    own = own.reshape(len(sensors), count, -1).transpose(0, 1)
                    whole[done : done + count, sensors] = own.numpy()
            done = (done + count) % len(origins)
        if not np.isfinite(found.outputs).all():
            raise InputError("A forecast is not finite. Check the signal for extreme values.")
        return found

    def _piece(self, request: Request | None, span: tuple[int, int]) -> Piece:
        import torch

        store, origins, head, sums = self.fitted.store, np.arange(*span), self.task.head(), {}
        signal, since = signal_of(store), reading_of(self.task).trained_until
        found = self._at(signal.recordings[0][1], origins)
        steps = origins[:, None] + 1 + np.arange(self.task.signature.num_outputs)
        for split in (split for split in HELD_OUT if split in signal.splits):
            ((low, high),) = signal.splits[split]
            is_own = (steps[:, 0] >= low) & (steps[:, 0] < high)
            # Another graph's split may lie in the time that was trained on.
            if is_own.any() and (since is None or store.of_signal(TIMES)[low] > since):
                labels = found.labels[is_own]
                labels[..., : steps.shape[1]] += np.where(steps[is_own] < high, 0, np.nan)[:, None]
                out, y = (
                    torch.from_numpy(e).flatten(0, 1) for e in (found.outputs[is_own], labels)
                )
                sums[split] = head.sums(head.loss(out, y), out, y).numpy()
        return Piece(request and self._table(found, steps, request), sums)

    def _table(self, found: Found, steps: np.ndarray, request: Request) -> pa.RecordBatch:
        """By origin, horizon and sensor. Only the last origin's rows reach past the end."""
        from raygraph.models.signals.head import LAST, UNIT

        store, signal = self.fitted.store, signal_of(self.fitted.store)
        times, count = store.of_signal(TIMES), store.num_nodes
        origins, horizons = np.nonzero((steps < len(times)) | (steps[:, :1] == len(times)))
        steps, labels = steps[origins, horizons], found.labels[origins]
        values = found.outputs[origins, :, horizons] * labels[..., UNIT] + labels[..., LAST]
        later = signal.times_after(times[-1], steps - len(times) + 1)
        own = np.where(steps < len(times), times.take(steps, mode="clip"), later)
        columns = {
            "time": time_column(store, own.repeat(count)),
            "id": store.ids(store.nodes).take(np.tile(np.arange(count), len(steps))),
            "horizon": pa.array((horizons + 1).repeat(count), pa.int32()),
            "prediction": pa.array(values.ravel()),
        }
        if request.labels:
            truth = store.of_signal(VALUES)[steps.clip(max=len(times) - 1), :, 0]
            truth[steps >= len(times)], levels = np.nan, np.full(len(steps), -1)
            for name, ((low, high),) in signal.splits.items():
                levels[(steps >= low) & (steps < high)] = SPLITS.index(name)
            splits = pa.array(SPLITS).take(
                pa.array(levels, mask=levels < 0).take(np.arange(len(steps)).repeat(count))
            )
            columns |= {"label": pa.array(truth.ravel(), from_pandas=True), "split": splits}
        return pa.record_batch(columns)
