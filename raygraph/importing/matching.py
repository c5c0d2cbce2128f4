"""Turning the ids at the ends of edges into node numbers, in a join that spills to disk."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from raygraph.importing.edges import Rows, payload_bytes, payloads
from raygraph.importing.engine import engine
from raygraph.importing.ids import Ids, as_ids, index_type
from raygraph.importing.readers.table import Hits, Table
from raygraph.importing.sorting import Emit, as_arrow, as_numpy
from raygraph.store.columns import Column, aligned


def matching_tasks(
    table: Table, columns: Sequence[str], nodes: tuple[Ids, Ids], attributes: Sequence[Column]
) -> list[Rows]:
    """Each passes on the rows whose ends are known.

    It returns the rows whose source is unknown, whose destination is, and of which either is.
    """
    # Each task indexes all ids, so it takes at least as many edges.
    spans = table.spans(columns, at_least=2 * max(ids.count for ids in nodes)) if columns else []
    return [partial(_match, table, columns, nodes, attributes, span) for span in spans]


def combined(results: Sequence[list[Hits]]) -> list[Hits]:
    return [total_of([result[place] for result in results]) for place in range(3)]


def total_of(parts: Sequence[Hits]) -> Hits:
    firsts = (hits.first for hits in parts if hits.rows)
    return Hits(sum(hits.rows for hits in parts), min(firsts, default=0))


def _match(
    table: Table,
    columns: Sequence[str],
    nodes: tuple[Ids, Ids],
    attributes: Sequence[Column],
    span: tuple[int, int],
    emit: Emit,
) -> list[Hits]:
    width = payload_bytes(attributes)
    types = {"src": nodes[0].key_type, "dst": nodes[1].key_type, "line": index_type(span[1])}
    schema = pa.schema(types | ({"payload": pa.binary(width)} if width else {}))

    def chunks() -> Iterator[pa.RecordBatch]:
        first = span[0]
        for ends, *payload in aligned(table.chunks(columns, *span), *payloads(attributes, *span)):
            keys = [
                ids.keys(as_ids(table, column, values, first))
                for ids, column, values in zip(nodes, columns, ends.columns, strict=True)
            ]
            others = [np.arange(first, first + len(ends)), *payload]
            yield pa.record_batch([*keys, *map(as_arrow, others, schema.types[2:])], schema)
            first += len(ends)

    is_one_type, unknown = nodes[0] is nodes[1], []
    query = f"""
        SELECT coalesce(s.node, -1), coalesce(d.node, -1), edges.* EXCLUDE (src, dst) FROM edges
        LEFT JOIN nodes_0 AS s ON src = s.key
        LEFT JOIN nodes_{int(not is_one_type)} AS d ON dst = d.key
    """
    with engine(table.workspace) as database:
        database.load("edges", schema, chunks())
        for side, ids in enumerate(nodes[:1] if is_one_type else nodes):
            database.load(f"nodes_{side}", ids.index_schema, ids.index())
        for chunk in database.chunks(query, row_bytes=32 + width):
            src, dst, rows = map(as_numpy, chunk.columns[:3])
            arrays = [
                src,
                dst,
                rows,
                *(as_numpy(c.cast(pa.binary(width))) for c in chunk.columns[3:]),
            ]
            if (dangling := (src < 0) | (dst < 0)).any():
                masks = src < 0, dst < 0, dangling
                unknown.append(
                    [Hits(int(m.sum()), int(rows[m].min(initial=span[1]))) for m in masks]
                )
                arrays = [array[~dangling] for array in arrays]
            emit(*arrays)
    return combined(unknown)
