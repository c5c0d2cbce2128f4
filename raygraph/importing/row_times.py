"""The time of each row of a table: from a column of its own, or from a row that it refers to."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from raygraph.errors import InputError
from raygraph.importing.attributes import empty_cells, read_attribute
from raygraph.importing.ids import Ids, as_ids, rows_of, unknown
from raygraph.importing.readers.table import Table
from raygraph.importing.readers.times import holds_dates
from raygraph.store.columns import Column
from raygraph.store.schema import DATES, NUMBERS, TIME

IsEarly = Callable[[int, int], np.ndarray]  # for a span of rows, which lie in the training period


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


def inherited_time(table: Table, key: str, parents: Ids, times: Column, *, drops: bool) -> Column:
    """The parents' ids and times are held in memory. With `drops`, an orphan is later than all."""
    values, ids = times.values(parents.count), parents.whole()
    never = np.iinfo(values.dtype).max if values.dtype.kind in "iu" else np.inf
    values = np.append(values, np.array(never, values.dtype))

    def places(chunk: pa.RecordBatch, first: int) -> np.ndarray:
        return rows_of(as_ids(table, key, chunk[0], first), ids).fill_null(-1).to_numpy()

    orphans = table.survey([key], lambda *chunk: {"": places(*chunk) < 0})[""]
    if orphans.rows and not drops:
        raise InputError(
            f"{unknown(table, key, orphans.first, orphans.rows, parents)} The row takes its time "
            "from there. Mend it, or pass --drop-dangling, with which no prediction sees the row."
        )

    def read(start: int, stop: int) -> Iterator[np.ndarray]:
        return (values[places(*chunk)] for chunk in table.numbered([key], start, stop))

    return Column(replace(times.attribute, columns=[key]), read)


def latest_time(times: Column, count: int, end: float | None) -> float | None:
    """Of the rows up to `end`, if there are any."""
    early = (chunk if end is None else chunk[chunk <= end] for chunk in times.read(0, count))
    return max((chunk.max().item() for chunk in early if len(chunk)), default=None)


def up_to(end: float, times: Column) -> IsEarly:
    return lambda start, stop: np.concatenate(list(times.read(start, stop))) <= end
