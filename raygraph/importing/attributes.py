"""Columns that keep their name and their type: an edge table's, and chosen ones of a node table."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.features import Matrix, holds_vectors
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.importing.readers.times import holds_dates, microseconds
from raygraph.progress import counted

_NUMBER_LIKE = f"{cells.NUMBER}|{cells.WITH_COMMAS}"


class Values(NamedTuple):
    name: str
    values: np.ndarray  # one row for each row of the input
    categories: pa.Array | None = None


def read_attribute(table: Table, column: str, date_format: str | None) -> Values | None:
    """The column as numbers, or None if it has no such form.

    Numbers keep their type, but become float64 with NaN if some are missing. Strings become
    places in a sorted list, and dates become microseconds since 1970.
    """
    if cells.is_saved_index(column):
        return None
    if holds_vectors(table, column):
        dtype = np.int64 if _all_integers(table.read(column)) else None
        return Values(column, Matrix(table, [column], "Mend the values.", dtype=dtype).whole())
    values = table.read(column)
    if holds_dates(values):
        values = microseconds(table, column, values, date_format)
    elif table.is_text:
        values = _parse(table, column, table.numbers(values))
    if cells.is_text(values.type):
        return Values(column, *cells.categorize(values))
    if not cells.is_number(values.type):
        return None
    if pa.types.is_decimal(values.type) or (
        values.null_count and not pa.types.is_floating(values.type)
    ):
        values = _as_float64(table, column, values)
    if missing := pc.sum(values.is_null(nan_is_null=True)).as_py():
        progress.warn(f'{table.name}: "{column}" lacks {counted(missing, "value")}, kept as NaN.')
    return Values(column, values.to_numpy(zero_copy_only=False))


def _all_integers(vectors: pa.Array) -> bool:
    if cells.is_text(vectors.type):
        return bool(
            cells.matches(vectors, r"^\s*\[\s*(-?\d{1,18}(\s*,\s*|\s+))*-?\d{1,18}\s*\]\s*$").all()
        )
    return bool(pa.types.is_integer(vectors.type.value_type) and not vectors.flatten().null_count)


def _as_float64(table: Table, column: str, values: pa.Array) -> pa.Array:
    try:
        return values.cast(pa.float64(), safe=pa.types.is_integer(values.type))
    except pa.ArrowInvalid as error:
        raise InputError(
            f'{table.at(cells.first_true(values.is_null()) or 0)}: column "{column}" is empty, and '
            "its other integers are too large to be kept beside NaN. Fill it in."
        ) from error


def _parse(table: Table, column: str, text: pa.Array) -> pa.Array:
    values = cells.numbers_if_all_are(text)
    looks_numeric = cells.is_text(values.type) and cells.mostly(text, _NUMBER_LIKE)
    if looks_numeric and (row := cells.first_non_number(text)) is not None:
        raise InputError(
            f'{table.at(row)}: column "{column}" holds "{text[row]}", which is not a plain number '
            "as most of the column is. Mend it, see --decimal, or use Parquet to make it text."
        )
    return values
