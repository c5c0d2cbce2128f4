"""Node ids: checking them, and the keys by which an edge's ends join with them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph.errors import InputError
from raygraph.importing.distinct import distinct, sources_of
from raygraph.importing.engine import engine
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.progress import counted
from raygraph.store.columns import Values, row_numbers
from raygraph.store.workspace import Workspace

# Beyond 15 digits, a number that has been a float may have been rounded.
_WITH_FRACTION = r"^(-?\d{1,15})\.0+$"
_FEW_IDS = 1 << 18


@dataclass(frozen=True, kw_only=True)
class Ids(Values):
    """7, "7", 7.0 and "7.0" join, but "007" does not."""

    where: str = "the nodes"  # for messages
    drops_fractions: bool = True  # not where "7" and "7.0" may be two nodes

    @property
    def key_type(self) -> pa.DataType:
        fits = pa.types.is_integer(self.type) and self.type != pa.uint64()
        return pa.int64() if fits or pa.types.is_floating(self.type) else pa.large_string()

    def keys(self, values: pa.Array) -> pa.Array:
        """Equal for the values that join, and null for one that no id can be."""
        if pa.types.is_floating(values.type) or pa.types.is_signed_integer(values.type):
            return values.cast(pa.int64()).cast(self.key_type)
        text = values.cast(pa.large_string())
        if self.drops_fractions and pc.match_substring(text, ".0").true_count:
            text = pc.replace_substring_regex(text, _WITH_FRACTION, r"\1")
        return cells.exact_integers(text) if self.key_type == pa.int64() else text

    @property
    def index_schema(self) -> pa.Schema:
        return pa.schema({"key": self.key_type, "node": index_type(self.count)})

    def index(self) -> Iterator[pa.RecordBatch]:
        """Each node's key and number."""
        start, schema = 0, self.index_schema
        for chunk in self.chunks():
            numbers = pa.array(np.arange(start, start + len(chunk))).cast(schema[1].type)
            yield pa.record_batch([self.keys(chunk), numbers], schema)
            start += len(chunk)


def index_type(count: int) -> pa.DataType:
    return pa.int32() if count < 1 << 31 else pa.int64()


def numbered_ids(count: int) -> Ids:
    return Ids(count=count, type=pa.int64(), chunks=lambda: map(pa.array, row_numbers(0, count)))


def read_node_ids(nodes: Table, column: str) -> Ids:
    """In text, they are integers if all are written plainly."""
    if nodes.num_rows == 0:
        raise InputError(f"{nodes.name} has no rows, and a graph needs at least one node.")

    def questions(chunk: pa.RecordBatch, first: int) -> dict[str, np.ndarray]:
        ids = as_ids(nodes, column, chunk[0], first)
        return {"empty": ~cells.is_valid(ids), **_spelling(ids)}

    answers = nodes.survey([column], questions)
    if (empty := answers["empty"]).rows:
        raise InputError(
            f'{nodes.at(empty.first)}: "{column}" is empty. Fill it in, or remove the row.'
        )
    kind = pa.int64() if nodes.is_text and not answers["inexact"].rows else _type_of(nodes, column)

    def chunks() -> Iterator[pa.Array]:
        for chunk, first in nodes.numbered([column]):
            yield as_ids(nodes, column, chunk[0], first).cast(kind)

    ids = Ids(count=nodes.num_rows, type=kind, chunks=chunks, where=nodes.name)
    if (repeat := _first_repeat(nodes.workspace, ids)) and answers["fraction"].rows:
        repeat = _first_repeat(nodes.workspace, ids := replace(ids, drops_fractions=False))
    if repeat:
        row, original, count = repeat
        raise InputError(
            f'{nodes.at(row)}: {column} "{id_at(nodes, column, row)}" is a duplicate of '
            f"{nodes.at(original)} ({counted(count, 'such row')}). Give each node one row."
        )
    if cells.is_text(kind):
        last = id_at(nodes, column, ids.count - 1)
        if str(last).strip(" :").lower() in ("total", "sum", "grand total"):
            raise InputError(
                f'{nodes.at(ids.count - 1)}: "{last}" looks like the sum of the rows above. Remove '
                "the row, or if it is a node, move it up."
            )
    return ids


def ids_of_ends(ends: Sequence[tuple[Table, str]]) -> Ids:
    """The nodes of a type that has no table, in ascending order."""
    types, all_whole = set(), True
    for table, column in ends:
        kind = _type_of(table, column)
        if cells.is_text(kind) or pa.types.is_decimal(kind) or kind == pa.uint64():
            answers = table.survey([column], partial(_spelling_in, table, column))
            all_whole &= not answers["not whole"].rows
            kind = pa.int64() if table.is_text and not answers["inexact"].rows else kind
        types.add(kind)
    kind = types.pop() if len(types) == 1 else pa.large_string()
    kind = pa.int64() if all_whole and cells.is_text(kind) else kind
    ids = Ids(count=0, type=kind, chunks=tuple, drops_fractions=all_whole)

    def convert(table: Table, column: str, values: pa.Array, first: int) -> pa.Array:
        return ids.keys(as_ids(table, column, values, first)).cast(kind)

    sources = [source for end in ends for source in sources_of(*end, partial(convert, *end))]
    found = distinct(ends[0][0].workspace, sources, kind)
    return replace(ids, count=found.count, chunks=found.chunks)


