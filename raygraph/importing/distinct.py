"""The distinct values of columns of any length: classes, categories, and nodes without a table."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph.importing.engine import engine, joined
from raygraph.importing.readers.parts import MemoryPart, Part, stage
from raygraph.importing.readers.table import Table
from raygraph.store.columns import Values
from raygraph.store.workspace import Workspace

Source = Callable[[], Iterable[pa.Array]]  # what one task reads
Convert = Callable[[pa.Array, int], pa.Array]  # takes a chunk, and the number of its first row

_FEW_VALUES = 1 << 16
_FEW_BYTES = 1 << 18


def sources_of(table: Table, column: str, convert: Convert) -> list[Source]:
    def read(span: tuple[int, int]) -> Iterable[pa.Array]:
        return (convert(chunk[0], first) for chunk, first in table.numbered([column], *span))

    return [partial(read, span) for span in table.spans([column])]


def distinct(workspace: Workspace, sources: Sequence[Source], kind: pa.DataType) -> Values:
    """Ascending, and without nulls."""
    work = partial(_sorted_once, workspace, kind)
    parts = workspace.map("Finding distinct values", work, sources or [tuple])
    found = _as_values(workspace, parts, kind)
    return found if len(parts) == 1 else distinct(workspace, [found.chunks], kind)


def places_among(categories: Values, values: pa.Array) -> np.ndarray:
    """Each value's place as int64, or -1 for a null. It holds one chunk of categories at a time."""
    encoded = pc.dictionary_encode(values.cast(categories.type))
    places, start = np.full(len(encoded.dictionary) + 1, -1), 0
    for chunk in categories.chunks():
        found = pc.index_in(chunk, value_set=encoded.dictionary).fill_null(-1).to_numpy()
        places[found[found >= 0]] = start + np.flatnonzero(found >= 0)
        start += len(chunk)
    return places[encoded.indices.fill_null(-1).to_numpy()]


def _as_values(workspace: Workspace, parts: Sequence[Part], kind: pa.DataType) -> Values:
    table = Table(workspace, "", parts)
    if table.num_rows <= _FEW_VALUES:
        return Values.of(table.read("value").cast(kind))
    return Values(
        count=table.num_rows,
        type=kind,
        chunks=lambda: (chunk[0].cast(kind) for chunk in table.chunks(["value"])),
    )


def _sorted_once(workspace: Workspace, kind: pa.DataType, source: Source) -> Part:
    schema = pa.schema({"value": pa.float32() if kind == pa.float16() else kind})
    chunks = (
        pa.record_batch([pc.unique(values.cast(schema[0].type)).drop_null()], schema)
        for values in source()
    )
    first = list(itertools.islice(tables := joined(chunks, _FEW_BYTES), 1))
    if sum(table.nbytes for table in first) < _FEW_BYTES:  # Starting the engine would take longer.
        values = pc.unique(first[0][0] if first else pa.nulls(0, schema[0].type)).sort()
        table = pa.table([values], schema=schema)
        return MemoryPart(schema=schema, num_rows=len(table), table=table)
    with engine(workspace) as database:
        given = (chunk for table in itertools.chain(first, tables) for chunk in table.to_batches())
        database.load("given", schema, given)
        rows = database.chunks("SELECT DISTINCT value FROM given ORDER BY value")
        return stage(workspace, schema, (chunk.cast(schema) for chunk in rows))
