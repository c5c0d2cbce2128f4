"""Scoring chosen nodes of one graph, again and again, in the calling process."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from raygraph.bounded import TooMuchWorkError, work_limited
from raygraph.errors import InputError
from raygraph.importing.additions import Additions, StoredTables
from raygraph.inference.view import GraphView
from raygraph.inference.writing import Piece, Rows, Work
from raygraph.runtime.interface import Features
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted
from raygraph.seams.settings import Request
from raygraph.seams.task import Scored, table_of_ids
from raygraph.tasks.labels.causes import Causes, Subjects, causes_of_nodes
from raygraph.tasks.labels.explaining import explained
from raygraph.tasks.labels.predictor import Predictor

if TYPE_CHECKING:
    from raygraph.inference.layered import Block
    from raygraph.tasks.labels.task import NodeTask

_NEIGHBOURS_TO_WARM = 250_000


@dataclass(frozen=True)
class NodeScorer:
    """Keeps the model and the index of the ids. A call changes neither, so threads can share it."""

    task: "NodeTask"
    fitted: Fitted

    def table(self, given: Scored, request: Request) -> pa.Table:
        asked = table_of_ids(given.ids)
        if given.time is not None:
            raise InputError("With this run, score takes no time, as its graph has no targets.")
        additions = self._additions(given)
        return pa.table(self._near(request, asked, additions, with_metrics=False).rows)

    def warm(self) -> None:
        with suppress(TooMuchWorkError), work_limited(_NEIGHBOURS_TO_WARM):
            list(self.blocks(self.subjects_among(np.zeros(1, np.int64)), Additions()))

    def explained(self, ids: Any, time: Any) -> pa.Table:
        return explained(self, self.subjects(ids, time))

    def subjects(self, ids: Any, time: Any) -> Subjects:
        """`ids` is a table."""
        if time is not None:
            raise InputError("With this run, explain takes no time, as its graph has no targets.")
        return Subjects(*self._tables.asked_for(ids, Additions()))

    def subjects_among(self, nodes: np.ndarray) -> Subjects:
        return Subjects(nodes, self.fitted.store.ids(self.fitted.store.nodes).take(nodes))

    def blocks(self, subjects: Subjects, additions: Additions) -> Iterator["Block"]:
        """For ascending ones."""
        graph = GraphView(self.fitted.store, self._features, additions)
        return self.fitted.outputs_near(graph, subjects.nodes)

    def causes(self, subjects: Subjects) -> Causes:
        return causes_of_nodes(self.fitted.store, subjects)

    def rows(self, request: Request) -> Rows:
        """For the ids in the table `request.nodes`, with the metrics among them."""
        work = Work(Workers.here(), lambda piece: piece, [self._requested(request)])
        metrics = Predictor(self.task, self.fitted, request).metrics
        return Rows(work.workers.runtime, lambda: nullcontext(work), metrics)

    def _additions(self, given: Scored) -> Additions:
        if given.graphs is not None:
            raise InputError("This run predicts nodes, so score takes no graphs.")
        return self._tables.additions(given.nodes, given.edges)

    def _requested(self, request: Request) -> Piece:
        return self._near(request, request.nodes, Additions(), with_metrics=True)

    def _near(
        self, request: Request, table: Any, additions: Additions, *, with_metrics: bool
    ) -> Piece:
        """In the table's order. A node may be asked for twice."""
        predictor = Predictor(self.task, self.fitted, request)
        asked, ids = self._tables.asked_for(table, additions)
        # With nothing asked, one node gives the columns their shapes.
        nodes = np.unique(asked) if len(asked) else np.zeros(1, np.int64)
        graph = GraphView(self.fitted.store, self._features, additions)
        found, sums = predictor.answers(
            self.fitted.outputs_near(graph, nodes),
            with_metrics=with_metrics and len(asked) > 0,
            id_of=lambda node: ids[int(np.argmax(asked == node))] if len(asked) else "",
        )
        in_order = {name: rows[nodes.searchsorted(asked)] for name, rows in found.items()}
        return Piece(predictor.rows(in_order, {"id": ids}), sums)

    @cached_property
    def _tables(self) -> StoredTables:
        signature = self.task.signature
        return StoredTables(self.fitted.store, signature.edge_columns, signature.summed_columns)

    @property
    def _features(self) -> Features:
        return Workers.here().runtime.serve_features(self.fitted.store)
