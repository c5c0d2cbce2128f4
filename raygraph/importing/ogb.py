"""Import from the raw files of one of OGB's homogeneous node property datasets."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError, require_choice
from raygraph.importing.distinct import distinct, sources_of
from raygraph.importing.edge_table import EdgeTable
from raygraph.importing.features import Matrix
from raygraph.importing.given import Given
from raygraph.importing.ids import numbered_ids
from raygraph.importing.meaning.labels import matrix_target, read_target
from raygraph.importing.options import TableOptions
from raygraph.importing.readers.table import Table
from raygraph.importing.write import GraphInput
from raygraph.store.columns import Column
from raygraph.store.graph_writer import Chunks, Nodes
from raygraph.store.location import Location
from raygraph.store.schema import FEATURES, PLAIN_EDGES, SPLITS
from raygraph.store.workspace import Workspace

_REMEDY = "Mend the file."


def read_ogb(workspace: Workspace, root: Location, options: TableOptions) -> GraphInput:
    """`options.split` names a folder under split/, if there are several."""
    plain = replace(options, delimiter=",", header=False)
    listing = root.listing(recursive=True)

    def path(name: str) -> str | None:
        return next(
            ((root / n).address for n in (f"{name}.csv.gz", f"{name}.csv") if n in listing), None
        )

    def table(name: str) -> Table | None:
        return (
            None if (found := path(name)) is None else Table.open(workspace, found, options=plain)
        )

    if (edges := path("raw/edge")) is None or (counts := table("raw/num-node-list")) is None:
        raise InputError(
            f"{root} lacks raw/edge.csv.gz or raw/num-node-list.csv.gz. For OGB's heterogeneous or "
            "binary layouts, load the dataset with ogb and use Graph.from_pyg."
        )
    features, labels = table("raw/node-feat"), table("raw/node-label")
    if counts.num_rows != 1:
        raise InputError(
            f"{root} holds {counts.num_rows:,} graphs. Use LightningDataset for those."
        )
    count = int(_numbers(counts).whole()[0, 0])
    for each in (features, labels):
        if each is not None and each.num_rows != count:
            raise InputError(
                f"{each.name} has {each.num_rows:,} rows, but there are {count:,} nodes."
            )
    if labels is None:
        raise InputError(f"{root} lacks raw/node-label.csv.gz. Import its edges with --edges.")

    columns = []
    if features is not None:
        matrix = Matrix(features, features.columns, _REMEDY, fill=options.fill_missing)
        columns.append(Column.of(FEATURES, "node-feat", matrix, np.float32, [matrix.width]))
    for name in ("node_year", "node_species"):
        if (extra := table(f"raw/{name}")) is not None and extra.num_rows == count:
            columns.append(Column.of(name, name, partial(_first_column, extra), np.int64))
    if len(labels.columns) == 1:
        target = read_target(labels, "1", options, None)
    else:
        target = matrix_target(labels, labels.columns, "node-label", options.task, _REMEDY)

    splits = None
    if schemes := sorted({name.split("/")[1] for name in listing if name.startswith("split/")}):
        require_choice(
            "--split",
            scheme := options.split or (schemes[0] if len(schemes) == 1 else None),
            schemes,
        )
        progress.say(f'Splits: "{scheme}".')
        files = zip(
            SPLITS,
            (table(f"split/{scheme}/{name}") for name in ("train", "valid", "test")),
            strict=True,
        )
        splits = {
            name: _members(file, count)
            for name, file in files
            if file is not None and file.num_rows
        }
    ids, edge_table, extras = numbered_ids(count), EdgeTable(workspace, Given(edges, plain)), []
    edge_table.choose_columns(has_targets=False)
    if (rows := table("raw/edge-feat")) is not None:
        if rows.num_rows != (num_edges := edge_table.table.num_rows):
            raise InputError(f"{rows.name} has {rows.num_rows:,} rows for {num_edges:,} edges.")
        matrix = _numbers(rows)
        extras.append(Column.of("edge_attr", "edge_attr", matrix, np.float32, [matrix.width]))
    nodes = Nodes(ids=ids, columns=columns, target=target, splits=splits)
    return GraphInput([nodes], edge_table.arranged(PLAIN_EDGES, {nodes.name: ids}, extras))


def _numbers(table: Table) -> Matrix:
    return Matrix(table, table.columns, _REMEDY, dtype=np.float64)


def _first_column(table: Table, start: int, stop: int) -> Iterator[np.ndarray]:
    return (chunk[:, 0].astype(np.int64) for chunk in _numbers(table)(start, stop))


def _members(file: Table, count: int) -> Chunks:
    matrix = Matrix(file, ["1"], _REMEDY, dtype=np.float64)

    def checked(values: pa.Array, first: int) -> pa.Array:
        members = matrix.of(pa.record_batch({"1": values}), first)[0][:, 0].astype(np.int64)
        if (wrong := np.flatnonzero((members < 0) | (members >= count))).size:
            raise InputError(f"{file.at(first + wrong[0])}: there is no node {members[wrong[0]]}.")
        return pa.array(members)

    found = distinct(file.workspace, sources_of(file, "1", checked), pa.int64())
    return lambda: (chunk.to_numpy() for chunk in found.chunks())
