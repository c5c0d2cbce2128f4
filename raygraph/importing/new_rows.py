"""New rows of a database, with their references and their times."""

from typing import Any

import numpy as np
import pyarrow as pa

from raygraph.errors import InputError
from raygraph.importing.additions import Additions, StoredTables
from raygraph.importing.ids import read_ids
from raygraph.importing.meaning.times import check_one_clock
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.importing.row_times import finite_time
from raygraph.store.schema import TIME, EdgeType, NodeType
from raygraph.store.tasks import TARGETS
from raygraph.store.workspace import temporary_workspace


class NewRows(StoredTables):
    def additions(self, nodes: Any, edges: Any) -> Additions:
        additions, tables = Additions(), {}
        with temporary_workspace() as workspace:
            for kind, source in self._node_tables(nodes):
                if kind.name == TARGETS:
                    raise InputError("score takes the targets as its ids and its time.")
                table = self._open(workspace, source, f"the new {kind.name}", kind, "id")
                if table.num_rows:
                    self._add_rows(additions, kind, table)
                    tables[kind.name] = table
            for name, table in tables.items():
                for references in self._references(self._store.node_type(name)):
                    self._add_references(additions, references, table)
            for name in tables:
                self._times(additions, self._store.node_type(name), tables)
            for rows, source in self._edge_tables(edges):
                if not self._store.roles(rows):
                    raise InputError(
                        f"{rows.key} are references. Give the rows that have them as nodes."
                    )
                table = self._open(workspace, source, "the edge table", rows, "src", "dst")
                self._add_edges(additions, rows, table)
        return additions

    def _references(self, kind: NodeType) -> list[EdgeType]:
        store = self._store
        own = (e for e in store.edge_types if e.src == kind.name and e.dst != TARGETS)
        return [edges for edges in own if edges.reverse_of is None and not store.roles(edges)]

    def _add_rows(self, additions: Additions, kind: NodeType, table: Table) -> None:
        """Rows without an id go by their numbers. An event that is stored cannot be changed."""
        if self._references(kind) and table.find(self._names(kind, "id"), "its exact name") is None:
            numbers = kind.count + np.arange(table.num_rows)
            additions.new_ids[kind.name] = pa.array(numbers)
            self._add_features(additions, kind, table, numbers)
            return
        self._add_nodes(additions, kind, table)
        is_event = self._references(kind) or self._store.is_timed(kind)
        if is_event and len(additions.new_ids[kind.name]) < table.num_rows:
            raise InputError(
                f"The graph has some ids of {table.name} already. Leave those rows out, or import "
                "the changed tables with --like."
            )

    def _add_references(self, additions: Additions, edges: EdgeType, table: Table) -> None:
        store, column = self._store, table.require(edges.name, "its exact name")
        own, parent, ids = (
            store.node_type(edges.src),
            store.node_type(edges.dst),
            read_ids(table, column),
        )
        if store.roles(parent).get("from_edges"):
            self._add_ends(additions, parent, ids)
        parents = self._numbers(ids, parent, additions)
        is_null = cells.is_missing(ids) if cells.is_text(ids.type) else ~cells.is_valid(ids)
        if (row := cells.first_true((parents < 0) & ~is_null)) is not None:
            raise InputError(
                f'{table.at(row)}: {parent.name} has no "{ids[row]}". Mend it, or add that row.'
            )
        pairs = np.stack([own.count + np.arange(len(ids)), parents])[:, parents >= 0]
        for other in store.edge_types:
            is_reverse = (other.dst, other.reverse_of, other.src) == edges.key
            if other == edges or is_reverse:
                both = (
                    np.hstack([pairs, pairs[::-1]])
                    if own == parent
                    else pairs[:: 1 - 2 * is_reverse]
                )
                additions.edges[other.key] = both[:, both[1].argsort(kind="stable")]
                additions.edge_columns[other.key] = {}

    def _times(
        self, additions: Additions, kind: NodeType, tables: dict[str, Table]
    ) -> np.ndarray | None:
        """From the table's own column, or else the latest of the rows that each refers to."""
        store, attribute = self._store, kind.attribute(TIME)
        if attribute is None or not store.is_timed(kind) or kind.name not in tables:
            return None
        if kind.name in additions.times:
            return additions.times[kind.name]
        table = tables[kind.name]
        sources = [edges for edges in self._references(kind) if edges.name in attribute.columns]
        if not sources:
            column = table.require([*attribute.columns, TIME], "its exact name")
            time = finite_time(table, column, store.roles(kind).get("date_format"))
            times, stored = time.values(table.num_rows), store.times(kind)
            check_one_clock(
                {
                    kind.name: (str(store.time_unit), stored.min(), stored.max()),
                    table.name: (str(time.attribute.task), times.min(), times.max()),
                }
            )
        else:
            times = np.full(table.num_rows, store.shard(kind, TIME, 0).min())
        for edges in sources:
            parent, (rows, parents) = store.node_type(edges.dst), additions.edges[edges.key]
            if not store.is_timed(parent):
                raise InputError(
                    f"{kind.name} has its time from a column of {parent.name}. Import the new "
                    "rows with --like."
                )
            is_new, theirs = parents >= parent.count, store.times(parent).take(parents, mode="clip")
            if (new := self._times(additions, parent, tables)) is not None:
                theirs[is_new] = new[parents[is_new] - parent.count]
            np.maximum.at(times, rows - kind.count, theirs)
        additions.times[kind.name] = times
        return times
