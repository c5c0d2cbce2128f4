"""Import from a node table and an edge table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing import cells
from raygraph.importing.edge_attributes import EdgeAttribute, read_edge_attribute
from raygraph.importing.edges import ArrangedEdges, arrange, distinct_rows
from raygraph.importing.features import Matrix, is_numeric
from raygraph.importing.ids import read_endpoints, read_node_ids
from raygraph.importing.labels import read_splits, read_target
from raygraph.importing.write import EdgeInput, GraphInput
from raygraph.progress import counted
from raygraph.store.graph_writer import Column, Nodes
from raygraph.store.schema import FEATURES, PLAIN_EDGES, UNLABELLED, Attribute
from raygraph.store.tables import TableFile


@dataclass(frozen=True, kw_only=True)
class Roles:
    """Which column is what. None looks for the usual name or kind, and does without if absent."""

    id: str
    src: str
    dst: str
    label: str | None
    split: str | None
    features: Sequence[str] | None


def read_tables(nodes: TableFile, edges: TableFile, roles: Roles, *, directed: bool) -> GraphInput:
    nodes.require(roles.id, "--id")
    if edges.require(roles.src, "--src") == edges.require(roles.dst, "--dst"):
        raise InputError(f'--src and --dst both name "{roles.src}". An edge needs two columns.')
    label, split = _optional(nodes, roles.label, "label"), _optional(nodes, roles.split, "split")
    features = _feature_columns(nodes, roles, label, split)

    ids = read_node_ids(nodes, roles.id)
    stored_nodes = Nodes(
        ids=ids,
        columns=_features(nodes, features),
        target=read_target(nodes, label) if label else None,
        splits=read_splits(nodes, split) if split else {},
    )
    _report_unused(nodes, [roles.id, label, split, *features])
    arranged, attributes = _read_edges(edges, roles, ids, nodes, directed)
    return GraphInput([stored_nodes], [EdgeInput(PLAIN_EDGES, arranged, attributes)])


def _optional(nodes: TableFile, given: str | None, role: str) -> str | None:
    if given is not None:
        return nodes.require(given, f"--{role}")
    # "Label" must not pass for a feature just because of its spelling.
    alike = [column for column in nodes.columns if column.strip().lower() == role]
    return role if role in alike else next(iter(alike), None)


def _feature_columns(
    nodes: TableFile, roles: Roles, label: str | None, split: str | None
) -> list[str]:
    if roles.features is None:
        return [
            column
            for column in nodes.columns
            if column not in (roles.id, label, split)
            and not cells.is_saved_index(column)
            and is_numeric(nodes, column)
        ]
    if label in roles.features:
        raise InputError(f'"{label}" is the label, so it cannot be among --features too.')
    return [nodes.require(column, "--features") for column in dict.fromkeys(roles.features)]


def _features(nodes: TableFile, columns: list[str]) -> list[Column]:
    if not columns:
        progress.say("Features: none.")
        return []
    matrix = Matrix(nodes, columns, "Mend the values, or choose other columns with --features.")
    progress.say(f"Features: {matrix.width:,} ({matrix.dtype}) from {_listed(columns)}.")
    attribute = Attribute(
        name=FEATURES, dtype=matrix.dtype.name, shape=[matrix.width], columns=columns
    )
    return [Column(attribute, matrix)]


def _read_edges(
    edges: TableFile, roles: Roles, ids: pa.Array, nodes: TableFile, directed: bool
) -> tuple[ArrangedEdges, list[EdgeAttribute]]:
    others = [column for column in edges.columns if column not in (roles.src, roles.dst)]
    with progress.stage("Reading edges", 4, "steps") as advance:
        src = read_endpoints(edges, roles.src, ids, nodes.name)
        advance(1)
        dst = read_endpoints(edges, roles.dst, ids, nodes.name)
        advance(1)
        attributes = [found for name in others if (found := read_edge_attribute(edges, name))]
        values = [attribute.values for attribute in attributes]
        rows = distinct_rows(src, dst, (len(ids),) * 2, values, directed=directed)
        advance(1)
        arranged = arrange(src, dst, (len(ids),) * 2, rows, add_reverses=not directed)
        advance(1)

    names = [attribute.name for attribute in attributes]
    added = f"added {counted(int(arranged.reversed.sum()), 'reverse edge')} (--directed adds none)"
    progress.say(
        f"Edges: read {len(src):,}, merged {counted(len(src) - len(rows), 'repeat')}, "
        + ("kept their direction" if directed else added)
        + (f"; attributes {_listed(names)}." if names else ".")
    )
    _report_unused(edges, [roles.src, roles.dst, *names])
    return arranged, attributes


def _report_unused(table: TableFile, used: Sequence[str | None]) -> None:
    taken = set(used)
    if unused := [column for column in table.columns if column not in taken]:
        progress.say(f"Not used from {table.name}: {_listed(unused)}.")


def _listed(columns: Sequence[str]) -> str:
    quoted = [f'"{column}"' for column in columns]
    if len(quoted) > 20:
        quoted[12:-4] = [f"{len(quoted) - 16:,} more"]
    return ", ".join(quoted)


def with_labels(
    nodes: Nodes, table: TableFile, id: str, label: str | None, split: str | None
) -> Nodes:
    """Adds labels and splits from a table of some of the nodes, in any order."""
    label, split = _optional(table, label, "label"), _optional(table, split, "split")
    if label is None:
        table.require("label", "--label")
    read_node_ids(table, table.require(id, "--id"))
    rows = read_endpoints(table, id, nodes.ids, "the partitions")
    target = read_target(table, label or "")
    (given,) = target.pieces
    values = np.full(
        (len(nodes.ids), *given.shape[1:]),
        UNLABELLED if target.attribute.categorical else np.nan,
        given.dtype,
    )
    values[rows] = given
    splits = read_splits(table, split) if split else {}
    splits = {name: rows[members] for name, members in splits.items()}
    return replace(nodes, target=replace(target, pieces=[values]), splits=splits)
