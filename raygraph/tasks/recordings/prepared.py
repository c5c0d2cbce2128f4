"""A forecast with its signal at hand, and its final evaluation."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from raygraph.leaderboard import LAST_VALUE, ONE_PERIOD_AGO
from raygraph.metrics import Metrics
from raygraph.models.signal_reading import signal_of
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted
from raygraph.seams.task import Answered, Objective, Prepared, Task
from raygraph.store.columns import ranges
from raygraph.store.signal import VALUES
from raygraph.tasks.recordings.common import reading_of
from raygraph.tasks.recordings.forecasts import HELD_OUT, Forecasts, Found
from raygraph.tasks.recordings.sources import Origins
from raygraph.tasks.recordings.splits import split_of

if TYPE_CHECKING:
    from raygraph.models.base import Model
    from raygraph.models.heads import Head
    from raygraph.streaming.loader import Loader
    from raygraph.tasks.recordings.forecast import ForecastTask

_MOST_HELD_OUT_ROWS = 1 << 18  # of each split, that the driver holds for each model


@dataclass(frozen=True, kw_only=True)
class PreparedForecast(Prepared):
    task: "ForecastTask"
    _samples: dict[str, dict[str, Found]] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_samples": {}}

    @property
    def has_validation(self) -> bool:
        return "val" in self._held_out_splits

    @property
    def can_do_without_the_graph(self) -> bool:
        return self.store.num_edges > 0 and bool(self._held_out_splits)

    def batches(self) -> dict[str, "Loader"]:
        from raygraph.streaming.loader import Loader

        task, store, runtime = self.task, self.store, self.runtime
        source, sensors = Origins(store, reading_of(task)), task.sensors(store)
        splits = {
            name: split_of(runtime, name, source, task.windows(store, name), sensors)
            for name in ["train", *["val"] * self.has_validation]
        }
        return {name: Loader(splits[name], runtime, None, task.settings.seed) for name in splits}

    def objective(self, model: "Model", *, is_new: bool) -> Objective:
        from raygraph.tasks.labels.objective import LabelObjective

        return LabelObjective(model)

    def fitted_head(self) -> "Head":
        return self.task.head()

    def held_out(self, fitted: Fitted, workers: Workers) -> dict[str, Answered]:
        if not fitted.members:
            samples = self._sample(fitted, workers).items()
            return {split: _answered(own.outputs, own.labels) for split, own in samples}
        found = [self.held_out(member, workers) for member in fitted.members.values()]
        return {
            split: Answered(fitted.combined([each[split].outputs for each in found]), labels)
            for split, (_, labels) in found[0].items()
        }

    def evaluate(
        self, fitted: Fitted, workers: Workers, contenders: Mapping[str, Fitted]
    ) -> tuple[Task, Metrics]:
        from raygraph.tasks.labels.leaderboard import leaderboard

        forecasts = Forecasts(self.task, fitted)
        metrics = forecasts.metrics(forecasts.sums(workers))
        if contenders and self._held_out_splits:
            samples = self._sample(next(iter(contenders.values())), workers).items()
            rows = {LAST_VALUE: {s: _answered(0 * own.outputs, own.labels) for s, own in samples}}
            if reading_of(self.task).periods:
                rows[ONE_PERIOD_AGO] = {
                    s: _answered(own.periodic, own.labels) for s, own in samples
                }
            rows |= {name: self.held_out(each, workers) for name, each in contenders.items()}
            metric = self.task.settings.metric
            metrics |= leaderboard(fitted.head, rows, metrics, metric, are_serial=True)
        return self.task, metrics

    @cached_property
    def _held_out_splits(self) -> list[str]:
        """Those that have a value to forecast."""
        splits, values = signal_of(self.store).splits, self.store.of_signal(VALUES)
        return [
            name
            for name in HELD_OUT
            for low, high in splits.get(name, ())
            if any(np.isfinite(values[a:b, :, 0]).any() for a, b in ranges(max(low, 1), high, 64))
        ]

    def _sample(self, fitted: Fitted, workers: Workers) -> dict[str, Found]:
        key = type(fitted).__name__ + hashlib.sha256(fitted.data).hexdigest()
        if key not in self._samples:
            forecasts = Forecasts(self.task, fitted)
            self._samples[key] = {
                split: forecasts.sample(workers, split, _MOST_HELD_OUT_ROWS)
                for split in self._held_out_splits
            }
        return self._samples[key]


def _answered(outputs: np.ndarray, labels: np.ndarray) -> Answered:
    import torch

    return Answered(*(torch.from_numpy(each).flatten(0, 1) for each in (outputs, labels)))
