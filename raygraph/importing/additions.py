"""New or changed rows and new edges for a stored graph, read as its import would read them."""

from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph.errors import InputError
from raygraph.importing.attributes import read_attribute
from raygraph.importing.encoders.fitted import Encoder, from_bytes
from raygraph.importing.encoders.rows import EncodedRows
from raygraph.importing.features import Matrix
from raygraph.importing.id_search import IdSearch
from raygraph.importing.ids import read_ids, read_node_ids, rows_of
from raygraph.importing.joined_keys import join_keys
from raygraph.importing.options import USUAL_NAMES, TextOptions
from raygraph.importing.precision import as_if_stored
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.importing.repeats import without_repeats
from raygraph.progress import counted
from raygraph.store.graph import GraphStore
from raygraph.store.schema import FEATURES, EdgeKey, EdgeType, NodeType, RowType
from raygraph.store.workspace import Workspace, temporary_workspace


@dataclass(frozen=True)
class Additions:
    """A type's new nodes are numbered on from its stored ones."""

    new_ids: dict[str, pa.Array] = field(default_factory=dict)
    features: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)  # nodes, rows
    times: dict[str, np.ndarray] = field(default_factory=dict)  # of the new nodes
    edges: dict[EdgeKey, np.ndarray] = field(default_factory=dict)  # [2, E], by dst
    edge_columns: dict[EdgeKey, dict[str, pa.Array]] = field(default_factory=dict)
    removed: dict[EdgeKey, np.ndarray] = field(default_factory=dict)  # stored edges, by their ids
    are_reverses: dict[EdgeKey, np.ndarray] = field(default_factory=dict)
    # The ends and columns of rows that add no edge, since they are the other way of one.
    other_ways: dict[EdgeKey, tuple[np.ndarray, dict[str, pa.Array]]] = field(default_factory=dict)


