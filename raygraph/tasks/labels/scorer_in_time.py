"""Scoring nodes at times of the caller's choosing, as if they were among the graph's targets."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from raygraph.batching import layout
from raygraph.batching.executor import Threads
from raygraph.batching.in_time import Timeline
from raygraph.batching.new_in_time import GrownTimeline
from raygraph.batching.settings import batching_in_time
from raygraph.errors import InputError
from raygraph.importing.additions import Additions
from raygraph.importing.meaning.times import check_one_clock
from raygraph.importing.new_rows import NewRows
from raygraph.importing.readers.table import Table
from raygraph.importing.row_times import own_time
from raygraph.inference.history import history_at
from raygraph.inference.structure import on_a_log_scale
from raygraph.inference.view import GraphView
from raygraph.inference.writing import Piece
from raygraph.kernels.csr import offsets_of
from raygraph.models.history import asked_type
from raygraph.seams.settings import Request
from raygraph.seams.task import Scored, table_of_ids
from raygraph.store.columns import ranges
from raygraph.store.plan import Arrays
from raygraph.store.predictions import time_column
from raygraph.store.schema import TIME
from raygraph.store.tasks import TARGETS
from raygraph.store.workspace import temporary_workspace
from raygraph.streaming.contents import Contents
from raygraph.streaming.joining import with_far_rows, with_near_rows
from raygraph.tasks.labels.causes import Causes, Subjects, causes_of_targets
from raygraph.tasks.labels.predictor import Predictor
from raygraph.tasks.labels.scorer import NodeScorer

if TYPE_CHECKING:
    from raygraph.inference.layered import Block


@dataclass(frozen=True)
class TargetScorer(NodeScorer):
    """It also keeps the graph's edges in order of time."""

    def table(self, given: Scored, request: Request) -> pa.Table:
        if given.time is None and not self._has_own_times:
            raise InputError("With this run, score needs a time.")
        if given.graphs is not None:
            raise InputError("This run predicts targets, so score takes no graphs.")
        additions, ids = self._tables.additions(given.nodes, given.edges), given.ids
        if ids is None and self._has_own_times:
            ids = additions.new_ids.get(asked_type(self.fitted.store).name)
        return pa.table(self._at(given.time, table_of_ids(ids), request, additions))

    def subjects(self, ids: Any, time: Any) -> Subjects:
        """Without a time, each is asked about at its own, or at the latest target's."""
        store = self.fitted.store
        (nodes, ids), stored = self._tables.asked_for(ids, Additions()), store.times(store.nodes)
        if time is not None:
            return Subjects(nodes, ids, self._times(time, len(nodes)))
        return Subjects(
            nodes, ids, stored[nodes] if self._has_own_times else stored.max().repeat(len(nodes))
        )

    def subjects_among(self, targets: np.ndarray) -> Subjects:
        store = self.fitted.store
        nodes = store.incoming(store.edges_into(store.nodes)[0]).indices[targets].astype(np.int64)
        return Subjects(
            nodes, store.ids(store.nodes).take(targets), store.times(store.nodes)[targets]
        )

    def blocks(self, subjects: Subjects, additions: Additions) -> Iterator["Block"]:
        assert subjects.times is not None
        return self._blocks(subjects.nodes, subjects.times, Request(), additions)

    def causes(self, subjects: Subjects) -> Causes:
        return causes_of_targets(self.fitted.store, subjects)

    def _requested(self, request: Request) -> Piece:
        if not self._has_own_times:
            raise InputError("This run predicts targets, not --nodes. Import others with --like.")
        return Piece(self._at(None, request.nodes, request, Additions()), {})

    def _at(self, time: Any, table: Any, request: Request, additions: Additions) -> pa.RecordBatch:
        """With `time` None, each id in the table is asked about at its own."""
        store, predictor = self.fitted.store, Predictor(self.task, self.fitted, request)
        nodes, ids = self._tables.asked_for(table, additions)
        if time is not None:
            times = self._times(time, len(nodes))
        elif (new := additions.times.get(asked_type(store).name)) is None:
            times = store.times(store.nodes)[nodes]
        else:
            stored, count = store.times(store.nodes), store.nodes.count
            times = np.where(
                nodes < count, stored.take(nodes, mode="clip"), new[(nodes - count).clip(0)]
            )
        # With nothing asked, one node gives the columns their shapes.
        asked, when = (nodes, times) if len(nodes) else (np.zeros(1, np.int64), np.zeros(1))
        blocks = self._blocks(asked, when, request, additions)
        found, _ = predictor.answers(blocks, with_metrics=False, id_of=ids.__getitem__)
        found = {name: rows[: len(nodes)] for name, rows in found.items()}
        found["node"] = nodes  # Those of a table's own rows are their targets', which have labels.
        return predictor.rows(found, {"id": ids, TIME: time_column(store, times)})

    def _blocks(
        self, nodes: np.ndarray, times: np.ndarray, request: Request, additions: Additions
    ) -> Iterator["Block"]:
        """A block's `nodes` are places among those that were asked for."""
        import torch

        store, batching = self.fitted.store, batching_in_time(self.task.batching)
        timeline, graph = self._grown(additions), GraphView(store, self._features, additions)
        for low, high in ranges(0, len(nodes), batching.eval_batch_size):
            own = nodes[low:high], times[low:high]
            united = timeline.of_nodes(*own, batching.num_neighbors, np.zeros(high - low, np.int64))
            batch = self._batch(united, *timeline.within_types(united["n_id"]), additions)
            if (history := self.task.signature.history) is not None:
                rows = on_a_log_scale(history_at(graph, history, *own))
                batch[TARGETS].context = torch.from_numpy(rows)
            yield self.fitted.outputs_in(batch, request)._replace(nodes=np.arange(low, high))

    def _batch(
        self, united: Arrays, kinds: np.ndarray, nodes: np.ndarray, additions: Additions
    ) -> Any:
        """A stored node stands in for each new one, and then gets its features."""
        import torch

        from raygraph.streaming.batch import to_batch  # Loads PyG.

        store = self.fitted.store
        counts = np.array([kind.count for kind in store.node_types])
        stand_ins = offsets_of(counts)[kinds] + np.minimum(nodes, counts[kinds] - 1)
        contents = Contents.select(store, self.task.signature.attributes, gcn_norm=False)
        sources = store, self._features, contents
        (arrays,) = with_far_rows(*sources, [layout.of_plan(store, united | {"n_id": stand_ins})])
        batch = to_batch(contents, with_near_rows(*sources, arrays))
        for name, (given, rows) in additions.features.items():
            own = nodes[kinds == store.node_types.index(store.node_type(name))]
            order, is_given = given.argsort(), np.isin(own, given)
            places = order[given[order].searchsorted(own[is_given])]
            batch[name].x[torch.from_numpy(is_given)] = torch.from_numpy(rows[places])
        return batch

    def _grown(self, additions: Additions) -> GrownTimeline:
        store, signature, edges = self.fitted.store, self.task.signature, {}
        for given in signature.inputs:
            if given.kind == "embedding" and len(additions.new_ids.get(given.name, ())):
                raise InputError(
                    f"The run has an embedding for each of its {given.name}, and takes no new one."
                )
        for own in (own for own in store.edge_types if own.key in additions.edges):
            if not own.count or any(map(own.attribute, signature.edge_columns)):
                raise InputError(
                    f"This run cannot take new edges {own.key}. Import them with --like."
                )
            times = (
                additions.edge_columns[own.key][TIME].to_numpy() if store.is_timed(own) else None
            )
            edges[own.key] = additions.edges[own.key], times
        nodes = {
            name: (len(ids), additions.times.get(name)) for name, ids in additions.new_ids.items()
        }
        return GrownTimeline(self._timeline, store, nodes, edges, additions.removed)

    @property
    def _has_own_times(self) -> bool:
        """Whether the targets are a node table's rows, one for one."""
        return "of_rows" in self.fitted.store.roles(self.fitted.store.nodes)

    @cached_property
    def _timeline(self) -> Timeline:
        store = self.fitted.store
        return Timeline(Threads(store.topology(), pa.cpu_count()), store)

    @cached_property
    def _tables(self) -> NewRows:
        store, history = self.fitted.store, self.task.signature.history
        summed = [name for way in history.ways for name in way.edge_numbers] if history else []
        return NewRows(store.focused(asked_type(store).name), [TIME], summed)

    def _times(self, time: Any, count: int) -> np.ndarray:
        is_one = isinstance(time, str) or not hasattr(time, "__len__")
        if not is_one and len(time) != count:
            raise InputError(
                f"There are {count:,} ids and {len(time):,} times. Give one, or as many."
            )
        if not count:
            return np.empty(0, self._timeline.dtype)
        date_format = self.fitted.store.roles(self.fitted.store.nodes).get("date_format")
        with temporary_workspace() as workspace:
            table = Table.open(workspace, {TIME: [time] if is_one else time}, "the times")
            column = own_time(table, TIME, date_format)
            values = column.values(table.num_rows)
        if column.attribute.task != (unit := self.fitted.store.time_unit):
            raise InputError(
                f"The graph's times are {unit}, and these are {column.attribute.task}."
            )
        own = self.fitted.store.times(self.fitted.store.nodes)
        spans = {"the targets": own, "the question": values}
        check_one_clock({name: (str(unit), each.min(), each.max()) for name, each in spans.items()})
        if self._timeline.dtype is np.int64 and values.dtype.kind == "f":
            values = np.floor(values).astype(np.int64)
        return values.repeat(count) if is_one else values
