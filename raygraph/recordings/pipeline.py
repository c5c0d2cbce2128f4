"""The facade for long recordings."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from raygraph.batching.ordering import Fixed, Shuffled
from raygraph.batching.settings import ALL_NODES
from raygraph.errors import InputError, require_integer
from raygraph.recordings.batches import WindowBatches
from raygraph.recordings.grid import Spans, check_lengths
from raygraph.recordings.series import Series
from raygraph.recordings.supplier import FromDataset, FromSeries, WindowSupplier
from raygraph.runtime.interface import Runtime
from raygraph.store.plan import Arrays
from raygraph.streaming.joining import JoinFeatures
from raygraph.streaming.splits import Splits
from raygraph.streaming.stream import Split

if TYPE_CHECKING:
    from ray.train import ScalingConfig

_FIELDS = "windows", "stitching", "batch_size", "loss_weight", "step_seed", "x", "y", "edge_index"


class WindowPipeline(Splits):
    """Streams windows of long recordings to every worker, as a `Pipeline` streams subgraphs.

    The split "train" gets new random windows in each epoch. Every other split gets overlapping
    windows for a `Stitcher`, and ranks share them even if they are all of one interval.

    Args:
        source: A Parquet file or folder for each name, with a column `time`, and `recording` if
            there are several. Or a dataset: `source[window]` is a sample.
        intervals: For each split, each recording's `(start, end)` pairs, or anything that has
            `.start` and `.end` arrays.
        window_length: In the unit of the times; seconds for timestamps.
        step: Between the starts of stitching windows; `window_length` by default.
        batch_size: The most windows in a batch.
        collate_fn: Joins a dataset's samples into `batch.data`; torch's by default.
        graph: Each batch is then cut to one batch of this pipeline's plan for all nodes. A dataset
            is asked for `source[window, n_id]`. `close` leaves that pipeline open.
        seed, cache_bytes: As for a `Pipeline`.
    """

    def __init__(
        self,
        source: Any,
        intervals: Mapping[str, Mapping[Any, Any]],
        *,
        window_length: float,
        step: float | None = None,
        batch_size: int = 32,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        graph: Any = None,
        seed: int = 0,
        cache_bytes: int | None = None,
    ) -> None:
        super().__init__(seed, cache_bytes)
        step = check_lengths(window_length, step, overlapping=True)
        size = require_integer("batch_size", batch_size, minimum=1)
        is_graph_pipeline = isinstance(graph, Splits) and not isinstance(graph, WindowPipeline)
        if graph is not None and (not is_graph_pipeline or graph._store.typed):
            raise InputError("graph must be a raygraph.Pipeline of a homogeneous graph.")
        self._graph = graph
        self._batches = {}
        for split, given in intervals.items():
            if not isinstance(given, Mapping):
                raise InputError(f'The intervals of "{split}" must be a dict by recording.')
            spans = Spans.of(given).long_enough(window_length, drop_short=True)
            if not len(spans):
                raise InputError(
                    f'No interval of "{split}" is as long as a window, {window_length}.'
                )
            own_step = None if split == "train" else float(step)
            self._batches[split] = WindowBatches(
                spans, float(window_length), own_step, size, self._seed
            )
        self._source: FromSeries | FromDataset | None = self._open(source, collate_fn)

    def prepare(
        self, *, scaling_config: "ScalingConfig | None" = None, runtime: str | Runtime = "ray"
    ) -> Self:
        """On the driver, as `Pipeline.prepare`. It prepares the graph's pipeline too."""
        runtime = self._choose(runtime)
        if self._splits or self._source is None:
            return self
        self._start(runtime, scaling_config)
        for series in self._source.series.values() if isinstance(self._source, FromSeries) else ():
            runtime.require_shared(series.location.parent, "a series")
        graph = None
        if self._graph is not None:
            graph = self._graph.prepare([ALL_NODES], runtime=runtime)._splits[ALL_NODES]
        source = runtime.share(self._source)
        for split, batches in self._batches.items():
            supplier = WindowSupplier(split, batches, source, None, runtime.dumps)
            self._splits[split] = window_split(supplier, graph, self._seed)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_source": None}  # Workers get the shared one.

    def _open(self, source: Any, collate_fn: Any) -> FromSeries | FromDataset:
        if not isinstance(source, Mapping):
            if isinstance(source, str | os.PathLike) or not hasattr(source, "__getitem__"):
                raise InputError('source must be a dataset, or paths by name, as in {"eeg": path}.')
            return FromDataset(source, collate_fn)
        if collate_fn is not None:
            raise InputError(
                "collate_fn is for a dataset. Parquet series come padded, with a mask."
            )
        for name in source.keys() & set(_FIELDS):
            raise InputError(f'A series cannot be called "{name}", as a field of a batch is.')
        series = {name: Series(path) for name, path in source.items()}
        used = {str(each) for own in self._batches.values() for each in own.intervals.recordings}
        for name, each in series.items():
            if each.recordings is None and len(used) > 1:
                raise InputError(f'There are several recordings, but "{name}" has no "recording".')
        known = [each.recordings for each in series.values()]
        for name in used.difference(*filter(None, known)) if all(known) else ():
            raise InputError(f'No series has the recording "{name}".')
        return FromSeries(series, self._graph and self._graph.graph.node_ids.cast(pa.string()))


def window_split(supplier: WindowSupplier, graph: Split | None, seed: int) -> Split:
    if graph is None:
        order = Fixed(list(range(len(supplier.num_outputs))))
        return Split(supplier, order, partial(_finisher, supplier))
    assert isinstance(graph.supplier, JoinFeatures)
    joined = replace(supplier, graph=graph.supplier)
    count = len(joined.num_outputs)
    return Split(
        joined,
        Shuffled(count, seed) if joined.varies else Fixed(list(range(count))),
        partial(_finisher, joined),
        graph.algorithm_version,
        graph.replanned and partial(_replanned, supplier, graph.replanned, seed),
    )


def _replanned(
    supplier: WindowSupplier, graph_of: Callable[[int], Split], seed: int, version: int
) -> Split:
    return window_split(supplier, graph_of(version), seed)


def _finisher(supplier: WindowSupplier) -> Callable[[Arrays | None], Any]:
    from raygraph.recordings.finisher import WindowFinisher  # Loads torch.

    return WindowFinisher(supplier)
