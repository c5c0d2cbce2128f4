"""The columns of an edge table beyond its two ends."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing import cells
from raygraph.importing.features import Matrix, holds_vectors
from raygraph.progress import counted
from raygraph.store.tables import TableFile

_NUMBER_LIKE = f"{cells.NUMBER}|{cells.WITH_COMMAS}"


class EdgeAttribute(NamedTuple):
    name: str
    values: np.ndarray  # one row for each input edge
    categories: pa.Array | None = None


def read_edge_attribute(edges: TableFile, column: str) -> EdgeAttribute | None:
    """The column as numbers, or None if it has no such form.

    Numbers keep their type, but become float64 with NaN if some are missing. Strings become
    places in a sorted list, and dates become microseconds since 1970.
    """
    if cells.is_saved_index(column):
        return None
    if holds_vectors(edges, column):
        matrix = Matrix(edges, [column], "Mend the values, or remove the column.")
        nothing = np.empty((0, matrix.width), matrix.dtype)
        return EdgeAttribute(column, np.concatenate([nothing, *matrix]))
    values = cells.plain(edges.read([column])[column])
    if edges.is_text:
        values = _parse(edges, column, values)
    if cells.is_text(values.type):
        return EdgeAttribute(column, *cells.categorize(values))
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        microseconds = pa.timestamp("us", getattr(values.type, "tz", None))
        values = values.cast(microseconds, safe=False).cast(pa.int64())
    if not cells.is_number(values.type):
        return None
    if pa.types.is_decimal(values.type) or (
        values.null_count and not pa.types.is_floating(values.type)
    ):
        values = values.cast(pa.float64(), safe=False)
    if missing := pc.sum(values.is_null(nan_is_null=True)).as_py():
        progress.warn(f'{edges.name}: "{column}" lacks {counted(missing, "value")}, kept as NaN.')
    return EdgeAttribute(column, values.to_numpy(zero_copy_only=False))


def _parse(edges: TableFile, column: str, text: pa.Array) -> pa.Array:
    values = cells.numbers_if_all_are(text)
    looks_numeric = cells.is_text(values.type) and cells.mostly(text, _NUMBER_LIKE)
    if looks_numeric and (row := cells.first_non_number(text)) is not None:
        raise InputError(
            f'{edges.at(row)}: column "{column}" holds "{text[row]}", which is not a plain number '
            "as most of the column is. Mend it, or use Parquet to make the column text."
        )
    return values
