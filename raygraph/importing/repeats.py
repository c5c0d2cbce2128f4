"""Which new edges an import would merge: with one another, or with those that are stored."""

from itertools import compress
from typing import Any

import numpy as np

from raygraph.errors import InputError
from raygraph.importing.attributes import read_attribute
from raygraph.importing.readers.table import Table
from raygraph.store.graph import GraphStore
from raygraph.store.schema import Attribute, EdgeType


def without_repeats(
    store: GraphStore,
    edges: EdgeType,
    pairs: np.ndarray,
    table: Table,
    date_format: str | None,
    *,
    symmetric: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows to keep, and those that only make an edge mutual.

    `pairs` has their ends, and other columns matter where those repeat.
    """
    stored = store.incoming(edges)
    known = np.flatnonzero(pairs[1] < stored.num_rows)
    src, dst = pairs[:, known]
    runs = zip(known.tolist(), stored.search(dst, src), stored.search(dst, src + 1), strict=True)
    alike = [(row, edge) for row, low, high in runs for edge in range(low, high)]
    ends = list(map(tuple, (np.sort(pairs, 0) if symmetric else pairs).T.tolist()))
    if not alike and len(set(ends)) == len(ends):
        return np.arange(len(ends)), np.arange(0)

    ids = np.array([edge for _, edge in alike], np.int64)
    old = [_stored_values(store, edges, attribute, ids) for attribute in edges.attributes]
    new = [_given_values(table, attribute, date_format) for attribute in edges.attributes]
    seen = set(zip([ends[row] for row, _ in alike], *old, strict=True))
    ways, mutual = list(map(tuple, pairs.T.tolist())), store.mutual(edges)
    is_given = ~store.origin(edges)[1][ids] | (False if mutual is None else mutual[ids])
    given = set(compress(zip([ways[row] for row, _ in alike], *old, strict=True), is_given))
    kept: list[int] = []
    turning: list[int] = []
    for row, (pair, way, *values) in enumerate(zip(ends, ways, *new, strict=True)):
        if (pair, *values) not in seen:
            kept.append(row)
        elif symmetric and (way, *values) not in given:
            turning.append(row)
        seen.add((pair, *values))
        given.add((way, *values))
    return np.array(kept, np.int64), np.array(turning, np.int64)


def _stored_values(
    store: GraphStore, edges: EdgeType, attribute: Attribute, ids: np.ndarray
) -> list[Any]:
    values = store.values_at(edges, attribute.name, ids)
    return _comparable(
        values, store.categories(edges, attribute.name) if attribute.categorical else None
    )


def _given_values(table: Table, attribute: Attribute, date_format: str | None) -> list[Any]:
    has_it = (name := attribute.source) in table.columns
    if (found := read_attribute(table, name, date_format) if has_it else None) is None:
        raise InputError(
            f'{table.name} has no column "{name}", which decides whether an edge that '
            "the graph has already is a repeat or another event. Add that column."
        )
    values = found.values(table.num_rows)
    if found.categories is not None:
        return _comparable(values, found.categories.whole())
    is_float = attribute.storage.kind == "f"
    return _comparable(values.astype(attribute.storage) if is_float else values, None)


def _comparable(values: np.ndarray, categories: Any) -> list[Any]:
    """A tuple for each row, with None for what is missing."""
    if categories is not None:
        return [(None if code < 0 else categories[code].as_py(),) for code in values.tolist()]
    rows = values.reshape(len(values), int(np.prod(values.shape[1:]))).tolist()
    return [tuple(None if value != value else value for value in row) for row in rows]
