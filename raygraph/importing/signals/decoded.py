"""The table of targets that is decoded from a signal. Its rows are held in memory."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from raygraph.batching.periods import levels_at, starts_of
from raygraph.errors import InputError
from raygraph.importing.given import Given, report_unused
from raygraph.importing.ids import ids_of_ends
from raygraph.importing.meaning.labels import matrix_target, read_target
from raygraph.importing.names import is_bookkeeping
from raygraph.importing.options import NONE
from raygraph.importing.signals.samples import places_in, time_of
from raygraph.importing.splits import given_splits
from raygraph.progress import listed
from raygraph.store.columns import Column
from raygraph.store.schema import SPLITS, is_labelled
from raygraph.store.workspace import Workspace

NO_SPLIT = len(SPLITS)

_MOST_COMPARED = 1 << 16


class Decoded:
    """`order` sorts the rows by recording and time, and `recordings` are places among `names`."""

    def __init__(self, workspace: Workspace, given: Given) -> None:
        self.table = table = given.open(workspace, "the targets", "time", "label", "split")
        self._given = given
        if not table.num_rows:
            raise InputError(f"{table.name} has no rows, so there is nothing to predict.")
        if (time := time_of(table, given)) is None:
            raise InputError(f'{table.name} needs a column "time", on the clock of the signal.')
        self.time, self.times = time, time.values(table.num_rows)
        self.recording = table.find(["recording"], "a single column of recordings")
        self.names, self.recordings = None, np.zeros(table.num_rows, np.int64)
        if (column := self.recording) is not None:
            self.names = ids_of_ends([(table, column)]).whole()
            self.recordings = places_in(table, column, table.read(column), 0, self.names)
        self.order = np.lexsort((self.times, self.recordings))
        self._splits, self.split_columns = given_splits(
            table, given.optional(table, "split"), given.options
        )
        roles = [*time.attribute.columns, self.recording, *self.split_columns]
        self.label_columns = self._label_columns(roles)
        self.label = self._label()
        report_unused(table, [*roles, *self.label_columns])
        self.is_labelled = np.zeros(table.num_rows, bool)
        if self.label is not None:
            self._y = self.label.values(table.num_rows)
            self.is_labelled = is_labelled(self._y, categorical=self.label.attribute.categorical)

    def by_recording(self) -> list[np.ndarray]:
        """Each one's rows in the order of time."""
        return np.split(self.order, np.flatnonzero(np.diff(self.recordings[self.order])) + 1)

    def levels(self, shares: tuple[float, float], starts: dict[str, Any] | None) -> np.ndarray:
        """Each row's place among the splits. It fills `starts`, or goes by earlier ones.

        For each recording, those have its first time and the starts of validation and testing.
        """
        levels = np.full(self.table.num_rows, NO_SPLIT, np.int8)
        for name, members in (self._splits or {}).items():
            levels[np.concatenate([*members()])] = SPLITS.index(name)
        self.starts = {}
        for rows in self.by_recording() if self._splits is None else ():
            name = str(self.names[self.recordings[rows[0]]]) if self.names else ""
            first, times = self.times[rows[0]].item(), self.times[rows[self.is_labelled[rows]]]
            if starts is not None:
                earlier, *cuts = starts.get(name, [None])
                cuts = cuts if earlier == first else [first, first]
            else:
                cuts = [cut.item() for cut in starts_of(times, *shares)] if len(times) else []
            self.starts[name], levels[rows] = [first, *cuts], levels_at(self.times[rows], cuts)
        return np.where(self.is_labelled, levels, NO_SPLIT)

    def pace(self, rows: np.ndarray) -> tuple[float, float]:
        """For these rows in `order`: their usual gap, and how long a label takes to change.

        That is until two labels differ half as much as two random ones.
        """
        times, owners = self.times[rows].astype(np.float64), self.recordings[rows]
        gaps = np.diff(times)[(np.diff(owners) == 0) & (np.diff(times) > 0)]
        gap = float(np.median(gaps)) if len(gaps) else np.inf
        y = self._y[rows].reshape(len(rows), -1)
        if not (self.label and self.label.attribute.categorical):
            y = np.nan_to_num((y - np.nanmean(y, 0)) / np.nanstd(y, 0).clip(1e-30))

        def difference(one: np.ndarray, other: np.ndarray) -> float:
            apart = y[one] != y[other] if y.dtype.kind == "i" else np.square(y[one] - y[other])
            return float(apart.mean())

        some = np.arange(0, len(rows), len(rows) // _MOST_COMPARED + 1)
        by_chance, lag = difference(some, np.random.default_rng(0).permutation(some)), 1
        while 4 * lag < len(rows):
            firsts = some[some + lag < len(rows)]
            if difference(firsts, firsts + lag) >= by_chance / 2:
                break
            lag += max(lag // 4, 1)
        return gap, lag * gap

    def check_runs(self, levels: np.ndarray, gap: float, lasting: float) -> None:
        """Refuses held-out rows that lie among training rows with about their labels."""
        rows = self.order[levels[self.order] < NO_SPLIT]
        is_new = (np.diff(levels[rows] > 0) != 0) | (np.diff(self.recordings[rows]) != 0)
        runs = [*pairwise([0, *np.flatnonzero(is_new) + 1, len(rows)])]
        sizes = np.array([high - low for low, high in runs if levels[rows[low]]])
        if (
            self._splits
            and lasting > 2 * gap
            and 2 * sizes[sizes * gap < lasting / 4].sum() > sizes.sum()
        ):
            raise InputError(
                f"{self.table.name}: most held-out rows lie so close to training rows that those "
                "give their labels away. Hold out whole stretches of time, or pass --split none."
            )

    def roles(self) -> Mapping[str, Any]:
        split = self.split_columns[0] if len(self.split_columns) == 1 else None
        own = {"labels": self.label_columns, "starts": self.starts, "split": split}
        return own | self._given.reading(self.table)

    def _label_columns(self, roles: list[str | None]) -> list[str]:
        table, given = self.table, self._given
        if given.earlier:
            found = [table.find([name], "--label") for name in given.earlier["labels"]]
            return list(filter(None, found)) if all(found) else []
        if (label := given.optional(table, "label")) or given.options.label == NONE:
            return [label] if label else []
        return [c for c in table.columns if c not in roles and not is_bookkeeping(c)]

    def _label(self) -> Column | None:
        table, columns, options = self.table, self.label_columns, self._given.options
        if len(columns) < 2:
            return read_target(table, columns[0], options, self._splits) if columns else None
        remedy = f"Each of {listed(columns)} is a quantity to predict, unless --label names one."
        target = matrix_target(table, columns, columns[0], options.task, remedy)
        return replace(target, attribute=replace(target.attribute, columns=columns))
