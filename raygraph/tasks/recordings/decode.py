"""The task of decoding targets from a signal. Their labels are handled as those of nodes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from raygraph.batching.settings import Batching, Neighbors
from raygraph.errors import InputError
from raygraph.inference.whole import Outputs
from raygraph.models.settings import STOCK_MODELS
from raygraph.models.signal_reading import SignalReading, signal_of
from raygraph.models.signature import Signature
from raygraph.recordings.batches import WindowBatches
from raygraph.recordings.grid import Spans
from raygraph.runtime.interface import Features
from raygraph.runtime.settings import Placement
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted
from raygraph.seams.settings import Request
from raygraph.seams.task import Space
from raygraph.settings import Flags
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.predictions import time_column
from raygraph.store.schema import TIME
from raygraph.store.signal import RECORDING, STEP, WINDOW
from raygraph.store.tasks import DECODE
from raygraph.streaming.stream import Split
from raygraph.tasks.labels.task import NodeTask
from raygraph.tasks.recordings.common import (
    REFUSED,
    check_request,
    network_defaults,
    no_scorer,
    reading_of,
    search_space,
    stock_models,
)
from raygraph.tasks.recordings.sources import Stretches
from raygraph.tasks.recordings.splits import NEARLY_A_WINDOW, batches_here, split_of

if TYPE_CHECKING:
    from raygraph.inference.layered import Block

_WINDOWS_OVER_A_STEP = 4
_STEPS_OF_TRAINING = 1000


@dataclass(frozen=True, kw_only=True)
class DecodeTask(NodeTask):
    """Its `batch_size` counts the steps of the windows."""

    asked, title, noun, are_serial = DECODE, "--decode", "row", True
    models: ClassVar = stock_models(STOCK_MODELS["tcn"])
    batchings: ClassVar[Sequence[type[Batching]]] = (Neighbors,)
    refuses = (*REFUSED, "num_neighbors", "edge_weight", "edge_kind", "order")
    first_trials = ()
    scorer = no_scorer

    @classmethod
    def _signature(cls, store: GraphStore, node_features: str, width: int) -> Signature:
        reading, name = SignalReading.to_decode(store), store.nodes.name
        return Signature(
            inputs=[], edge_types=None, node_type=name, num_outputs=width, signal=reading
        )

    @classmethod
    def _with_context(
        cls, signature: Signature, store: GraphStore, flags: Flags, batches: int
    ) -> Signature:
        return signature

    @classmethod
    def search_space(cls, store: GraphStore, flags: Flags) -> Space:
        return search_space(flags, layers=[3, 5, 8])

    def fit_defaults(self, store: GraphStore, workers: int) -> Flags:
        steps = len(self._windows(store, "train").sizes) / workers
        return network_defaults(_STEPS_OF_TRAINING / steps)

    def check_unused(self, store: GraphStore, *, is_resumed: bool) -> None:
        """The rows' attributes only say where they lie in the signal."""

    def splits(
        self,
        store: GraphStore,
        names: Sequence[str],
        workers: Workers,
        features: Features,
        placement: Placement,
    ) -> tuple[dict[str, Split], list[Location]]:
        source = partial(Stretches, store, reading_of(self))
        return {
            name: split_of(workers.runtime, name, source(name), self._windows(store, name))
            for name in names
        }, []

    def table_in(self, batch: Any, hops: int) -> np.ndarray:
        from raygraph.tasks.recordings.batch import table_of_stretches  # Loads torch.

        return table_of_stretches(batch)

    @contextmanager
    def outputs(
        self,
        fitted: Fitted,
        workers: Workers,
        features: Features,
        placement: Placement,
        request: Request,
    ) -> Iterator[Outputs]:
        yield Outputs(workers, partial(self._stitched, fitted))

    def check_request(self, request: Request) -> None:
        check_request(request)
        super().check_request(request)

    def keys_of(self, store: GraphStore, nodes: np.ndarray) -> dict[str, pa.Array]:
        keys = {TIME: time_column(store, store.values_at(store.nodes, TIME, nodes))}
        if store.nodes.attribute(RECORDING) is None:
            return keys
        places = store.values_at(store.nodes, RECORDING, nodes)
        return {RECORDING: store.categories(store.nodes, RECORDING).take(places), **keys}

    def _windows(self, store: GraphStore, split: str) -> WindowBatches:
        """Each of the split's rows is in one of them, and none reads beyond the split's steps."""
        if not (spans := signal_of(store).splits.get(split)):
            raise InputError(f"Each step with a row of {split} has one of another split too.")
        intervals, is_random = {}, split == "train"
        for low, high in spans:
            end = low + WINDOW * (-(-(high - low) // WINDOW) + NEARLY_A_WINDOW * is_random)
            intervals[low, high] = [(low - WINDOW * is_random, end)]
        size, step = max(self.batching.size_for(split) // WINDOW, 1), None if is_random else WINDOW
        return WindowBatches(Spans.of(intervals), WINDOW, step, size, self.settings.seed)

    def _stitched(self, fitted: Fitted, rows: np.ndarray) -> Iterator["Block"]:
        """The mean over the windows of each row, which lie on a fixed grid in its recording."""
        import torch

        from raygraph.inference.layered import Block
        from raygraph.recordings.stitching.pooling import stitch

        store, hop = fitted.store, WINDOW // _WINDOWS_OVER_A_STEP
        recordings, intervals = np.array(signal_of(store).recordings), {}
        steps = np.unique(store.values_at(store.nodes, STEP, rows))
        owners = recordings[:, 0].searchsorted(steps, "right") - 1
        for owner in np.unique(owners):
            low, high = recordings[owner].tolist()
            lasts = np.unique((steps[owners == owner] - low) // hop) * hop + low
            runs = np.split(lasts, np.flatnonzero(np.diff(lasts) > WINDOW) + 1)
            intervals[low, high] = [(run[0] + hop - WINDOW, run[-1] + WINDOW) for run in runs]
        size, found = max(self.batching.eval_batch_size // WINDOW, 1), []
        windows = WindowBatches(Spans.of(intervals), WINDOW, hop, size, 0)
        for batch in batches_here(Stretches(store, reading_of(self)), windows):
            is_wanted = torch.from_numpy(np.isin(batch.n_id.numpy(), rows))
            batch.n_id, batch.places = batch.n_id[is_wanted], batch.places[is_wanted]
            batch.batch_size, own = len(batch.n_id), batch.n_id
            if batch.batch_size:
                found.append((own, fitted.outputs_in(batch, Request()).values.cpu()))
        _, values = stitch(*map(torch.cat, zip(*found, strict=True)))
        yield Block(rows, values, values[:, :0])
