"""Scoring new graphs and new edges, in the calling process."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph.errors import InputError, unknown_id
from raygraph.importing.additions import Additions
from raygraph.importing.ids import read_ids
from raygraph.importing.new_questions import NewEdges, NewGraphs
from raygraph.importing.readers.table import Table
from raygraph.inference.view import GraphView
from raygraph.seams.settings import Request
from raygraph.seams.task import Scored
from raygraph.store.workspace import temporary_workspace
from raygraph.tasks.labels.causes import Causes, Subjects, causes_of_edges, causes_of_graphs
from raygraph.tasks.labels.predictor import Predictor
from raygraph.tasks.labels.scorer import NodeScorer


@dataclass(frozen=True)
class GraphScorer(NodeScorer):
    def causes(self, subjects: Subjects) -> Causes:
        return causes_of_graphs(self.fitted.store, subjects)

    def _additions(self, given: Scored) -> Additions:
        return self._tables.with_graphs(given.nodes, given.edges, given.graphs)

    @cached_property
    def _tables(self) -> NewGraphs:
        signature = self.task.signature
        return NewGraphs(self.fitted.store, signature.edge_columns, signature.summed_columns)


@dataclass(frozen=True)
class EdgeScorer(NodeScorer):
    def table(self, given: Scored, request: Request) -> pa.Table:
        if given.edges is None or any(e is not None for e in (given.ids, given.graphs, given.time)):
            raise InputError(
                "This run predicts edges. Give them as score(edges=TABLE), with their own columns "
                "and any time."
            )
        additions, keys = self._tables.with_edges(given.nodes, given.edges)
        store, predictor = self.fitted.store, Predictor(self.task, self.fitted, request)
        edges = store.nodes.count + np.arange(len(keys["src"]))
        blocks = self.fitted.outputs_near(GraphView(store, self._features, additions), edges)
        found, _ = predictor.answers(
            blocks, with_metrics=False, id_of=lambda edge: f"of row {edge - edges[0] + 1}"
        )
        return pa.table(predictor.rows(found, keys))

    def subjects(self, ids: Any, time: Any) -> Subjects:
        """An edge's id is the number of its row, from 0."""
        with temporary_workspace() as workspace:
            table = Table.open(workspace, ids, "the ids", ["id"])
            ids = read_ids(table, table.require("id", "that name, for the edges' rows"))
        count = self.fitted.store.nodes.count
        is_whole = pa.types.is_integer(ids.type) and not ids.null_count
        if time is not None or not is_whole or unknown_id(ids.to_numpy(), count) is not None:
            raise InputError(f"This run explains edges, by their rows from 0 to {count - 1:,}.")
        return Subjects(ids.to_numpy().astype(np.int64), ids)

    def causes(self, subjects: Subjects) -> Causes:
        return causes_of_edges(self.fitted.store, subjects)

    @cached_property
    def _tables(self) -> NewEdges:
        return NewEdges(self.fitted.store)
