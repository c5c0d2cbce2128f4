"""What becomes of a model's answers: the rows of the predictions, and each split's metrics."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.plan import Arrays
from raygraph.store.predictions import label_columns, prediction_rows, time_column, write_part
from raygraph.store.schema import SPLITS, TIME, UNLABELLED, is_labelled
from raygraph.training.edge_inputs import EdgeInputs
from raygraph.training.setup import Setup

if TYPE_CHECKING:
    from raygraph.training.model import Model

Sums = dict[str, np.ndarray]  # by split, what its metrics are made of


class Answers(NamedTuple):
    """For some nodes. `found` has `node`, and `best` and `score` or `values`, and the extras."""

    found: Arrays
    sums: Sums

    @staticmethod
    def joined(pieces: Iterable["Answers"]) -> "Answers":
        found, sums = zip(*pieces, strict=True)
        arrays = {name: np.concatenate([each[name] for each in found]) for name in found[0]}
        return Answers(arrays, added(sums))


class Piece(NamedTuple):
    """What the driver gets for a run of nodes."""

    rows: pa.RecordBatch | None
    sums: Sums


@dataclass(frozen=True, kw_only=True)
class Predictor:
    """What is sent to each worker. It loads the model when that is first needed.

    Attributes:
        store: Focused on the predicted type.
        classes: The run's, in the input's type.
        has_metrics: False where the graph's held-out nodes may be ones that the run trained on.
        keeps_rows: False if only the metrics are wanted.
        parts: Where workers write their rows, if they do not return them.
    """

    setup: Setup
    weights: bytes = field(repr=False)
    store: GraphStore
    classes: pa.Array | None
    gpu: bool = False
    probabilities: bool = False
    embeddings: bool = False
    labels: bool = False
    has_metrics: bool = True
    keeps_rows: bool = True
    parts: Location | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "model"}

    @cached_property
    def model(self) -> "Model":
        from raygraph.training.building import trained_model

        model = trained_model(self.setup.model, self.setup.problem, self.weights)
        model.edge_inputs = EdgeInputs(self.setup.problem, self.store)
        return model.to("cuda" if self.gpu else "cpu")

    @cached_property
    def as_the_runs_class(self) -> np.ndarray | None:
        """For each of the graph's classes, its number in the run or -1. None if labels differ.

        It is empty where the labels are numbers that the run predicts as they are.
        """
        target, problem = self.store.nodes.target, self.setup.problem
        names = self.store.classes(self.store.nodes)
        own = None if names is None else names.to_pylist()
        theirs = None if self.classes is None else self.classes.to_pylist()
        if target is None or target.categorical != (problem.task in ("binary", "multiclass")):
            return None
        if target.categorical:
            numbers = {
                key: n for n, name in enumerate(theirs or ()) for key in (_as_text(name), name)
            }
            found = (
                numbers.get(name, numbers.get(_as_text(name), UNLABELLED)) for name in own or ()
            )
            return np.fromiter(found, np.int64)
        is_alike = (target.task or "regression", target.width) == (
            problem.task,
            problem.num_outputs,
        )
        return np.empty(0, np.int64) if is_alike and own == theirs else None

    def warn_of_other_labels(self) -> None:
        numbers = self.as_the_runs_class
        if not self.has_metrics:
            progress.warn(
                "The graph's split was drawn otherwise than the run's, so its test nodes may have "
                "been trained on, and there are no metrics. A split column gives some."
            )
        elif numbers is None and self.store.nodes.target is not None:
            progress.warn(
                "The graph's labels are of another kind than the run's, so there are no metrics."
            )
        elif numbers is not None and (count := int(np.count_nonzero(numbers == UNLABELLED))):
            progress.warn(
                f"The run does not know {count:,} of the graph's classes, so the metrics leave "
                "their nodes out."
            )

    def truth(self, nodes: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """For each split: which of the nodes are labelled members, and their labels."""
        kind, numbers = self.store.nodes, self.as_the_runs_class
        if numbers is None or kind.target is None or not self.has_metrics:
            return
        y = np.asarray(self.store.target(kind))[nodes]
        if kind.target.categorical:
            y = np.append(numbers, UNLABELLED)[y]
        labelled = is_labelled(y, categorical=kind.target.categorical)
        for split in SPLITS:
            places = np.flatnonzero(labelled & self.store.in_split(kind, split, nodes))
            if len(places):
                yield split, places, y[places]

    def rows(self, found: Arrays, ids: pa.Array, times: pa.Array | None = None) -> pa.RecordBatch:
        task = self.setup.problem.task
        rows = prediction_rows(ids, found, task, self.classes, probabilities=self.probabilities)
        rows = rows if times is None else rows.add_column(1, TIME, times)
        for name, column in label_columns(self.store, found["node"]).items() if self.labels else ():
            rows = rows.append_column(name, column)
        return rows

    def piece(self, answers: Answers, number: int) -> Piece:
        if not self.keeps_rows:
            return Piece(None, answers.sums)
        store, nodes = self.store, answers.found["node"]
        times = time_column(store, store.times(store.nodes)[nodes]) if store.has_targets else None
        rows = self.rows(answers.found, store.ids(store.nodes).take(nodes), times)
        if self.parts is None:
            return Piece(rows, answers.sums)
        write_part(self.parts, number, rows)
        return Piece(None, answers.sums)

    def metrics(self, sums: Sums) -> dict[str, float]:
        import torch

        from raygraph.training.tasks import task_for

        task = task_for(self.setup.problem)
        metrics: dict[str, float] = {}
        for split in SPLITS:
            if split in sums:
                metrics |= task.summary(split, torch.tensor(sums[split]))
        return metrics


def _as_text(label: Any) -> tuple[str]:
    """Equal for a class that one table has as text, and another as a number or a boolean."""
    return (str(label).lower() if str(label).lower() in ("true", "false") else str(label),)


def with_columns(predictor: Predictor, **columns: bool) -> Predictor:
    """With those of `probabilities`, `embeddings` and `labels`. It shares a loaded model."""
    predictor.setup.check_columns(predictor.store, columns)
    chosen = object.__new__(Predictor)
    vars(chosen).update(vars(predictor), **columns)
    return chosen


def added(sums: Iterable[Sums]) -> Sums:
    total: Sums = {}
    for each in sums:
        total |= {split: total.get(split, 0) + values for split, values in each.items()}
    return total
