"""What becomes of a model's outputs: the rows of the predictions, and each split's metrics."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.inference.whole import Outputs, Span, spans_of
from raygraph.inference.writing import Piece, Rows, Sums, Work, added, total_of
from raygraph.metrics import Metrics
from raygraph.runtime.interface import Features
from raygraph.runtime.settings import Placement
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted
from raygraph.seams.settings import Request
from raygraph.store.graph import GraphStore
from raygraph.store.plan import Arrays
from raygraph.store.predictions import label_columns, prediction_rows
from raygraph.store.schema import SPLITS, UNLABELLED, is_labelled

if TYPE_CHECKING:
    from raygraph.inference.layered import Block
    from raygraph.tasks.labels.task import NodeTask


@dataclass(frozen=True)
class Predictor:
    """It is sent to each worker."""

    task: "NodeTask"
    fitted: Fitted
    request: Request

    @property
    def store(self) -> GraphStore:
        return self.fitted.store

    def check_labels(self) -> None:
        """Refuses a column of labels that the graph lacks, and says why any metrics are missing."""
        has_labels, numbers = self.store.nodes.target is not None, self._as_the_runs_class
        if self.request.labels and not has_labels:
            raise InputError(f"--with-labels needs labels, and {self.store.location} has none.")
        if not self._has_metrics:
            progress.warn(
                "The graph's split was drawn otherwise than the run's, so its test nodes may have "
                "been trained on, and there are no metrics. A split column gives some."
            )
        elif numbers is None and has_labels:
            progress.warn(
                "The graph's labels are of another kind than the run's, so there are no metrics."
            )
        elif numbers is not None and (count := int(np.count_nonzero(numbers == UNLABELLED))):
            progress.warn(
                f"The run does not know {count:,} of the graph's classes, so the metrics leave "
                "their nodes out."
            )

    def of_all_nodes(self, workers: Workers, placement: Placement) -> Rows:
        predictor = replace(self, fitted=replace(self.fitted, gpu=workers.gpu))
        return Rows(workers.runtime, partial(predictor._work, workers, placement), self.metrics)

    def sums(
        self, workers: Workers, placement: Placement, features: Features, nodes: np.ndarray
    ) -> Sums:
        """Over some ascending nodes. The last layer is computed for those alone."""

        @contextmanager
        def work() -> Iterator[Work]:
            with self.outputs(workers, placement, features) as outputs:
                pieces = [nodes[low:high] for low, high in spans_of(len(nodes))]
                yield Work(outputs.workers, partial(self._sums_of, outputs.blocks), pieces)

        return total_of(work)

    def metrics(self, sums: Sums) -> Metrics:
        import torch

        head, splits = self.task.head(), [split for split in SPLITS if split in sums]
        summaries = (head.summary(split, torch.tensor(sums[split])) for split in splits)
        return {name: value for summary in summaries for name, value in summary.items()}

    def answers(
        self,
        blocks: Iterable["Block"],
        *,
        with_metrics: bool = True,
        id_of: Callable[[int], object] | None = None,
    ) -> tuple[Arrays, Sums]:
        """`id_of` names a node in a message, if it may be one that the store lacks."""
        from raygraph.tasks.labels.answers import answers_of  # Loads torch.

        found, sums = [], []
        for block in blocks:
            truth = self._truth(block.nodes) if with_metrics else ()
            arrays, own = answers_of(self.fitted.head, self.request, block, truth, id_of)
            found.append(arrays)
            sums.append(own)
        joined = {name: np.concatenate([arrays[name] for arrays in found]) for name in found[0]}
        return joined, added(sums)

    def rows(self, found: Arrays, keys: Mapping[str, pa.Array]) -> pa.RecordBatch:
        kind, wanted = self.task.labels.kind, self.request
        rows = prediction_rows(keys, found, kind, self._classes, probabilities=wanted.probabilities)
        if wanted.labels:
            for name, column in label_columns(self.store, found["node"]).items():
                rows = rows.append_column(name, column)
        return rows

    @contextmanager
    def outputs(
        self, workers: Workers, placement: Placement, served: Features | None = None
    ) -> Iterator[Outputs]:
        with (
            workers.predicting(self.store, served) as (workers, features),
            self.task.outputs(self.fitted, workers, features, placement, self.request) as outputs,
        ):
            yield outputs

    @contextmanager
    def _work(self, workers: Workers, placement: Placement) -> Iterator[Work]:
        with self.outputs(workers, placement) as outputs:
            make = partial(self._piece, outputs.blocks)
            yield Work(outputs.workers, make, spans_of(self.store.nodes.count))

    def _sums_of(
        self, blocks: Callable[[np.ndarray], Iterator["Block"]], nodes: np.ndarray
    ) -> Piece:
        return Piece(None, self.answers(blocks(nodes))[1])

    def _piece(self, blocks: Callable[[np.ndarray], Iterator["Block"]], span: Span) -> Piece:
        (found, sums), store = self.answers(blocks(np.arange(*span))), self.store
        return Piece(self.rows(found, self.task.keys_of(store, found["node"])), sums)

    @property
    def _is_own_graph(self) -> bool:
        return self.store.fingerprint == self.task.fingerprint

    @property
    def _has_metrics(self) -> bool:
        """False where the graph's held-out nodes may be ones that the run was trained on."""
        drawn = self.store.drawn_split(self.store.nodes)
        return self._is_own_graph or drawn in (None, self.task.drawn_split)

    @cached_property
    def _classes(self) -> pa.Array | None:
        """The run's. Its own graph has them in the input's type, which JSON may have lost."""
        if self._is_own_graph:
            return self.store.classes(self.store.nodes)
        return None if self.task.labels.classes is None else pa.array(self.task.labels.classes)

    @cached_property
    def _as_the_runs_class(self) -> np.ndarray | None:
        """For each of the graph's classes, its number in the run or -1. None if labels differ.

        It is empty where the labels are numbers that the run predicts as they are.
        """
        target, labels = self.store.nodes.target, self.task.labels
        of_graph, of_run = (
            None if names is None else names.to_pylist()
            for names in (self.store.classes(self.store.nodes), self._classes)
        )
        if target is None or target.categorical != (labels.kind in ("binary", "multiclass")):
            return None
        if target.categorical:
            numbers = {
                key: n for n, name in enumerate(of_run or ()) for key in (_as_text(name), name)
            }
            found = (
                numbers.get(name, numbers.get(_as_text(name), UNLABELLED))
                for name in of_graph or ()
            )
            return np.fromiter(found, np.int64)
        is_alike = (target.task or "regression", target.width) == (labels.kind, labels.width)
        return np.empty(0, np.int64) if is_alike and of_graph == of_run else None

    def _truth(self, nodes: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """For each split: the places of its labelled members among the nodes, and their labels."""
        kind, numbers = self.store.nodes, self._as_the_runs_class
        if numbers is None or kind.target is None or not self._has_metrics:
            return
        y = np.asarray(self.store.target(kind))[nodes]
        if kind.target.categorical:
            y = np.append(numbers, UNLABELLED)[y]
        labelled = is_labelled(y, categorical=kind.target.categorical)
        for split in SPLITS:
            places = np.flatnonzero(labelled & self.store.in_split(kind, split, nodes))
            if len(places):
                yield split, places, y[places]


def _as_text(label: Any) -> tuple[str]:
    """Equal for a class that one table has as text, and another as a number or a boolean."""
    return (str(label).lower() if str(label).lower() in ("true", "false") else str(label),)
