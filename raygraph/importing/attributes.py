"""Columns that keep their name and their type: an edge table's, and chosen ones of a node table."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.distinct import distinct, places_among, sources_of
from raygraph.importing.features import Matrix, as_lists, holds_vectors
from raygraph.importing.names import declared_type, is_bookkeeping
from raygraph.importing.numbers import TextNumbers
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Hits, Table
from raygraph.importing.readers.times import holds_dates, is_no_date, time_parser
from raygraph.progress import counted
from raygraph.store.columns import Column

Parse = Callable[[pa.Array], pa.Array]


def read_attribute(table: Table, column: str, date_format: str | None) -> Column | None:
    """The column as numbers, or None if it has no such form.

    Numbers keep their type, but become float64 with NaN if some are missing. Strings become
    places in a sorted list, and dates become microseconds since 1970.
    """
    if is_bookkeeping(column):
        return None
    if holds_vectors(table, column):
        dtype = np.int64 if _all_integers(table, column) else None
        matrix = Matrix(table, [column], "Mend the values.", dtype=dtype)
        return Column.of(column, column, matrix, matrix.dtype, [matrix.width])
    kind = table.type(column)
    if holds_dates(table.filled_sample(column)):
        return _numbers(table, column, time_parser(table, column, date_format), pa.int64())
    if table.is_text and declared_type(column) != "string":
        numbers = TextNumbers.of(table, column)
        if not cells.is_text(numbers.type):
            return _numbers(table, column, numbers.parse, numbers.type)
        if numbers.answers["other"].rows and numbers.mostly("number", "comma"):
            raise InputError(
                f"{numbers.first('other')}, which is not a plain number as most of the column is. "
                f'Mend it, see --decimal, or pass --encode "{column}=skip" or "{column}=category".'
            )
    if cells.is_text(kind):
        return categorical(table, column, column, lambda text: text, kind)
    return _numbers(table, column, lambda values: values, kind) if cells.is_number(kind) else None


def categorical(table: Table, column: str, name: str, parse: Parse, kind: pa.DataType) -> Column:
    """Each cell's place among the sorted distinct values, or -1 where `parse` gives null."""
    sources = sources_of(table, column, lambda values, _: parse(values))
    categories = distinct(table.workspace, sources, kind)

    def read(start: int, stop: int) -> Iterator[np.ndarray]:
        for chunk in table.chunks([column], start, stop):
            yield places_among(categories, parse(chunk[0]))

    return Column.of(name, column, read, np.int64, categories=categories)


def empty_cells(table: Table, column: str) -> Hits:
    def questions(chunk: pa.RecordBatch, _: int) -> dict[str, np.ndarray]:
        if cells.is_text(chunk[0].type):
            return {"empty": is_no_date(chunk[0])}
        return {"empty": np.asarray(chunk[0].is_null(nan_is_null=True))}

    return table.survey([column], questions)["empty"]


def _numbers(table: Table, column: str, parse: Parse, kind: pa.DataType) -> Column:
    if (missing := empty_cells(table, column)).rows:
        progress.warn(
            f'{table.name}: "{column}" lacks {counted(missing.rows, "value")}, kept as NaN.'
        )
    widens = pa.types.is_decimal(kind) or (missing.rows and not pa.types.is_floating(kind))
    stored = pa.float64() if widens else kind

    def read(start: int, stop: int) -> Iterator[np.ndarray]:
        for chunk in table.chunks([column], start, stop):
            values = parse(chunk[0])
            try:
                values = values.cast(stored, safe=pa.types.is_integer(kind))
            except pa.ArrowInvalid as error:
                raise InputError(
                    f'{table.at(missing.first)}: column "{column}" is empty, and its other '
                    "integers are too large to be kept beside NaN. Fill it in."
                ) from error
            yield values.to_numpy(zero_copy_only=False)

    return Column.of(column, column, read, stored.to_pandas_dtype())


def _all_integers(table: Table, column: str) -> bool:
    kind = table.type(column)
    if not cells.is_text(kind) and not pa.types.is_integer(kind.value_type):
        return False

    def questions(chunk: pa.RecordBatch, _: int) -> dict[str, np.ndarray]:
        values = as_lists(chunk[0]).flatten()
        if cells.is_text(values.type):
            return {"other": ~cells.matches(values, r"^-?\d{1,18}$")}
        return {"other": ~cells.is_valid(values)}

    return not table.survey([column], questions)["other"].rows
