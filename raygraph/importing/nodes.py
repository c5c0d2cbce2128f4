"""A node table: which column is what."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.arrays import NumpyRows, SideBySide, narrowed
from raygraph.importing.attributes import read_attribute
from raygraph.importing.features import Matrix, is_numeric
from raygraph.importing.ids import read_node_ids, rows_of, unknown
from raygraph.importing.labels import read_splits, read_target
from raygraph.importing.options import TableOptions
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.store.columns import Column, Reader
from raygraph.store.graph_writer import Nodes
from raygraph.store.location import Location
from raygraph.store.schema import FEATURES, PLAIN_NODES, UNLABELLED, Attribute


def open_table(source: Any, noun: str, options: TableOptions, *roles: str) -> Table:
    table = Table(source, noun, [name for role in roles for name in options.names(role)], options)
    if table.notes:
        progress.say(f"Reading {table.name}: {', '.join(table.notes)}.")
    return table


def role_of(table: Table, options: TableOptions, role: str, place: int) -> str:
    """Without a header, a column that is not named goes by its `place`."""
    if not table.has_header and getattr(options, role) == role:
        return table.require(str(place + 1), f"--{role}")
    return table.require(options.names(role), f"--{role}")


def read_nodes(kind: str, table: Table, options: TableOptions) -> Nodes:
    if not table.columns:
        raise InputError(f"{table.name} has no rows, and a graph needs at least one node.")
    id = role_of(table, options, "id", 0)
    label, split = _optional(table, options, "label"), _optional(table, options, "split")
    named = [name for name in options.features or () if not name.endswith(".npy")]
    features = [table.require(name, "--features") for name in dict.fromkeys(named)]
    if label in features:
        raise InputError(f'"{label}" is the label, so it cannot be among --features too.')
    kept = [table.require(name, "--attributes") for name in options.attributes or ()]
    if options.attributes is None:
        times = {cells.simplified(name) for name in options.names("time")}
        kept = [
            c
            for c in table.columns
            if cells.simplified(c) in times and c not in (id, label, *features)
        ]
    if options.features is None:
        free = (c for c in table.columns if c not in (id, label, split, *kept))
        features = [c for c in free if not cells.is_saved_index(c) and is_numeric(table, c)]

    ids = read_node_ids(table, id)
    attributes = [
        found for name in kept if (found := read_attribute(table, name, options.date_format))
    ]
    if FEATURES in kept:
        raise InputError(f'An attribute cannot be called "{FEATURES}", as the features are.')
    fill = options.fill_missing
    nodes = Nodes(
        name=kind,
        ids=ids,
        columns=_features(kind, table, features, options, len(ids))
        + [Column.whole(n, v, n, c) for n, v, c in attributes],
        target=read_target(table, label, options.task) if label else None,
        splits=read_splits(table, split) if split else None,
        table={"id": id, "fill_missing": None if fill is None else float(fill)},
    )
    if attributes:
        progress.say(f"Node attributes: {listed([each.name for each in attributes])}.")
    report_unused(table, [id, label, split, *features, *(each.name for each in attributes)])
    return nodes


def bare_nodes(kind: str, ids: pa.Array, options: TableOptions) -> Nodes:
    """Nodes without a table. With .npy features, row `i` there is the node with the id `i`."""
    named = [name for name in options.features or () if not name.endswith(".npy")]
    if named or options.label or options.split or options.attributes:
        raise InputError("Columns of nodes are named, but there is no node table. Pass --nodes.")
    if options.features:
        count = len(NumpyRows(Location.of(options.features[0]), None).array())
        if not pa.types.is_integer(ids.type) or ids[0].as_py() < 0 or ids[-1].as_py() >= count:
            raise InputError(
                f"Without a node table, ids must be row numbers of {options.features[0]}, "
                f'from 0 to {count - 1}, but they run from "{ids[0]}" to "{ids[-1]}". Pass --nodes.'
            )
        ids = pa.array(np.arange(count))
    columns = _features(kind, None, [], options, len(ids))
    return Nodes(name=kind, ids=ids, columns=columns, table={"from_edges": not columns})


def with_labels(nodes: Nodes, source: Any, options: TableOptions) -> Nodes:
    """Adds labels and splits from a table of some of the nodes, in any order."""
    table = open_table(source, "the node table", options, "id", "label", "split")
    label = table.require(options.names("label"), "--label")
    split = _optional(table, options, "split")
    ids = read_node_ids(table, id := role_of(table, options, "id", 0))
    if (rows := rows_of(ids, nodes.ids)).null_count:
        raise InputError(unknown(table, id, ids, rows, nodes.ids, "the partitions"))
    target, rows = read_target(table, label, options.task), rows.to_numpy()
    given, absent = target.values(len(ids)), UNLABELLED if target.attribute.categorical else np.nan
    values = np.full((len(nodes.ids), *given.shape[1:]), absent, given.dtype)
    values[rows] = given
    splits = (
        {name: rows[members] for name, members in read_splits(table, split).items()}
        if split
        else None
    )
    return replace(
        nodes, target=replace(target, read=Column.whole("", values, "").read), splits=splits
    )


def report_unused(table: Table, used: Sequence[str | None]) -> None:
    taken = set(used)
    if unused := [column for column in table.columns if column not in taken]:
        progress.say(f"Not used from {table.name}: {listed(unused)}.")


def listed(columns: Sequence[str]) -> str:
    quoted = [f'"{column}"' for column in columns]
    if len(quoted) > 20:
        quoted[12:-4] = [f"{len(quoted) - 16:,} more"]
    return ", ".join(quoted)


def _optional(table: Table, options: TableOptions, role: str) -> str | None:
    if (given := getattr(options, role)) is not None:
        return table.require(given, f"--{role}")
    return table.find(options.names(role), f"--{role}")


def _features(
    kind: str, table: Table | None, columns: list[str], options: TableOptions, count: int
) -> list[Column]:
    readers: list[tuple[Reader, np.dtype, int]] = []
    if table is not None and columns:
        remedy = "Mend the values, or choose other columns with --features."
        matrix = Matrix(table, columns, remedy, fill=options.fill_missing)
        readers.append((matrix, matrix.dtype, matrix.width))
    files = [Location.of(name) for name in options.features or () if name.endswith(".npy")]
    for file in files:
        array = (rows := NumpyRows(file, options.fill_missing)).array()
        if len(array) != count:
            raise InputError(f"{file.name} has {len(array):,} rows, but there are {count:,} nodes.")
        readers.append((rows, narrowed(array.dtype), array.shape[1]))
    subject = "Features" if kind == PLAIN_NODES else f"Features of {kind}"
    if not readers:
        progress.say(f"{subject}: none.")
        return []
    reads, dtypes, widths = zip(*readers, strict=True)
    dtype, sources = np.result_type(*dtypes), columns + [".npy"] * len(files)
    progress.say(
        f"{subject}: {sum(widths):,} ({dtype}) from {listed(columns + [f.name for f in files])}."
    )
    attribute = Attribute(name=FEATURES, dtype=dtype.name, shape=[sum(widths)], columns=sources)
    read = reads[0] if len(reads) == 1 else SideBySide(reads, dtype)
    return [Column(attribute, read, in_files=table is None or table.in_files or not columns)]
