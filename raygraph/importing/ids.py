"""Node ids: checking them, and turning an edge's ends into row numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph.errors import InputError
from raygraph.importing import cells
from raygraph.progress import counted
from raygraph.store.tables import TableFile


def read_node_ids(nodes: TableFile, column: str) -> pa.Array:
    ids = _read_ids(nodes, column)
    if len(ids) == 0:
        raise InputError(f"{nodes.name} has no rows, and a graph needs at least one node.")
    first_row = pc.index_in(ids, value_set=ids).to_numpy()
    repeats = first_row != np.arange(len(ids))
    if (row := cells.first_true(repeats)) is not None:
        raise InputError(
            f'{nodes.at(row)}: {column} "{ids[row]}" is a duplicate of row {first_row[row] + 1} '
            f"({counted(int(repeats.sum()), 'such row')}). Give each node one row."
        )
    return ids


def read_endpoints(edges: TableFile, column: str, ids: pa.Array, nodes: str) -> np.ndarray:
    """For each edge, the row of `nodes` that `column` names."""
    ends = _read_ids(edges, column)
    if ends.type != ids.type:
        both_signed = all(pa.types.is_signed_integer(side.type) for side in (ends, ids))
        common = pa.int64() if both_signed else pa.large_string()
        ends, ids = ends.cast(common), ids.cast(common)
    rows = pc.index_in(ends, value_set=ids)
    if (row := cells.first_true(rows.is_null())) is not None:
        raise InputError(
            f'{edges.at(row)}: {column} "{ends[row]}" is not in {nodes} '
            f"({counted(rows.null_count, 'such row')}). Add the nodes, or remove those edges."
        )
    return rows.to_numpy()


def _read_ids(table: TableFile, column: str) -> pa.Array:
    ids = cells.plain(table.read([column])[column])
    if (row := cells.first_true(ids.is_null(nan_is_null=True))) is not None:
        raise InputError(f'{table.at(row)}: "{column}" is empty. Fill it in, or remove the row.')
    if table.is_text:
        return cells.integers_if_lossless(ids)
    if pa.types.is_integer(ids.type) or cells.is_text(ids.type):
        return ids
    if len(ids) == 0:
        return pa.array([], pa.int64())
    raise InputError(
        f'{table.name}: column "{column}" has type {ids.type}, but ids must be integers or '
        "strings. Convert the column."
    )
