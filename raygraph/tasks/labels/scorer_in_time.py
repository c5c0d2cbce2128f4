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
from raygraph.batching.settings import batching_in_time
from raygraph.errors import InputError
from raygraph.importing.additions import Additions, StoredTables
from raygraph.importing.meaning.times import check_one_clock
from raygraph.importing.readers.table import Table
from raygraph.importing.row_times import own_time
from raygraph.inference.writing import Piece
from raygraph.seams.settings import Request
from raygraph.seams.task import Scored
from raygraph.store.columns import ranges
from raygraph.store.predictions import time_column
from raygraph.store.schema import TIME
from raygraph.store.tasks import TARGETS
from raygraph.store.workspace import temporary_workspace
from raygraph.streaming.contents import Contents
from raygraph.streaming.joining import with_far_rows, with_near_rows
from raygraph.tasks.labels.predictor import Predictor
from raygraph.tasks.labels.scorer import NodeScorer, table_of_ids

if TYPE_CHECKING:
    from raygraph.inference.layered import Block


@dataclass(frozen=True)
class TargetScorer(NodeScorer):
    """It also keeps the graph's edges in order of time."""

    def table(self, given: Scored, request: Request) -> pa.Table:
        asked, time = table_of_ids(given.ids), given.time
        if time is None and not self._has_own_times:
            raise InputError("With this run, score needs a time.")
        if any(rows is not None for rows in (given.nodes, given.edges, given.graphs)):
            raise InputError("With a time, score takes no new rows. Import them with --like.")
        return pa.table(self._at(time, asked, request))

    def _requested(self, request: Request) -> Piece:
        if not self._has_own_times:
            raise InputError("This run predicts targets, not --nodes. Import others with --like.")
        return Piece(self._at(None, request.nodes, request), {})

    def _at(self, time: Any, table: Any, request: Request) -> pa.RecordBatch:
        """With `time` None, each id in the table is asked about at its own."""
        store, predictor = self.fitted.store, Predictor(self.task, self.fitted, request)
        nodes, ids = self._tables.asked_for(table, Additions())
        times = store.times(store.nodes)[nodes] if time is None else self._times(time, len(nodes))
        # With nothing asked, one node gives the columns their shapes.
        asked, when = (nodes, times) if len(nodes) else (np.zeros(1, np.int64), np.zeros(1))
        blocks = self._blocks(asked, when, request)
        found, _ = predictor.answers(blocks, with_metrics=False, id_of=ids.__getitem__)
        found = {name: rows[: len(nodes)] for name, rows in found.items()}
        found["node"] = nodes  # Those of a table's own rows are their targets', which have labels.
        return predictor.rows(found, {"id": ids, TIME: time_column(store, times)})

    def _blocks(self, nodes: np.ndarray, times: np.ndarray, request: Request) -> Iterator["Block"]:
        """A block's `nodes` are places among those that were asked for."""
        from raygraph.streaming.batch import to_batch  # Loads PyG.

        store, batching = self.fitted.store, batching_in_time(self.task.batching)
        contents = Contents.select(store, self.task.signature.attributes, gcn_norm=False)
        for low, high in ranges(0, len(nodes), batching.eval_batch_size):
            own = nodes[low:high], times[low:high], batching.num_neighbors
            united = self._timeline.of_nodes(*own, np.zeros(high - low, np.int64))
            sources = store, self._features, contents
            (arrays,) = with_far_rows(*sources, [layout.of_plan(store, united)])
            arrays = with_near_rows(*sources, arrays)
            block = self.fitted.outputs_in(to_batch(contents, arrays), request)
            yield block._replace(nodes=np.arange(low, high))

    @property
    def _has_own_times(self) -> bool:
        """Whether the targets are a node table's rows, one for one."""
        return "of_rows" in self.fitted.store.roles(self.fitted.store.nodes)

    @cached_property
    def _timeline(self) -> Timeline:
        store = self.fitted.store
        return Timeline(Threads(store.topology(), pa.cpu_count()), store)

    @cached_property
    def _tables(self) -> StoredTables:
        (asked,) = (edges for edges in self.fitted.store.edge_types if edges.dst == TARGETS)
        return StoredTables(self.fitted.store.focused(asked.src))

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
