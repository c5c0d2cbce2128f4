"""Targets from a question about a table's later rows. See docs/databases.md."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.features import Matrix
from raygraph.importing.given import Given, Question
from raygraph.importing.ids import as_ids, rows_of
from raygraph.importing.meaning.times import as_numbers, length_of
from raygraph.importing.opened import OpenedTables
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.importing.row_times import never, span_of
from raygraph.importing.targets import Shares, Targets
from raygraph.progress import counted
from raygraph.store.columns import Column, aligned, ranges
from raygraph.store.schema import DATES, EdgeKey
from raygraph.store.signal import DAY

_MOST_CELLS = 50_000_000  # nodes times times
_MOST_WINDOWS_OF_A_ROW = 1000
_FEWEST_TIMES = 3


def targets_of(tables: OpenedTables, times: Mapping[str, Column], shares: Shares) -> Targets:
    given = tables.targets
    assert given is not None
    assert given.question is not None
    question, kind = given.question, str(given.node_type)
    if question.table not in times:
        raise InputError(
            f'The question is about the later rows of {question.table}. Name their "time".'
        )
    asking = _Asking(tables, times, question, kind)
    workspace, within = tables.nodes[question.table].workspace, asking.length("within")
    nodes, when, labels = workspace.run("Answering the question", asking.answers)
    is_dates, ids = asking.unit == DATES, tables.ids[kind]
    columns = {
        "id": ids.whole().take(nodes),
        "time": pa.array(when, pa.timestamp("us") if is_dates else None),
    }
    task = "multiclass" if question.measure in ("none", "any") else "regression"
    label = (
        pa.array(labels == 1, mask=np.isnan(labels)) if task == "multiclass" else pa.array(labels)
    )
    options = replace(given.options, id="id", label="label", split=None, task=task, null=None)
    made = Given(columns | {"label": label}, options, node_type=kind, earlier=given.earlier)
    with progress.redirected(lambda _: None, stages=False):
        targets = Targets.of_file(workspace, made, ids, shares, within)
    progress.say(
        f"The question gives {counted(len(nodes), 'target')} at {len(np.unique(when)):,} times. "
        f"The {np.count_nonzero(when == when.max()):,} at the end of the data have no label yet."
    )
    return targets


@dataclass(frozen=True)
class _Asking:
    tables: OpenedTables
    times: Mapping[str, Column]
    question: Question
    kind: str

    @property
    def unit(self) -> str | None:
        return self.times[self.question.table].attribute.task

    def length(self, name: str) -> float:
        given = getattr(self.question, name) or self.question.within
        if not (length := length_of(f'the question\'s "{name}"', given, self.unit)):
            raise InputError(f'The question\'s "{name}" cannot be 0.')
        return length

    def answers(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The targets' nodes, times and labels, in the order of time."""
        grid, measure = self._grid(), self.question.measure
        shape = len(grid), self.tables.ids[self.kind].count
        counts, is_asked = np.zeros(shape, np.int32), self._first_times() <= grid[:, None]
        totals = np.full(shape, -np.inf if measure == "max" else 0.0)
        is_active = np.zeros(shape, bool) | (self.question.active is None)
        for nodes, times, values in self._events():
            for at, own in _windows(grid, times - self.length("within"), times):
                known = ~np.isnan(values[own])
                places = at[known], nodes[own][known]
                np.add.at(counts, places, 1)
                (np.maximum if measure == "max" else np.add).at(totals, places, values[own][known])
            if self.question.active is not None:
                for at, own in _windows(grid, times, times + self.length("active")):
                    is_active[at, nodes[own]] = True
        at, nodes = np.nonzero(is_asked & is_active)
        if not len(at):
            raise InputError('The question has no target. Look at its "active" and its "where".')
        counts, totals = counts[at, nodes], totals[at, nodes]
        with np.errstate(invalid="ignore"):
            labels = {
                "none": counts == 0,
                "any": counts > 0,
                "mean": totals / counts,
                "max": np.where(counts > 0, totals, np.nan),
            }.get(measure, totals)
        return nodes, grid[at], np.where(at < len(grid) - 1, labels, np.nan)

    def _grid(self) -> np.ndarray:
        """Back from the last whole window, at midnights if the lengths are days. Then the end."""
        time, table = self.times[self.question.table], self.tables.nodes[self.question.table]
        (first, end), within, every = (
            span_of(time, table.num_rows),
            *map(self.length, ("within", "every")),
        )
        last = end - within
        last -= last % DAY if self.unit == DATES and not every % DAY else 0
        count = int((last - first - within) // every) + 1
        if count < _FEWEST_TIMES:
            raise InputError(
                f"The rows of {table.name} span too little time for this question. Give it a "
                'shorter "within" or "every".'
            )
        longest = max(within, self.length("active") if self.question.active else 0)
        if (
            count * self.tables.ids[self.kind].count > _MOST_CELLS
            or longest > _MOST_WINDOWS_OF_A_ROW * every
        ):
            raise InputError(
                f'The question would be asked at {count:,} times. Give it a longer "every".'
            )
        grid = np.append(last - every * np.arange(count)[::-1], end)
        return grid.astype(np.int64) if isinstance(end, int) and not (grid % 1).any() else grid

    def _first_times(self) -> np.ndarray:
        """A node without a time exists from the first timed row that refers to it."""
        count, paths = self.tables.ids[self.kind].count, [self._path()]
        if self.kind in self.times:
            return self.times[self.kind].values(count)
        keys = (
            key for key in self.tables.foreign_keys if key[2] == self.kind and key[0] in self.times
        )
        firsts = np.full(count + 1, np.inf)
        for path in paths + [[key] for key in keys if [key] not in paths]:
            rows = self.times[path[0][0]].read(0, self.tables.nodes[path[0][0]].num_rows)
            for nodes, times in aligned(self._owners(path), rows):
                np.minimum.at(firsts, nodes, times.astype(np.float64))
        return firsts[:-1]

    def _events(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The rows that count: their nodes, their times and their values."""
        question, table, matched = self.question, self.tables.nodes[self.question.table], 0
        values: Iterator[np.ndarray] = (np.ones((b - a, 1)) for a, b in ranges(0, table.num_rows))
        if question.column is not None:
            column, remedy = table.require(question.column, '"predict"'), "Mend it."
            values = Matrix(table, [column], remedy, fill=np.nan, dtype=np.float64)(
                0, table.num_rows
            )
        tests = [_equal(table, table.require(c, '"where"'), v) for c, v in question.where.items()]
        times = self.times[question.table].read(0, table.num_rows)
        for nodes, own, numbers, *passed in aligned(
            self._owners(self._path()), times, values, *tests
        ):
            kept = np.all([nodes >= 0, own < never(own.dtype), *passed], 0)
            matched += int(kept.sum())
            yield nodes[kept], own[kept], numbers[kept, 0]
        if not matched:
            raise InputError(
                f'No row of {table.name} has the question\'s "where": {dict(question.where)}.'
            )

    def _path(self) -> list[EdgeKey]:
        keys, start = self.tables.foreign_keys, self.question.table
        firsts = [key for key in keys if key[0] == start]
        paths = [[key] for key in firsts if key[2] == self.kind] or [
            [key, then]
            for key in firsts
            for then in keys
            if (then[0], then[2]) == (key[2], self.kind)
        ]
        if len(paths) != 1:
            ways = [" then ".join(key[1] for key in path) for path in paths]
            raise InputError(
                f"The question needs one way from {start} to {self.kind}, by one or two "
                f'"references", and there are {ways or "none"}.'
            )
        return paths[0]

    def _owners(self, path: list[EdgeKey]) -> Iterator[np.ndarray]:
        """For each row, the node at the end of the path, or -1."""
        key, *rest = path
        table, column, ids = (
            self.tables.nodes[key[0]],
            self.tables.foreign_keys[key],
            self.tables.ids[key[2]].whole(),
        )
        further = np.concatenate([*self._owners(rest), [-1]]) if rest else None
        for chunk, first in table.numbered([column]):
            rows = rows_of(as_ids(table, column, chunk[0], first), ids).fill_null(-1).to_numpy()
            yield rows if further is None else further[rows]


def _windows(
    grid: np.ndarray, lows: np.ndarray, highs: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of a time and a row, where the time is from the row's low up to before its high."""
    firsts, ends = grid.searchsorted(lows), grid.searchsorted(highs)
    for step in range((ends - firsts).max(initial=0)):
        rows = np.flatnonzero(firsts + step < ends)
        yield firsts[rows] + step, rows


def _equal(table: Table, column: str, wanted: str) -> Iterator[np.ndarray]:
    """As text, or as numbers."""
    number = as_numbers(pa.array([wanted]))[0]
    for (values,) in (chunk.columns for chunk in table.chunks([column])):
        text = cells.trimmed(values.cast(pa.string()))
        spelled = wanted.lower() if pa.types.is_boolean(values.type) else wanted
        is_exact = np.asarray(pc.equal(text, spelled).fill_null(False))
        yield is_exact | ((as_numbers(values) == number) & (abs(number) < 2**53))