def as_ids(table: Table, column: str, values: pa.Array, first_row: int) -> pa.Array:
    """Integers or text, or floats that are exact integers. An empty cell is null."""
    kind = values.type
    if table.is_text:
        return cells.trimmed(values)
    if pa.types.is_floating(kind):
        numbers = values.to_numpy(zero_copy_only=False)
        exact = 2 ** (np.finfo(kind.to_pandas_dtype()).nmant + 1)
        if (row := cells.first_true((numbers % 1 > 0) | (np.abs(numbers) >= exact))) is not None:
            raise InputError(
                f'{table.at(first_row + row)}: "{column}" holds {values[row]}, which is no exact '
                f"integer in the type {kind}, but ids must be integers or strings. Convert the "
                "column."
            )
        return pc.if_else(np.isnan(numbers), None, values)
    is_whole = pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0)
    if is_whole or cells.is_text(kind):
        return values
    is_binary = kind in (pa.binary(16), pa.binary(), pa.large_binary())
    if is_binary and not pc.not_equal(pc.binary_length(values), 16).true_count:
        return _uuids(values)
    if values.null_count == len(values):
        return pa.nulls(len(values), pa.int64())
    raise InputError(
        f'{table.name}: column "{column}" has type {kind}, but ids must be integers or '
        "strings, or UUIDs. Convert the column."
    )


def id_at(table: Table, column: str, row: int) -> pa.Scalar:
    return as_ids(table, column, next(table.chunks([column], row, row + 1))[0], row)[0]


def read_ids(table: Table, column: str) -> pa.Array:
    """All of a small table's."""
    ids = as_ids(table, column, table.read(column), 0)
    if table.is_text and (integers := cells.exact_integers(ids)).null_count == ids.null_count:
        return integers
    return ids


def rows_of(ends: pa.Array, ids: pa.Array) -> pa.Array:
    """Where each of `ends` is in `ids`, or null, for arrays in memory."""
    joining = Ids(count=len(ids), type=ids.type, chunks=lambda: [ids])
    if cells.is_text(ids.type) and len(pc.unique(joining.keys(ids))) < len(ids):
        joining = replace(joining, drops_fractions=False)
    return pc.index_in(joining.keys(ends), value_set=joining.keys(ids), skip_nulls=True)


def unknown(table: Table, column: str, row: int, count: int, ids: Ids) -> str:
    """Names the first of `count` rows whose id is not among `ids`, and what it may have meant."""
    end, such = id_at(table, column, row), counted(count, "such row")
    if not end.is_valid:
        return f'{table.at(row)}: "{column}" is empty ({such}).'

    def loose(values: pa.Array) -> pa.Array:
        text = replace(ids, type=pa.string()).keys(values)
        return pc.utf8_ltrim(pc.utf8_lower(pc.utf8_trim_whitespace(text)), "0")

    def first_alike() -> str | None:
        wanted = loose(pa.array([end]))[0]
        alike = (chunk.filter(pc.equal(loose(chunk), wanted)) for chunk in ids.chunks())
        return next((str(found[0]) for found in alike if len(found)), None)

    alike = table.workspace.run("Looking for a similar id", first_alike)
    hint = "" if alike is None else f' There is "{alike}", but ids must be written alike.'
    return f'{table.at(row)}: {column} "{end}" is not in {ids.where} ({such}).{hint}'


def _type_of(table: Table, column: str) -> pa.DataType:
    return as_ids(table, column, pa.nulls(0, table.type(column)), 0).type


def _spelling(ids: pa.Array) -> dict[str, np.ndarray]:
    if pa.types.is_floating(ids.type) or pa.types.is_signed_integer(ids.type):
        return {}
    text = ids.cast(pa.large_string())
    inexact = cells.is_valid(text) & ~cells.is_valid(cells.exact_integers(text))
    fraction = cells.matches(text, _WITH_FRACTION) if inexact.any() else inexact
    return {"inexact": inexact, "fraction": fraction, "not whole": inexact & ~fraction}


def _spelling_in(
    table: Table, column: str, chunk: pa.RecordBatch, first: int
) -> dict[str, np.ndarray]:
    return _spelling(as_ids(table, column, chunk[0], first))


def _first_repeat(workspace: Workspace, ids: Ids) -> tuple[int, int, int] | None:
    """The first row whose key an earlier row has, that earlier row, and how many repeat."""

    def search() -> tuple[int, int, int] | None:
        if ids.count <= _FEW_IDS and len(pc.unique(ids.keys(ids.whole()))) == ids.count:
            return None
        with engine(workspace) as database:
            database.load("nodes", ids.index_schema, ids.index())
            query = """
                SELECT min(node), arg_min(original, node), count(*) FROM nodes JOIN (
                    SELECT key, min(node) AS original FROM nodes GROUP BY key HAVING count(*) > 1
                ) USING (key) WHERE node > original
            """
            (found,) = database.chunks(query)
        row, original, count = (column[0].as_py() for column in found.columns)
        return (row, original, count) if count else None

    return workspace.run("Checking for duplicate ids", search)


def _uuids(values: pa.Array) -> pa.Array:
    """Sixteen bytes each, as text like "123e4567-e89b-12d3-a456-426614174000"."""
    raw = values.cast(pa.binary()).fill_null(bytes(16)).cast(pa.binary(16))
    data = raw.buffers()[1] or pa.py_buffer(b"")
    digits = np.frombuffer(data.to_pybytes().hex().encode(), np.uint8).reshape(-1, 32)
    text = np.insert(digits[raw.offset :][: len(raw)], [8, 12, 16, 20], ord("-"), axis=1)
    return pa.array(text.view("S36").ravel(), pa.binary(), mask=~cells.is_valid(values)).cast(
        pa.string()
    )
