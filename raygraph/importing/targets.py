"""The table of questions: a node, a time, and maybe the answer. Each row becomes a node."""

import numpy as np

from raygraph import progress
from raygraph.batching.periods import levels_at, starts_of
from raygraph.errors import InputError
from raygraph.importing.database import Given
from raygraph.importing.edges import EdgeInput, edges_as_given
from raygraph.importing.ids import Ids, read_ids, rows_of, unknown
from raygraph.importing.labels import read_target
from raygraph.importing.nodes import open_table, optional_role, report_unused, role_of
from raygraph.importing.readers import cells
from raygraph.importing.row_times import own_time
from raygraph.importing.splits import in_memory, read_splits
from raygraph.store.columns import Values
from raygraph.store.graph_writer import Nodes
from raygraph.store.recipe import Roles
from raygraph.store.schema import ASKED, SPLITS, TARGETS, is_labelled
from raygraph.store.workspace import Workspace


class Targets:
    """Its ids, times and labels are held in memory.

    Attributes:
        end: The last time of a training target, or None without one.
    """

    def __init__(
        self,
        workspace: Workspace,
        given: Given,
        shares: tuple[float, float],
        earlier: Roles,
    ) -> None:
        options = given.options
        self._table = table = open_table(
            workspace, given.source, "the targets", options, "id", "time"
        )
        if not table.num_rows:
            raise InputError(f"{table.name} has no rows, so there is nothing to predict.")
        self._id, time = (
            role_of(table, options, "id", 0),
            table.require(given.time or options.names("time"), '"time"'),
        )
        label, split = (optional_role(table, options, r, earlier) for r in ("label", "split"))
        self.time = own_time(table, time, options.date_format)
        self._label = read_target(table, label, options.task) if label else None
        times, labelled = self.time.values(table.num_rows), np.zeros(table.num_rows, bool)
        if self._label is not None:
            y = self._label.values(table.num_rows)
            labelled = is_labelled(y, categorical=self._label.attribute.categorical)
        if split is None:
            self._splits = _by_time(times, np.flatnonzero(labelled), shares)
        else:
            self._splits = {k: np.concatenate([*v()]) for k, v in read_splits(table, split).items()}
        self._roles = {"id": self._id, "split": split, "date_format": options.date_format}
        training = [rows[labelled[rows]] for name, rows in self._splits.items() if name == "train"]
        self.end = times[training[0]].max() if training and len(training[0]) else None
        others = (rows for name, rows in self._splits.items() if name != "train")
        if self.end is not None and any(times[rows].min() < self.end for rows in others):
            progress.warn(
                f"{table.name}: some validation or test targets are earlier than training ones, so "
                "they will score better than later ones can. Without a split column, it is by time."
            )
        report_unused(table, [self._id, time, label, split])

    def stored(self, kind: str, nodes: Ids) -> tuple[Nodes, EdgeInput]:
        """The targets, and an edge to each from the node of type `kind` that it asks about."""
        table, ids = self._table, nodes.whole()
        rows = rows_of(read_ids(table, self._id), ids)
        if (row := cells.first_true(rows.is_null())) is not None:
            fault = unknown(table, self._id, row, rows.null_count, nodes)
            raise InputError(f"{fault} Add the nodes, or remove those targets.")
        targets = Nodes(
            name=TARGETS,
            ids=Values.of(ids.take(rows)),
            columns=[self.time],
            target=self._label,
            splits=in_memory(self._splits),
            table=self._roles,
        )
        pairs, size = np.stack([rows.to_numpy(), np.arange(len(rows))]), (len(ids), len(rows))
        edges = edges_as_given(table.workspace, (kind, ASKED, TARGETS), pairs, size)
        return targets, edges


def _by_time(
    times: np.ndarray, rows: np.ndarray, shares: tuple[float, float]
) -> dict[str, np.ndarray]:
    """Targets of equal time stay together, and those of the first time are always for training."""
    own = times[rows]
    level = levels_at(own, starts_of(own, *shares)) * (own > own.min(initial=times.max()))
    if len(rows):
        progress.say("The targets have no split, so the latest are for validation and testing.")
    return {name: rows[level == n] for n, name in enumerate(SPLITS) if (level == n).any()}
