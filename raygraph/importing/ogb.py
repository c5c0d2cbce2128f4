"""Import from the raw files of one of OGB's homogeneous node property datasets."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError, require_choice
from raygraph.importing.attributes import Values
from raygraph.importing.features import Matrix
from raygraph.importing.labels import numeric_target, read_target
from raygraph.importing.options import TableOptions
from raygraph.importing.readers.table import Table
from raygraph.importing.tables import Given, edges_among
from raygraph.importing.write import GraphInput
from raygraph.store.columns import Column
from raygraph.store.graph_writer import Nodes
from raygraph.store.location import Location
from raygraph.store.schema import FEATURES, SPLITS, Attribute


def read_ogb(root: Location, options: TableOptions) -> GraphInput:
    """`options.split` names a folder under split/, if there are several."""
    plain = replace(options, delimiter=",", header=False)
    listing = root.listing(recursive=True)

    def path(name: str) -> str | None:
        return next(
            ((root / n).address for n in (f"{name}.csv.gz", f"{name}.csv") if n in listing), None
        )

    def table(name: str) -> Table | None:
        return None if (found := path(name)) is None else Table(found, options=plain)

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
    count = int(_whole(counts, np.int64)[0, 0])
    for each in (features, labels):
        if each is not None and each.num_rows != count:
            raise InputError(
                f"{each.name} has {each.num_rows:,} rows, but there are {count:,} nodes."
            )
    if labels is None:
        raise InputError(f"{root} lacks raw/node-label.csv.gz. Import its edges with --edges.")

    columns = []
    if features is not None:
        matrix = Matrix(features, features.columns, "Mend the file.", fill=options.fill_missing)
        attribute = Attribute(
            name=FEATURES, dtype="float32", shape=[matrix.width], columns=["node-feat"]
        )
        columns.append(Column(attribute, matrix, in_files=True))
    for name in ("node_year", "node_species"):
        if (extra := table(f"raw/{name}")) is not None and extra.num_rows == count:
            columns.append(Column.whole(name, _whole(extra, np.int64)[:, 0], name))
    if len(labels.columns) == 1:
        target = read_target(labels, "1", options.task)
    else:
        target = numeric_target(_whole(labels, np.float32, np.nan), "node-label", options.task)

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
    nodes = Nodes(ids=pa.array(np.arange(count)), columns=columns, target=target, splits=splits)
    rows = table("raw/edge-feat")
    extras = [] if rows is None else [Values("edge_attr", _whole(rows, np.float32))]
    return GraphInput([nodes], edges_among(nodes, Given(edges, plain), extras))


def _whole(table: Table, dtype: type, fill: float | None = None) -> np.ndarray:
    values = Matrix(table, table.columns, "Mend the file.", fill=fill, dtype=np.float64).whole()
    return values.astype(dtype)


def _members(file: Table, count: int) -> np.ndarray:
    members = _whole(file, np.int64)[:, 0]
    if (wrong := np.flatnonzero((members < 0) | (members >= count))).size:
        raise InputError(f"{file.at(wrong[0])}: there is no node {members[wrong[0]]}.")
    return np.unique(members)
