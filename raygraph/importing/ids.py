"""Node ids: checking them, and turning an edge's ends into row numbers."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.progress import counted


def read_node_ids(nodes: Table, column: str) -> pa.Array:
    ids = read_ids(nodes, column)
    if len(ids) == 0:
        raise InputError(f"{nodes.name} has no rows, and a graph needs at least one node.")
    if (row := cells.first_true(ids.is_null())) is not None:
        raise InputError(f'{nodes.at(row)}: "{column}" is empty. Fill it in, or remove the row.')
    first_row = pc.index_in(ids, value_set=ids).to_numpy()
    repeats = first_row != np.arange(len(ids))
    if (row := cells.first_true(repeats)) is not None:
        raise InputError(
            f'{nodes.at(row)}: {column} "{ids[row]}" is a duplicate of {nodes.at(first_row[row])} '
            f"({counted(int(repeats.sum()), 'such row')}). Give each node one row."
        )
    if str(ids[-1]).strip(" :").lower() in ("total", "sum", "grand total"):
        progress.warn(f'{nodes.at(len(ids) - 1)}: "{ids[-1]}" is taken as a node.')
    return ids


def read_ids(table: Table, column: str) -> pa.Array:
    """Integers or text, or floats that are exact integers. An empty cell is null."""
    ids = table.read(column)
    if table.is_text:
        return cells.integers_if_lossless(ids)
    if pa.types.is_floating(ids.type):
        numbers = ids.to_numpy(zero_copy_only=False)
        exact = 2 ** (np.finfo(ids.type.to_pandas_dtype()).nmant + 1)
        if (row := cells.first_true((numbers % 1 > 0) | (np.abs(numbers) >= exact))) is not None:
            raise InputError(
                f'{table.at(row)}: "{column}" holds {ids[row]}, which is no exact integer in the '
                f"type {ids.type}, but ids must be integers or strings. Convert the column."
            )
        return pc.if_else(np.isnan(numbers), None, ids)
    whole = pa.types.is_integer(ids.type) or (pa.types.is_decimal(ids.type) and ids.type.scale == 0)
    if whole or cells.is_text(ids.type):
        return ids
    if ids.null_count == len(ids):
        return pa.nulls(len(ids), pa.int64())
    raise InputError(
        f'{table.name}: column "{column}" has type {ids.type}, but ids must be integers or '
        "strings. Convert the column."
    )


def distinct_ids(ends: Sequence[pa.Array]) -> pa.Array:
    """The nodes of a graph that has no node table, in ascending order."""
    if len({each.type for each in ends}) > 1:
        ends = [_comparable(each) for each in ends]
    if len({each.type for each in ends}) > 1:
        ends = [_as_text(each) for each in ends]
    ids = pc.unique(pa.chunked_array(ends)).drop_null()
    if cells.is_text(ids.type) and not cells.is_text((whole := _without_fraction(ids)).type):
        ids = pc.unique(whole)
    return ids.sort()


def rows_of(ends: pa.Array, ids: pa.Array) -> pa.Array:
    """Where each of `ends` is in `ids`, or null. 7, "7", 7.0 and "7.0" join, but "007" does not."""
    ends, ids = _comparable(ends), _comparable(ids)
    if ends.type != ids.type:
        ends, ids = _as_text(ends), _as_text(ids)
    rows = pc.index_in(ends, value_set=ids, skip_nulls=True)
    if rows.null_count and cells.is_text(ids.type):
        whole_ends, whole_ids = (_as_text(_without_fraction(each)) for each in (ends, ids))
        if len(pc.unique(whole_ids)) == len(ids):
            rows = pc.coalesce(rows, pc.index_in(whole_ends, value_set=whole_ids, skip_nulls=True))
    return rows


def unknown(
    table: Table, column: str, ends: pa.Array, rows: pa.Array, ids: pa.Array, where: str
) -> str:
    """Names the first of `ends` that has no row, and the id that it may have meant."""
    row = cells.first_true(rows.is_null()) or 0
    count = counted(rows.null_count, "such row")
    if not ends[row].is_valid:
        return f'{table.at(row)}: "{column}" is empty ({count}).'
    loose = (
        pc.utf8_ltrim(pc.utf8_lower(pc.utf8_trim_whitespace(_as_text(each))), "0")
        for each in (ends[row : row + 1], ids)
    )
    alike = pc.index_in(next(loose), value_set=next(loose))[0].as_py()
    hint = "" if alike is None else f' There is "{ids[alike]}", but ids must be written alike.'
    return f'{table.at(row)}: {column} "{ends[row]}" is not in {where} ({count}).{hint}'


def _comparable(ids: pa.Array) -> pa.Array:
    if pa.types.is_signed_integer(ids.type) or pa.types.is_floating(ids.type):
        return ids.cast(pa.int64())
    return ids.cast(pa.large_string()) if pa.types.is_decimal(ids.type) else ids


def _as_text(ids: pa.Array) -> pa.Array:
    return _comparable(ids).cast(pa.large_string())


def _without_fraction(text: pa.Array) -> pa.Array:
    # Beyond 15 digits, a number that has been a float may have been rounded.
    return cells.integers_if_lossless(
        pc.replace_substring_regex(text, r"^(-?\d{1,15})\.0+$", r"\1")
    )
