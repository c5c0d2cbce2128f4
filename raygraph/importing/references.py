"""Foreign keys as edges: from each row to the one that it refers to, and back."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.attributes import empty_cells
from raygraph.importing.edges import EdgeInput, merged_edges
from raygraph.importing.engine import engine
from raygraph.importing.ids import Ids, as_ids, unknown
from raygraph.importing.matching import total_of
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Hits, Table
from raygraph.importing.sorting import Emit, as_numpy
from raygraph.progress import counted

_QUERY = "SELECT line, coalesce(node, -1) FROM keys LEFT JOIN nodes USING (key)"


def reference_edges(
    table: Table, column: str, key: tuple[str, str, str], parents: Ids, *, drops: bool
) -> list[EdgeInput]:
    """A null key is no edge. One that no parent has is an error, unless it `drops` those."""
    remedy = None if drops else "Add those rows, or pass --drop-dangling."
    forward, dangling = _to_parents(table, column, key, parents, remedy, both_ways=key[0] == key[2])
    dropped = f", dropped {dangling:,} dangling" if drops else ""
    count = counted(forward.edges.count * (1 if key[0] == key[2] else 2), "edge")
    progress.say(f'References of {key[0]} by "{column}" to {key[2]}: {count} both ways{dropped}.')
    return [forward] if key[0] == key[2] else [forward, forward.flipped(table.workspace)]


def one_way_edges(
    table: Table, column: str, key: tuple[str, str, str], parents: Ids, remedy: str
) -> EdgeInput:
    """From every row to the one that it names. `remedy` is for a row that names none."""
    if (empty := empty_cells(table, column)).rows:
        raise InputError(f"{unknown(table, column, empty.first, empty.rows, parents)} {remedy}")
    forward, _ = _to_parents(table, column, key, parents, remedy, both_ways=False)
    return replace(forward, has_reverses=False)


def _to_parents(
    table: Table,
    column: str,
    key: tuple[str, str, str],
    parents: Ids,
    remedy: str | None,
    *,
    both_ways: bool,
) -> tuple[EdgeInput, int]:
    """Without a `remedy`, it drops and counts the rows that name no parent."""
    dangling = []

    def check(results: list[Hits]) -> None:
        dangling.append(missing := total_of(results))
        if missing.rows and remedy:
            fault = unknown(table, column, missing.first, missing.rows, parents)
            raise InputError(f"{fault} {remedy}")

    spans = table.spans([column], at_least=2 * parents.count)
    edges = merged_edges(
        table.workspace,
        [partial(_match, table, column, parents, span) for span in spans],
        size=(table.num_rows, parents.count),
        num_rows=table.num_rows,
        attributes=[],
        add_reverses=both_ways,
        check=check,
    )
    forward = EdgeInput(key=key, edges=edges, num_rows=table.num_rows, has_reverses=True)
    return forward, dangling[0].rows


def _match(table: Table, column: str, parents: Ids, span: tuple[int, int], emit: Emit) -> Hits:
    schema = pa.schema({"key": parents.key_type, "line": pa.int64()})

    def keys() -> Iterator[pa.RecordBatch]:
        for chunk, first in table.numbered([column], *span):
            ids = as_ids(table, column, chunk[0], first)
            rows = np.flatnonzero(cells.is_valid(ids))
            yield pa.record_batch([parents.keys(ids.take(rows)), first + rows], schema)

    missing = []
    with engine(table.workspace) as database:
        database.load("keys", schema, keys())
        database.load("nodes", parents.index_schema, parents.index())
        for chunk in database.chunks(_QUERY):
            rows, nodes = map(as_numpy, chunk.columns)
            missing.append(Hits(int((nodes < 0).sum()), int(rows[nodes < 0].min(initial=span[1]))))
            emit(rows[nodes >= 0], nodes[nodes >= 0], rows[nodes >= 0])
    return total_of(missing)
