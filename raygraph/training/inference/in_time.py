"""Scoring nodes at times of the caller's choosing, as if they were among the graph's targets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph.batching import layout
from raygraph.batching.in_time import Timeline
from raygraph.batching.settings import batching_in_time
from raygraph.errors import InputError
from raygraph.importing.additions import Additions, StoredTables
from raygraph.importing.meaning.times import check_one_clock
from raygraph.importing.readers.table import Table
from raygraph.importing.row_times import own_time
from raygraph.runtime.choice import choose_runtime
from raygraph.store.columns import ranges
from raygraph.store.graph import GraphStore
from raygraph.store.predictions import time_column
from raygraph.store.schema import TIME
from raygraph.store.tasks import TARGETS
from raygraph.store.workspace import temporary_workspace
from raygraph.streaming.contents import Contents
from raygraph.streaming.joining import with_rows
from raygraph.training.inference.output import Answers, Predictor


@dataclass(frozen=True)
class InTime:
    """Keeps the graph's edges in order of time, and the index of the ids."""

    store: GraphStore

    @property
    def has_own_times(self) -> bool:
        """Whether the targets are a node table's rows, one for one."""
        return self.store.has_targets and "of_rows" in self.store.roles(self.store.nodes)

    def rows(self, predictor: Predictor, source: Any, time: Any) -> pa.RecordBatch:
        """For the ids in a table. With `time` None, each is asked about at its own."""
        import torch

        from raygraph.streaming.batch import to_batch
        from raygraph.training.inference.answers import answers_of

        store, setup = self.store, predictor.setup
        nodes, ids = self._tables.asked_for(source, Additions())
        times = store.times(store.nodes)[nodes] if time is None else self._times(time, len(nodes))
        batching = batching_in_time(setup.batching)
        contents = Contents.select(store, setup.problem.attributes, gcn_norm=False)
        features, pieces = choose_runtime("local").serve_features(store), []
        # With nothing asked, one node gives the columns their shapes.
        asked, when = (nodes, times) if len(nodes) else (np.zeros(1, np.int64), np.zeros(1))
        for low, high in ranges(0, len(asked), batching.eval_batch_size):
            own = asked[low:high], when[low:high], batching.num_neighbors
            united = self._timeline.of_nodes(*own, np.zeros(high - low, np.int64))
            (arrays,) = with_rows(store, features, contents, [layout.of_plan(store, united)])
            with torch.inference_mode():
                out, hidden = predictor.model.embed(to_batch(contents, arrays))
            named: dict[str, Any] = {"with_metrics": False, "ids_of": lambda rows: ids[rows[0]]}
            pieces.append(answers_of(predictor, np.arange(low, high), out, hidden, **named))
        found = {name: rows[: len(nodes)] for name, rows in Answers.joined(pieces).found.items()}
        found["node"] = nodes  # Those of a table's own rows are their targets', which have labels.
        return predictor.rows(found, ids, time_column(store, times))

    @cached_property
    def _timeline(self) -> Timeline:
        return Timeline(self.store)

    @cached_property
    def _tables(self) -> StoredTables:
        (asked,) = (edges for edges in self.store.edge_types if edges.dst == TARGETS)
        return StoredTables(self.store.focused(asked.src))

    def _times(self, time: Any, count: int) -> np.ndarray:
        is_one = isinstance(time, str) or not hasattr(time, "__len__")
        if not is_one and len(time) != count:
            raise InputError(
                f"There are {count:,} ids and {len(time):,} times. Give one, or as many."
            )
        if not count:
            return np.empty(0, self._timeline.dtype)
        date_format = self.store.roles(self.store.nodes).get("date_format")
        with temporary_workspace() as workspace:
            table = Table.open(workspace, {TIME: [time] if is_one else time}, "the times")
            column = own_time(table, TIME, date_format)
            values = column.values(table.num_rows)
        if column.attribute.task != (unit := self.store.time_unit):
            raise InputError(
                f"The graph's times are {unit}, and these are {column.attribute.task}."
            )
        own = self.store.times(self.store.nodes)
        spans = {"the targets": own, "the question": values}
        check_one_clock({name: (str(unit), each.min(), each.max()) for name, each in spans.items()})
        if self._timeline.dtype is np.int64 and values.dtype.kind == "f":
            values = np.floor(values).astype(np.int64)
        return values.repeat(count) if is_one else values