class StoredTables:
    """Reads tables against one store. Threads can share it."""

    def __init__(
        self, store: GraphStore, edge_columns: Collection[str] = (), optional: Collection[str] = ()
    ) -> None:
        """New edges must have those of `edge_columns` that the stored ones of their type have.

        The `optional` columns are read if the new edges have them.
        """
        self._store, self._edge_columns, self._optional = store, edge_columns, optional
        self._searches: dict[str, IdSearch] = {}
        self._encoders: dict[str, list[Encoder]] = {}

    def additions(self, nodes: Any, edges: Any) -> Additions:
        """Each is None, a table, or in a heterogeneous graph a dict of tables by type."""
        additions = Additions()
        with temporary_workspace() as workspace:
            for kind, source in self._node_tables(nodes):
                table = self._open(workspace, source, "the node table", kind, "id")
                self._add_nodes(additions, kind, table)
            for rows, source in self._edge_tables(edges):
                table = self._open(workspace, source, "the edge table", rows, "src", "dst")
                self._add_edges(additions, rows, table)
        return additions

    def asked_for(self, source: Any, additions: Additions) -> tuple[np.ndarray, pa.Array]:
        """The predicted type's nodes that a table lists, and their ids as the graph has them."""
        kind = self._store.nodes
        with temporary_workspace() as workspace:
            table = self._open(workspace, source, "the ids", kind, "id")
            is_alone = len(table.columns) == 1
            column = table.columns[0] if is_alone else self._column(table, kind, "id", 0)
            nodes = self._nodes_in(table, column, kind, additions)
        return nodes, self._ids_of(nodes, kind, additions)

    def sources(self, source: Any, edges: EdgeType) -> tuple[np.ndarray, pa.Array]:
        """Like `asked_for`. An unknown id is numbered on from the stored ones."""
        kind = self._store.node_type(edges.src)
        names = [*self._names(edges, "src"), *self._names(kind, "id")]
        with temporary_workspace() as workspace:
            table = Table.open(workspace, source, "the ids", names)
            is_first = len(table.columns) == 1 or not table.has_header
            column = table.columns[0] if is_first else _required(table, names)
            return self._any_nodes(table, column, kind)

    def pairs(self, source: Any, edges: EdgeType) -> tuple[np.ndarray, pa.Array, np.ndarray]:
        """A table's `sources`, and its destinations, which must be stored."""
        kinds = [self._store.node_type(name) for name in (edges.src, edges.dst)]
        with temporary_workspace() as workspace:
            table = self._open(workspace, source, "the pairs", edges, "src", "dst")
            src, dst = self._column(table, edges, "src", 0), self._column(table, edges, "dst", 1)
            destinations = self._nodes_in(table, dst, kinds[1], Additions())
            return *self._any_nodes(table, src, kinds[0]), destinations

    def _any_nodes(self, table: Table, column: str, kind: NodeType) -> tuple[np.ndarray, pa.Array]:
        additions = Additions()
        self._add_ends(additions, kind, read_ids(table, column))
        nodes = self._nodes_in(table, column, kind, additions)
        return nodes, self._ids_of(nodes, kind, additions)

    def _ids_of(self, nodes: np.ndarray, kind: NodeType, additions: Additions) -> pa.Array:
        stored, new = self._search(kind).ids, additions.new_ids.get(kind.name)
        is_new = nodes >= kind.count
        if new is None or not is_new.any():
            return stored.take(nodes)
        parts = [stored.take(nodes[~is_new]), new.take(nodes[is_new] - kind.count)]
        return _united(*parts).take(np.argsort(np.argsort(is_new, kind="stable")))

    def _add_nodes(self, additions: Additions, kind: NodeType, table: Table) -> None:
        if not table.num_rows:
            return
        ids = read_node_ids(table, self._column(table, kind, "id", 0)).whole()
        nodes = self._numbers(ids, kind, additions)
        additions.new_ids[kind.name] = ids.filter(nodes < 0)
        nodes[nodes < 0] = kind.count + np.arange(np.count_nonzero(nodes < 0))
        self._add_features(additions, kind, table, nodes)

    def _add_features(
        self, additions: Additions, kind: NodeType, table: Table, nodes: np.ndarray
    ) -> None:
        if (attribute := kind.attribute(FEATURES)) is None:
            return
        # What came from a .npy file is one list for each node here.
        names = dict.fromkeys(FEATURES if name == ".npy" else name for name in attribute.columns)
        columns = [_required(table, [name]) for name in names]
        fill = self._store.roles(kind).get("fill_missing")
        matrix = self._features(kind, table, columns, fill)
        if matrix.width != attribute.width:
            raise InputError(
                f"{table.name} has {counted(matrix.width, 'feature')} for each node, but the graph "
                f"has {attribute.width:,}."
            )
        values = as_if_stored(matrix.whole(), matrix.dtype.name, attribute.dtype)
        additions.features[kind.name] = nodes, values

    def _features(
        self, kind: NodeType, table: Table, columns: list[str], fill: float | None
    ) -> Matrix | EncodedRows:
        if kind.name not in self._encoders:
            stored = self._store.encoders(kind)
            self._encoders[kind.name] = from_bytes(stored) if stored else []
        if not (encoders := self._encoders[kind.name]):
            return Matrix(table, columns, "Mend the values.", fill=fill)
        if len(columns) > len(encoders):  # The last one is in place of .npy files.
            rest = Matrix(table, columns[-1:], "Mend the values.").width
            encoders = [*encoders, Encoder(FEATURES, "plain", rest)]
        return EncodedRows(table, encoders, columns, fill)

    def _add_edges(self, additions: Additions, edges: EdgeType, table: Table) -> None:
        store = self._store
        if not table.num_rows:
            return
        ends = []
        for place, (role, name) in enumerate((("src", edges.src), ("dst", edges.dst))):
            kind, column = store.node_type(name), self._column(table, edges, role, place)
            if self._store.roles(kind).get("from_edges"):
                self._add_ends(additions, kind, read_ids(table, column))
            ends.append(self._nodes_in(table, column, kind, additions))
        pairs, read_as = np.stack(ends), self._store.roles(edges)
        rows, date_format = np.arange(table.num_rows), read_as.get("date_format")
        given = [name for name in self._optional if table.find([name], "its exact name")]
        names = [name for name in (*self._edge_columns, *given) if edges.attribute(name)]
        count = table.num_rows  # of the pairs that are no reverses
        sources = {each.name: each.source for each in edges.attributes}
        columns = {name: _values_of(table, sources[name], date_format) for name in names}
        if "directed" in read_as:  # Edges that came from no table were kept exactly as given.
            is_symmetric = edges.src == edges.dst and not read_as["directed"]
            rows, turning = without_repeats(
                store, edges, pairs, table, date_format, symmetric=is_symmetric
            )
            if len(turning):
                own_columns = {name: values.take(turning) for name, values in columns.items()}
                additions.other_ways[edges.key] = pairs[:, turning], own_columns
            pairs, count = pairs[:, rows], len(rows)
            if is_symmetric:
                rows = np.concatenate([rows, rows[pairs[0] != pairs[1]]])
                pairs = np.concatenate([pairs, pairs[::-1, pairs[0] != pairs[1]]], 1)
        for other in store.edge_types:
            is_reverse = (other.dst, other.reverse_of, other.src) == edges.key
            if other == edges or is_reverse:
                own = pairs[::-1] if is_reverse else pairs
                order = own[1].argsort(kind="stable")
                additions.edges[other.key] = own[:, order]
                additions.are_reverses[other.key] = order >= count
                additions.edge_columns[other.key] = {
                    name: values.take(rows[order]) for name, values in columns.items()
                }

    def _add_ends(self, additions: Additions, kind: NodeType, ends: pa.Array) -> None:
        """For a type whose nodes are whatever its edges name."""
        unknown = ends.filter(self._numbers(ends, kind, additions) < 0).drop_null()
        if len(unknown):
            new = pc.unique(unknown).sort()
            earlier = additions.new_ids.get(kind.name, ())
            additions.new_ids[kind.name] = _united(earlier, new) if len(earlier) else new

    def _nodes_in(
        self, table: Table, column: str, kind: NodeType, additions: Additions
    ) -> np.ndarray:
        ids = read_ids(table, column)
        nodes = self._numbers(ids, kind, additions)
        if (row := cells.first_true(nodes < 0)) is None:
            return nodes
        if not ids[row].is_valid:
            raise InputError(f'{table.at(row)}: "{column}" is empty.')
        of = f' "{kind.name}"' if self._store.typed else ""
        count = counted(int(np.count_nonzero(nodes < 0)), "such row")
        raise InputError(
            f'{table.at(row)}: the graph has no{of} node "{ids[row]}" ({count}). Check the id, or '
            "add the node."
        )

    def _numbers(self, ids: pa.Array, kind: NodeType, additions: Additions) -> np.ndarray:
        """-1 for an id that is neither stored nor new."""
        nodes = np.array(self._search(kind).rows_of(ids).fill_null(-1), np.int64)
        if len(new := additions.new_ids.get(kind.name, ())) and (nodes < 0).any():
            among_new = np.array(rows_of(ids, new).fill_null(-1), np.int64)
            nodes = np.where((nodes < 0) & (among_new >= 0), kind.count + among_new, nodes)
        return nodes

    def _search(self, kind: NodeType) -> IdSearch:
        if kind.name not in self._searches:
            self._searches.setdefault(kind.name, IdSearch(self._store.ids(kind)))
        return self._searches[kind.name]

    def _names(self, rows: RowType, role: str) -> list[str]:
        return list(filter(None, [self._store.roles(rows).get(role), *USUAL_NAMES[role]]))

    def _open(
        self, workspace: Workspace, source: Any, noun: str, rows: RowType, *roles: str
    ) -> Table:
        expected = [name for role in roles for name in self._names(rows, role)]
        earlier = self._store.roles(rows)
        said = {name: earlier[name] for name in ("decimal", "encoding", "quote") if name in earlier}
        table = Table.open(workspace, source, noun, expected, TextOptions(**said))
        keys = [
            edges.name
            for edges in self._store.edge_types
            if edges.src == rows.name and not edges.reverse_of
        ]
        keys += [earlier.get(role) or "" for role in roles]
        join_keys(
            table,
            [key for key in keys if all(table.find([part.strip()], "") for part in key.split("+"))],
        )
        table.recall(deepcopy(earlier.get("judged", {})))
        return table

    def _column(self, table: Table, rows: RowType, role: str, place: int) -> str:
        return _required(table, self._names(rows, role) if table.has_header else [str(place + 1)])

    def _node_tables(self, given: Any) -> list[tuple[NodeType, Any]]:
        store = self._store
        if store.typed and isinstance(given, Mapping):
            return [(store.node_type(name), source) for name, source in given.items()]
        return [] if given is None else [(store.nodes, given)]

    def _edge_tables(self, given: Any) -> list[tuple[EdgeType, Any]]:
        if given is None:
            return []
        types = [
            e for e in self._store.edge_types if not e.reverse_of and e.dst != self._store.asked
        ]
        by_name = given if self._store.typed and isinstance(given, Mapping) else {None: given}
        found: dict[str, tuple[EdgeType, Any]] = {}
        for name, source in by_name.items():
            named = [edges for edges in types if name in (None, edges.name, edges.key)]
            if len(named) != 1 or named[0].folder in found:
                raise InputError(
                    f"edges must be a dict with one table for each edge type, by its name or its "
                    f"key among {[edges.key for edges in types]}, not {name or 'one table'!r}."
                )
            found[named[0].folder] = named[0], source
        return list(found.values())


def _required(table: Table, names: list[str]) -> str:
    if (column := table.find(names, "its exact name")) is None:
        shown = ", ".join(f'"{name[:60]}"' for name in table.columns[:12]) or "none"
        raise InputError(f'{table.name} has no column "{names[0]}". Its columns are {shown}.')
    return column


def _values_of(table: Table, name: str, date_format: str | None) -> pa.Array:
    column = read_attribute(table, _required(table, [name]), date_format)
    if column is None or column.attribute.shape:
        return pa.nulls(table.num_rows, pa.float64())
    values = column.values(table.num_rows)
    if column.categories is None:
        return pa.array(values)
    return column.categories.whole().take(pa.array(values, mask=values < 0))


def _united(first: pa.Array, second: pa.Array) -> pa.Array:
    """In the first one's type, or as text if that cannot hold the second."""
    try:
        return pa.concat_arrays([first, second.cast(first.type)])
    except pa.ArrowException:
        return pa.concat_arrays([first.cast(pa.string()), second.cast(pa.string())])
