"""The questions of a database: a node, a time, and maybe the answer. Each becomes a node."""

from typing import Any, Self

import numpy as np

from raygraph import progress
from raygraph.batching.periods import levels_at, starts_of
from raygraph.errors import InputError
from raygraph.importing.edges import EdgeInput, edges_as_given
from raygraph.importing.given import Given, report_unused
from raygraph.importing.ids import Ids, read_ids, rows_of, unknown
from raygraph.importing.later_cells import Period
from raygraph.importing.meaning.labels import read_target
from raygraph.importing.options import StoreOptions
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.importing.row_times import never, own_time
from raygraph.importing.splits import given_splits, in_memory
from raygraph.store.columns import Column, Values
from raygraph.store.graph_writer import Nodes
from raygraph.store.schema import ASKED, SPLITS, is_labelled
from raygraph.store.tasks import TARGETS
from raygraph.store.workspace import Workspace

Shares = tuple[float, float] | None  # of validation and testing, if the user has given any


class Targets:
    """Their nodes, times and labels are held in memory.

    Attributes:
        asked: For each, the row of the node that it asks about, whose type is `kind`.
        columns: Those of the table that have a role here.
        roles: How the table was read.
    """

    def __init__(
        self,
        table: Table,
        given: Given,
        kind: str,
        asked: np.ndarray,
        time: Column,
        shares: Shares,
        within: float | None = None,
    ) -> None:
        """`within` is the length of the window after a target that its label is about."""
        self._table, self.kind, self.asked, self.time = table, kind, asked, time
        label, split = (given.optional(table, role) for role in ("label", "split"))
        splits, split_columns = given_splits(table, split, given.options)
        self.label = read_target(table, label, given.options, splits) if label else None
        self.columns = [label, *split_columns]
        self.times, labelled = time.values(table.num_rows), np.zeros(table.num_rows, bool)
        if self.label is not None:
            y = self.label.values(table.num_rows)
            labelled = is_labelled(y, categorical=self.label.attribute.categorical)
        self.roles = {"split": split} | given.reading(table)
        if splits is None:
            starts = given.earlier.get("starts") if shares is None else None
            self.splits = self._by_time(np.flatnonzero(labelled), starts, shares)
        else:
            self.splits = {name: np.concatenate([*read()]) for name, read in splits.items()}
        if within is not None:
            self._part_windows(within)
        scored = {name: rows[labelled[rows]] for name, rows in self.splits.items()}
        training = scored.pop("train", np.empty(0, np.int64))
        end = self.times[training].max() if len(training) else None
        self.period = Period(self.times.min(), end, time.attribute.task)
        for rows in scored.values() if end is not None else ():
            self._check_order(rows[self.times[rows] < end], training, given.options.split)

    @classmethod
    def of_file(
        cls,
        workspace: Workspace,
        given: Given,
        nodes: Ids,
        shares: Shares,
        within: float | None = None,
    ) -> Self:
        table = given.open(workspace, "the targets", "id", "time")
        if not table.num_rows:
            raise InputError(f"{table.name} has no rows, so there is nothing to predict.")
        id = given.required(table, "id", 0)
        time = table.require(given.time or given.options.names("time"), '"time"')
        rows = rows_of(read_ids(table, id), nodes.whole())
        if (row := cells.first_true(rows.is_null())) is not None:
            fault = unknown(table, id, row, rows.null_count, nodes)
            raise InputError(f"{fault} Add the nodes, or remove those targets.")
        times = own_time(table, time, given.options.date_format)
        targets = cls(table, given, str(given.node_type), rows.to_numpy(), times, shares, within)
        targets.roles["id"] = id
        report_unused(table, [id, time, *targets.columns])
        return targets

    @classmethod
    def of_rows(cls, table: Table, given: Given, kind: str, time: Column, shares: Shares) -> Self:
        """Each row of a labelled node table, at its own time."""
        progress.say(f"Each row of {kind} is a target, which sees nothing after its own time.")
        targets = cls(table, given, kind, np.arange(table.num_rows), time, shares)
        if (row := cells.first_true(targets.times == never(targets.times.dtype))) is not None:
            raise InputError(
                f"{table.at(row)}: the row that it takes its time from is missing, so there is no "
                "time to predict it at. Add that row, or remove this one."
            )
        targets.roles["of_rows"] = kind
        return targets

    def stored(self, nodes: Ids) -> tuple[Nodes, EdgeInput]:
        """The targets, and an edge to each from the node that it asks about."""
        span = [self.times.min().item(), self.times.max().item()]
        targets = Nodes(
            name=TARGETS,
            ids=Values.of(nodes.whole().take(self.asked)),
            columns=[self.time],
            target=self.label,
            splits=in_memory(self.splits),
            table=self.roles | {"span": [self.time.attribute.task, *span]},
        )
        pairs, key = np.stack([self.asked, np.arange(len(self.asked))]), (self.kind, ASKED, TARGETS)
        size = nodes.count, len(self.asked)
        return targets, edges_as_given(self._table.workspace, key, pairs, size)

    def _by_time(self, rows: np.ndarray, starts: Any, shares: Shares) -> dict[str, np.ndarray]:
        """Targets of equal time stay together, and those of the first time are for training."""
        if not len(rows):
            self.roles["starts"] = starts
            return {}
        times = self.times[rows]
        if starts is None:
            later = times[times > times.min()]
            starts = starts_of(times, *shares or StoreOptions.split_shares) if len(later) else []
            starts = [max(start, later.min()).item() for start in starts]
            progress.say("There is no split, so the latest rows are for validation and testing.")
        self.roles["starts"], level = starts, levels_at(times, starts)
        return {name: rows[level == n] for n, name in enumerate(SPLITS) if (level == n).any()}

    def _part_windows(self, within: float) -> None:
        """A target whose window reaches past the first time of the next split is in none."""
        self.roles["within"] = within
        for (name, rows), later in zip(
            list(self.splits.items()), list(self.splits.values())[1:], strict=False
        ):
            self.splits[name] = rows[self.times[rows] + within <= self.times[later].min()]
        if not all(map(len, self.splits.values())):
            raise InputError(
                "The data is too short to keep the windows of training, validation and testing "
                'apart. Give the question a shorter "within", or see --split-shares.'
            )

    def _check_order(self, earlier: np.ndarray, training: np.ndarray, named: str | None) -> None:
        """A split that the user has `named` may hold out whole nodes and not the latest times."""
        if len(earlier) and (
            named is None or np.isin(self.asked[earlier], self.asked[training]).any()
        ):
            raise InputError(
                f"{self._table.at(earlier[0])}: this held-out target is earlier than training "
                "ones, so the model would learn from its future. To split by time, pass --split "
                'none, or give that table "split: none" in the schema. If the column holds out '
                'whole nodes on purpose, name it as the table\'s "split".'
            )
