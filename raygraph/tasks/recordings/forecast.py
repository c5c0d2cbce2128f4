"""The task of forecasting each sensor of a signal."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from raygraph import progress
from raygraph.batching.settings import ALL_NODES, Batching, Neighbors
from raygraph.errors import InputError, require_choice
from raygraph.importing.meaning.times import length_of
from raygraph.inference.writing import Rows
from raygraph.metrics import Metrics, as_figure, described_by_split
from raygraph.models.settings import StockSettings
from raygraph.models.signal_reading import SignalReading, signal_of
from raygraph.models.signature import Signature
from raygraph.progress import counted, listed
from raygraph.recordings.batches import WindowBatches
from raygraph.recordings.grid import Spans
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.settings import Placement
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted
from raygraph.seams.settings import Request
from raygraph.seams.task import Prepared, Space, Task
from raygraph.settings import Flags, flags_of
from raygraph.store.graph import GraphStore
from raygraph.store.job import PREDICTIONS
from raygraph.store.run import RunRecord
from raygraph.store.schema import DATES, PLAIN_NODES
from raygraph.store.signal import TIMES, Signal
from raygraph.store.tasks import FORECAST
from raygraph.streaming.contents import Contents
from raygraph.streaming.graph_batches import GraphBatches
from raygraph.streaming.stream import Split
from raygraph.tasks.recordings import common
from raygraph.tasks.recordings.forecasts import Forecasts
from raygraph.tasks.recordings.prepared import PreparedForecast
from raygraph.tasks.recordings.settings import ForecastSettings
from raygraph.tasks.recordings.splits import NEARLY_A_WINDOW

if TYPE_CHECKING:
    from raygraph.models.signals.head import Changes

_USUAL_BATCHES = {"num_neighbors": (-1, -1), "batch_size": 2048}
_FEWEST_ORIGINS_IN_A_BATCH, _MOST_ORIGINS_IN_A_BATCH = 4, 64
_MOST_QUESTIONS = {"train": 1 << 20, "val": 1 << 16}  # in an epoch
_STEPS_OF_TRAINING = 1000
_LONGEST_HORIZON, _HORIZONS_IN_TRAINING = 1000, 3
_HORIZONS_SHOWN = 6


@dataclass(frozen=True, kw_only=True)
class ForecastTask(Task):
    """A question is one sensor at one *origin*, the last step that its forecast may read."""

    asked, title, settings_type = FORECAST, "forecasts, with --signal", ForecastSettings
    models: ClassVar = common.stock_models(StockSettings(layers=2, hidden=64, dropout=0.1))
    batchings: ClassVar = (Neighbors,)
    defining, refuses = ("horizon",), common.REFUSED
    output, unit = PREDICTIONS, "rows"
    scorer = common.no_scorer

    settings: ForecastSettings

    @classmethod
    def check_flags(cls, flags: Flags) -> None:
        super().check_flags(flags)
        require_choice(
            "For a forecast, --metric", flags.get("metric", "rmse"), ["rmse", "mae", "loss"]
        )
        if "horizon" not in flags:
            raise InputError("A --signal needs a --horizon to forecast, or targets to --decode.")

    @classmethod
    def batching_of(cls, flags: Flags) -> Batching:
        return super().batching_of({**_USUAL_BATCHES, **flags})

    @classmethod
    def of(cls, store: GraphStore, flags: Flags, workers: int) -> Self:
        settings = ForecastSettings._among(flags)
        horizon = _steps_in(str(settings.horizon), signal_of(store))
        reading = SignalReading.to_forecast(store, horizon)
        signature = Signature(
            inputs=[], edge_types=None, node_type=PLAIN_NODES, num_outputs=horizon, signal=reading
        )
        return cls(
            signature=signature,
            batching=cls.batching_of(flags),
            fingerprint=store.fingerprint,
            settings=settings,
        )

    @classmethod
    def stored(cls, record: RunRecord) -> Self:
        return cls(**cls._stored_fields(record), settings=ForecastSettings._among(record.fit))

    def entries(self) -> dict[str, Any]:
        entries = super().entries()
        entries["problem"]["task"] = FORECAST
        return entries | {"fit": {"horizon": self.settings.horizon}}

    def flags(self) -> dict[str, Any]:
        return super().flags() | flags_of(self.settings)

    def continued(self, earlier: GraphStore, store: GraphStore) -> Self:
        task, reading, splits = (
            super().continued(earlier, store),
            common.reading_of(self),
            signal_of(store).splits,
        )
        times = store.of_signal(TIMES)
        firsts = [times[spans[0][0]] for name, spans in splits.items() if name != "train"]
        if reading.trained_until is None or min(firsts, default=np.inf) <= reading.trained_until:
            raise InputError(
                "The run of --from may have been trained on steps that are now held out. "
                "Train without it."
            )
        until = SignalReading.to_forecast(store, reading.horizon).trained_until
        return replace(
            task, signature=replace(task.signature, signal=replace(reading, trained_until=until))
        )

    @classmethod
    def search_space(cls, store: GraphStore, flags: Flags) -> Space:
        return common.search_space(flags, layers=[1, 2, 3])

    def fit_defaults(self, store: GraphStore, workers: int) -> Flags:
        parts = -(-store.num_nodes // self._sensors_in_a_batch(store))
        steps = parts * len(self.windows(store, "train").sizes) / workers
        return common.network_defaults(_STEPS_OF_TRAINING / steps)

    def head(self) -> "Changes":
        from raygraph.models.signals.head import Changes

        return Changes(self.signature.num_outputs)

    @contextmanager
    def prepare(
        self,
        store: GraphStore,
        workers: Workers,
        placement: Placement,
        batchings: Sequence[Batching] = (),
        *,
        is_resumed: bool = False,
    ) -> Iterator[Prepared]:
        workers.runtime.require_shared(store.location, "the graph")
        if unused := [attribute.name for attribute in store.edges.attributes]:
            progress.say(f"The network learns each edge's weight, and reads no {listed(unused)}.")
        with closing(choose_runtime("local").serve_features(store)) as features:
            yield PreparedForecast(
                task=self,
                store=store,
                runtime=workers.runtime,
                features=features,
                placement=placement,
            )

    def windows(self, store: GraphStore, split: str) -> WindowBatches:
        """An epoch's origins: those with a label in the split, or evenly spaced ones of them."""
        ((low, high),) = signal_of(store).splits[split]
        first, last = low if split == "train" else max(low - 1, 0), high - 1
        count = min(last - first, max(_MOST_QUESTIONS[split] // store.num_nodes, 16))
        length, size = (last - first) / count, self.origins_in_a_batch(store, split)
        if split == "train":  # Of a longer length, the last window would start too late.
            end = last + length * NEARLY_A_WINDOW
            origins = Spans.of({(low, high): [(first, end)]})
            return WindowBatches(origins, length, None, size, self.settings.seed)
        return WindowBatches(Spans.of({(low, high): [(first, last)]}), length, length, size, 0)

    def origins_in_a_batch(self, store: GraphStore, split: str) -> int:
        count = max(self.batching.size_for(split) // self._sensors_in_a_batch(store), 1)
        return min(count, _MOST_ORIGINS_IN_A_BATCH) if split == "train" else count

    def sensors(self, store: GraphStore) -> Split:
        """All of them in batches, with their neighbours."""
        batching = replace(self.batching, eval_batch_size=self._sensors_in_a_batch(store))
        contents, here = Contents.select(store, [], gcn_norm=False), choose_runtime("local")
        batches = GraphBatches(store, batching, contents, store.location)
        return batches.splits(here, [ALL_NODES], {}, here.serve_features(store))[ALL_NODES]

    def table_in(self, batch: Any, hops: int) -> np.ndarray:
        from raygraph.tasks.recordings.batch import table_of_lags  # Loads torch.

        return table_of_lags(batch, hops)

    def vote_columns(self) -> np.ndarray:
        reading = common.reading_of(self)
        groups = [np.r_[reading.seasonal(group)] for group in range(2 * len(reading.periods))]
        return np.array(groups, np.int64).reshape(len(groups), reading.horizon)

    def check_request(self, request: Request) -> None:
        common.check_request(request)
        if request.probabilities:
            raise InputError("--probabilities needs classes, and this run predicts quantities.")

    def key_of(self, request: Request) -> list[Any]:
        return [request.labels]

    def rows(self, fitted: Fitted, request: Request, placement: Placement) -> Rows:
        workers = Workers.start(placement, "prediction worker")
        return Forecasts(self, replace(fitted, gpu=workers.gpu)).rows(workers, request)

    def described_rows(self, request: Request, count: int) -> str:
        return counted(count, "forecast")

    def described_result(self, metrics: Metrics) -> list[str]:
        return described_by_split(metrics)

    def described_metrics(self, metrics: Metrics) -> list[str]:
        errors = metrics.get("test_rmse_by_horizon", ())
        shown = np.unique(np.linspace(1, len(errors), _HORIZONS_SHOWN).round().astype(int))
        figures = [
            f"{step}: {as_figure('rmse', errors[step - 1])}"
            for step in (shown if len(errors) > 1 else ())
            if errors[step - 1] is not None
        ]
        return [f"Test RMSE by steps ahead, {'; '.join(figures)}."] if figures else []

    def _sensors_in_a_batch(self, store: GraphStore) -> int:
        """Parts of equal size."""
        most = max(self.batching.batch_size // _FEWEST_ORIGINS_IN_A_BATCH, 1)
        return -(-store.num_nodes // -(-store.num_nodes // most))


def _steps_in(horizon: str, signal: Signal) -> int:
    if horizon.isdecimal():
        steps = float(horizon)
    elif signal.tick is None or signal.months:
        raise InputError(f'For these times, --horizon must be a number of steps, not "{horizon}".')
    else:
        steps = length_of("--horizon", horizon, DATES) / signal.tick / signal.step
    if steps < 0.99 or abs(steps - round(steps)) > 0.01 * steps**0.5:
        raise InputError(f"--horizon {horizon} is {steps:.4g} steps, and must be 1, 2, 3 or more.")
    training = sum(high - low for low, high in signal.splits.get("train", ()))
    if steps > (most := min(training // _HORIZONS_IN_TRAINING, _LONGEST_HORIZON)):
        raise InputError(
            f"With {counted(training, 'step')} to train on, --horizon can be {most} steps at most, "
            f"and not {steps:g}."
        )
    return round(steps)
