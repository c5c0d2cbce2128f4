"""The time of each row of a table: from a column of its own, or from a row that it refers to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.attributes import empty_cells, read_attribute
from raygraph.importing.given import Given
from raygraph.importing.ids import Ids, as_ids, rows_of, unknown
from raygraph.importing.meaning.times import Units, as_numbers, row_time
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.importing.readers.times import holds_dates
from raygraph.progress import listed
from raygraph.store.columns import Column, aligned
from raygraph.store.schema import DATES, NUMBERS, TIME

IsEarly = Callable[[int, int], np.ndarray]  # for a span of rows, which lie in the training period


class RowTimes:
    """Each node table's times, or None where its rows have always been there."""

    def __init__(
        self,
        tables: Mapping[str, Table],
        nodes: Mapping[str, Given],
        ids: Mapping[str, Ids],
        units: Mapping[str, Units],
        *,
        has_targets: bool,
    ) -> None:
        self._tables, self._nodes, self._ids, self._units = tables, nodes, ids, units
        self._has_targets = has_targets

    def of(self, kind: str, asking: tuple[str, ...] = ()) -> Column | None:
        """`asking` are the tables that are waiting to take their time from this one."""
        table, given = self._tables[kind], self._nodes[kind]
        if "." in (given.time or "") and given.time not in table.columns:
            return self._of_named_parent(kind, asking)
        own = row_time(table, given.time, self._units[kind], has_targets=self._has_targets)
        if own is not None:
            return own_time(table, own, given.options.date_format)
        return self._of_all_parents(kind, asking) if given.time is None else None

    def _of_named_parent(self, kind: str, asking: tuple[str, ...]) -> Column:
        given = self._nodes[kind]
        parent, _, column = (given.time or "").partition(".")
        keys = [key for key, other in given.references.items() if parent in (key, other)]
        if len(keys) != 1 or (parent := given.references[keys[0]]) not in self._tables:
            raise InputError(
                f'The time of {kind} is "{given.time}", which must start with a table that exactly '
                f"one of its references names, or with that key. They are {dict(given.references)}."
            )
        theirs, times = self._tables[parent], None
        if (found := theirs.find([column], '"time"')) is not None:
            times = own_time(theirs, found, self._nodes[parent].options.date_format)
        elif column == "time" and parent not in (*asking, kind):  # It inherits its own in turn.
            times = self.of(parent, (*asking, kind))
        if times is None:
            raise InputError(
                f'The time of {kind} is "{given.time}", but {theirs.name} has none such.'
            )
        return self._inherited(kind, keys[0], times, may_be_null=False)

    def _of_all_parents(self, kind: str, asking: tuple[str, ...]) -> Column | None:
        """A row cannot be earlier than those that it refers to."""
        columns = [
            self._inherited(kind, key, times, may_be_null=True)
            for key, parent in self._nodes[kind].references.items()
            if parent in self._tables and parent not in (*asking, kind)
            if (times := self.of(parent, (*asking, kind))) is not None
        ]
        if not columns:
            return None
        keys = [column.attribute.columns[0] for column in columns]
        if not asking:
            progress.say(
                f"The rows of {kind} appear with those that they refer to by {listed(keys)}."
            )

        def read(start: int, stop: int) -> Iterator[np.ndarray]:
            return (
                reduce(np.maximum, each)
                for each in aligned(*(c.read(start, stop) for c in columns))
            )

        dtype = np.result_type(*(column.attribute.storage for column in columns))
        return Column(replace(columns[0].attribute, dtype=dtype.name, columns=keys), read)

    def _inherited(self, kind: str, name: str, times: Column, *, may_be_null: bool) -> Column:
        """The parents' ids and times are held in memory. A dropped orphan is later than all."""
        table, given = self._tables[kind], self._nodes[kind]
        key, parents = table.require(name, '"references"'), self._ids[given.references[name]]
        values, ids = times.values(parents.count), parents.whole()
        values = np.append(values, np.array([values.min(), never(values.dtype)], values.dtype))

        def places(chunk: pa.RecordBatch, first: int) -> np.ndarray:
            keys = as_ids(table, key, chunk[0], first)
            rows = rows_of(keys, ids).fill_null(-1).to_numpy()
            return np.where(cells.is_valid(keys), rows, -2) if may_be_null else rows

        orphans = table.survey([key], lambda *chunk: {"": places(*chunk) == -1})[""]
        if orphans.rows and not given.options.drop_dangling:
            raise InputError(
                f"{unknown(table, key, orphans.first, orphans.rows, parents)} The row takes its "
                "time from there. Mend it, or pass --drop-dangling, with which no prediction sees "
                "the row."
            )

        def read(start: int, stop: int) -> Iterator[np.ndarray]:
            return (values[places(*chunk)] for chunk in table.numbered([key], start, stop))

        return Column(replace(times.attribute, columns=[key]), read)


def own_time(table: Table, column: str, date_format: str | None) -> Column:
    if (empty := empty_cells(table, column)).rows:
        raise InputError(
            f'{table.at(empty.first)}: "{column}" is empty, and a row without a time could be from '
            "the future. Fill it in, or remove the row."
        )
    found = read_attribute(table, column, date_format)
    if found is None or found.attribute.categorical or found.attribute.shape:
        raise InputError(
            f'{table.name}: column "{column}" holds "{table.cell(column, 0)}", which is neither a '
            'date nor a number. Name another as the table\'s "time", or see --date-format.'
        )
    unit = DATES if holds_dates(table.filled_sample(column)) else NUMBERS
    return replace(found, attribute=replace(found.attribute, name=TIME, task=unit))


def finite_time(table: Table, column: str, date_format: str | None) -> Column:
    """For rows that are placed by their times, and not only ordered."""
    time = own_time(table, column, date_format)
    if np.dtype(time.attribute.storage).kind == "f":
        wrong = table.survey([column], lambda chunk, _: {"": np.isinf(as_numbers(chunk[0]))})[""]
        if wrong.rows:
            raise InputError(f'{table.at(wrong.first)}: "{column}" is infinite. Mend that time.')
    return time


def never(dtype: np.dtype) -> Any:
    return np.iinfo(dtype).max if dtype.kind in "iu" else np.inf


def span_of(times: Column, count: int, end: float | None = None) -> Sequence[Any]:
    """The first and the last time of the rows up to `end`, or nothing if there are none."""
    early = (c[c < never(c.dtype) if end is None else c <= end] for c in times.read(0, count))
    ends = [each.item() for chunk in early if len(chunk) for each in (chunk.min(), chunk.max())]
    return ends and [min(ends), max(ends)]


def up_to(end: float, times: Column) -> IsEarly:
    return lambda start, stop: np.concatenate(list(times.read(start, stop))) <= end
