"""Keys of several columns. "store+day" is one more column, with values such as "12+2026-01-31"."""

from collections.abc import Iterable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from raygraph.importing.ids import Ids, as_ids
from raygraph.importing.readers.table import Table


def join_keys(table: Table, names: Iterable[str]) -> None:
    for name in names:
        if "+" in name and name not in table.columns:
            parts = [
                table.require(part.strip(), f'another key than "{name}"')
                for part in name.split("+")
            ]
            table.derive(name, parts, partial(_joined, table))


def _joined(table: Table, chunk: pa.RecordBatch, first: int) -> pa.Array:
    """Null where any part is."""
    as_text, parts = Ids(count=0, type=pa.string(), chunks=tuple).keys, []
    for name, values in zip(chunk.schema.names, chunk.columns, strict=True):
        is_time = pa.types.is_temporal(values.type)
        text = values.cast(pa.string()) if is_time else as_text(as_ids(table, name, values, first))
        if is_time:  # A day is the same as a date and as a timestamp.
            text = pc.replace_substring_regex(text, r"( 00:00:00)?(\.0+)?Z?$", "")
        parts.append(pc.replace_substring_regex(text.cast(pa.string()), r"[+\\]", r"\\\0"))
    return pc.binary_join_element_wise(*parts, "+")
