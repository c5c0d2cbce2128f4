"""New graphs and new edges to ask about, beside a store that has such questions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph.errors import InputError
from raygraph.importing.additions import Additions, StoredTables
from raygraph.importing.ids import Ids, read_ids, rows_of
from raygraph.importing.labelled_edges import pair_ids
from raygraph.importing.meaning.times import check_one_clock
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.importing.row_times import finite_time
from raygraph.store.schema import FEATURES, PLAIN_EDGES, PLAIN_NODES, TIME, EdgeType, NodeType
from raygraph.store.workspace import temporary_workspace


class NewGraphs(StoredTables):
    def with_graphs(self, nodes: Any, edges: Any, graphs: Any) -> Additions:
        """The nodes and edges are all those of some new graphs."""
        store, additions = self._store, Additions()
        kind, asked = store.node_type(PLAIN_NODES), store.nodes
        (part_of,) = store.edges_into(asked)
        if nodes is None:
            if edges is not None or graphs is not None:
                raise InputError("A new graph needs its nodes.")
            return additions
        with temporary_workspace() as workspace:
            if graphs is not None:
                self._add_nodes(
                    additions, asked, self._open(workspace, graphs, "the graphs", asked, "id")
                )
            table = self._open(workspace, nodes, "the node table", kind, "id")
            column = self._column(table, kind, "graph", 1)
            if asked.attribute(FEATURES) is None:
                self._add_ends(additions, asked, read_ids(table, column))
            elif graphs is None:
                raise InputError(
                    "The run reads the graphs' own columns. Give their rows as graphs."
                )
            graph_of = self._nodes_in(table, column, asked, additions)
            if (row := cells.first_true(graph_of < asked.count)) is not None:
                raise InputError(
                    f'{table.at(row)}: there is a graph "{table.cell(column, row)}" already. Give '
                    "the new one another id."
                )
            self._add_nodes(additions, kind, table)
            _add(additions, part_of, kind.count + np.arange(table.num_rows), graph_of)
            if edges is not None:
                (within,) = store.edges_into(kind)
                table = self._open(workspace, edges, "the edge table", within, "src", "dst")
                self._add_edges(additions, within, table)
        src, dst = graph_of[additions.edges.get(PLAIN_EDGES, np.empty((2, 0), int)) - kind.count]
        if np.any(src != dst):
            ids = self._ids_of(np.array([src, dst])[:, (src != dst).argmax()], asked, additions)
            raise InputError(f'A new edge joins the graphs "{ids[0]}" and "{ids[1]}". Remove it.')
        return additions

    def _numbers(self, ids: pa.Array, kind: NodeType, additions: Additions) -> np.ndarray:
        """A new graph's nodes are all new, also where a stored graph has nodes with their ids."""
        if kind.name != PLAIN_NODES:
            return super()._numbers(ids, kind, additions)
        places = np.array(
            rows_of(ids, additions.new_ids.get(kind.name, ids[:0])).fill_null(-1), int
        )
        return np.where(places < 0, -1, kind.count + places)


class NewEdges(StoredTables):
    def with_edges(self, nodes: Any, edges: Any) -> tuple[Additions, dict[str, pa.Array]]:
        """A new question for each row of `edges`, and their `src` and `dst`."""
        store, asked, roles = self._store, self._store.nodes, self._store.roles(self._store.nodes)
        ends = store.edges_into(asked)
        if nodes is not None and not _is_by_type(nodes):
            nodes = {ends[0].src: nodes} if ends[0].src == ends[1].src else nodes
        additions, keys = self.additions(nodes, None), {}
        with temporary_workspace() as workspace:
            table = self._open(workspace, edges, "the edge table", asked, "src", "dst")
            if not table.num_rows:
                raise InputError(f"{table.name} has no rows, so there is nothing to score.")
            questions, hashed = asked.count + np.arange(table.num_rows), []
            for place, (role, end) in enumerate(zip(("src", "dst"), ends, strict=True)):
                kind, column = store.node_type(end.src), self._column(table, asked, role, place)
                if store.roles(kind).get("from_edges"):
                    self._add_ends(additions, kind, read_ids(table, column))
                _add(
                    additions, end, own := self._nodes_in(table, column, kind, additions), questions
                )
                keys[role] = ids = self._ids_of(own, kind, additions)
                hashed.append(Ids(count=0, type=ids.type, chunks=tuple).keys(ids))
            is_one_type = ends[0].src == ends[1].src
            additions.new_ids[asked.name] = pa.array(pair_ids(*hashed, is_one_type=is_one_type))
            self._add_features(additions, asked, table, questions)
            if store.is_timed(asked):
                additions.times[asked.name] = self._times(table)
            for other in store.edge_types:
                if list(other.key) == roles["key"]:
                    self._add_edges(additions, other, table)
        return additions, keys

    def _times(self, table: Table) -> np.ndarray:
        store, roles = self._store, self._store.roles(self._store.nodes)
        time = finite_time(
            table, self._column(table, store.nodes, TIME, 2), roles.get("date_format")
        )
        times, stored = (
            time.values(table.num_rows),
            store.values_at(store.nodes, TIME, np.array([0])),
        )
        check_one_clock(
            {
                "the stored edges": (str(store.time_unit), stored[0], stored[0]),
                "the new ones": (str(time.attribute.task), times.min(), times.max()),
            }
        )
        return times


def _is_by_type(nodes: Any) -> bool:
    """A dict of tables, and not a dict of columns."""
    return isinstance(nodes, Mapping) and not any(
        isinstance(each, list | tuple | range | np.ndarray | pa.Array) for each in nodes.values()
    )


def _add(additions: Additions, edges: EdgeType, src: np.ndarray, dst: np.ndarray) -> None:
    additions.edges[edges.key] = np.stack([src, dst])[:, dst.argsort(kind="stable")]
    additions.are_reverses[edges.key] = np.zeros(len(src), bool)
    additions.edge_columns[edges.key] = {}
