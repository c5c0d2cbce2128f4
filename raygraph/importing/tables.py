"""Import from node tables and edge tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.attributes import Values, read_attribute
from raygraph.importing.edges import arrange, distinct_rows
from raygraph.importing.ids import distinct_ids, read_ids, rows_of, unknown
from raygraph.importing.nodes import (
    bare_nodes,
    listed,
    open_table,
    read_nodes,
    report_unused,
    role_of,
)
from raygraph.importing.options import TableOptions
from raygraph.importing.write import EdgeInput, GraphInput
from raygraph.progress import counted
from raygraph.store.graph_writer import Nodes
from raygraph.store.schema import PLAIN_EDGES


@dataclass(frozen=True)
class Given:
    source: Any  # None for nodes that are known only from their edges
    options: TableOptions


def read_tables(
    nodes: Mapping[str, Given], edges: Mapping[tuple[str, str, str], Given]
) -> GraphInput:
    tables = {key: _EdgeTable(given) for key, given in edges.items()}
    found, names = {}, {}
    for kind, given in nodes.items():
        if given.source is not None:
            table = open_table(
                given.source, "the node table", given.options, "id", "label", "split"
            )
            found[kind], names[kind] = read_nodes(kind, table, given.options), table.name
    for kind in dict.fromkeys([*nodes, *(end for key in edges for end in key[::2])]):
        if kind not in found:
            ends = [
                e
                for key, table in tables.items()
                for k, e in zip(key[::2], table.ends, strict=True)
                if k == kind
            ]
            if not sum(len(each) - each.null_count for each in ends):
                raise InputError(f'There are no edges to take the nodes "{kind}" from.')
            options = nodes[kind].options if kind in nodes else TableOptions()
            found[kind], names[kind] = bare_nodes(kind, distinct_ids(ends), options), "the nodes"
    stored = [each for key in edges for each in tables.pop(key).arranged(key, found, names)]
    if len({each.key for each in stored}) < len(stored):
        raise InputError(
            "An edge type is named like the reverse of another. Mark them as directed."
        )
    return GraphInput(list(found.values()), stored)


def edges_among(nodes: Nodes, given: Given, attributes: Sequence[Values]) -> list[EdgeInput]:
    """For a homogeneous graph whose nodes and edge attributes come from elsewhere."""
    return _EdgeTable(given, attributes).arranged(
        PLAIN_EDGES, {nodes.name: nodes}, {nodes.name: "the nodes"}
    )


class _EdgeTable:
    def __init__(self, given: Given, attributes: Sequence[Values] = ()) -> None:
        self._attributes = attributes
        self._options = options = given.options
        self._table = table = open_table(given.source, "the edge table", options, "src", "dst")
        self._columns: list[str] = []
        self.ends = [pa.array([], pa.int64())] * 2
        if table.columns:
            self._columns = [role_of(table, options, "src", 0), role_of(table, options, "dst", 1)]
            if self._columns[0] == self._columns[1]:
                raise InputError(
                    f'--src and --dst both name "{self._columns[0]}". An edge needs two columns.'
                )
            self.ends = [read_ids(table, column) for column in self._columns]

    def arranged(
        self, key: tuple[str, str, str], nodes: Mapping[str, Nodes], names: Mapping[str, str]
    ) -> list[EdgeInput]:
        table, options = self._table, self._options
        src, dst = (
            self._rows(side, nodes[key[2 * side]].ids, names[key[2 * side]]) for side in (0, 1)
        )
        others = [column for column in table.columns if column not in self._columns]
        attributes = [
            found for name in others if (found := read_attribute(table, name, options.date_format))
        ]
        for name, given, _ in self._attributes:
            if len(given) != len(src):
                raise InputError(
                    f'There are {len(given):,} rows of "{name}" for {len(src):,} edges.'
                )
        attributes += self._attributes
        if dangling := int(np.count_nonzero((src < 0) | (dst < 0))):
            kept = np.flatnonzero((src >= 0) & (dst >= 0))
            src, dst = src[kept], dst[kept]
            attributes = [
                Values(name, values[kept], categories) for name, values, categories in attributes
            ]

        size, within = (len(nodes[key[0]].ids), len(nodes[key[2]].ids)), key[0] == key[2]
        values = [attribute.values for attribute in attributes]
        rows = distinct_rows(src, dst, size, values, directed=options.directed or not within)
        forward = arrange(src, dst, size, rows, add_reverses=within and not options.directed)
        how = dict(zip(("src", "dst"), self._columns, strict=False))
        read_as = {**how, "directed": bool(options.directed), "date_format": options.date_format}
        stored = [EdgeInput(key, forward, attributes, table=read_as)]
        if not within and not options.directed:
            backward = arrange(dst, src, size[::-1], rows, add_reverses=False)
            backward = replace(backward, reversed=~backward.reversed)
            stored.append(
                EdgeInput((key[2], f"rev_{key[1]}", key[0]), backward, attributes, key[1])
            )
        self._report(dangling, len(src) - len(rows), stored, [each.name for each in attributes])
        return stored

    def _rows(self, side: int, ids: pa.Array, where: str) -> np.ndarray:
        ends, self.ends[side] = self.ends[side], None
        rows = rows_of(ends, ids)
        if rows.null_count and (not self._options.drop_dangling or rows.null_count == len(rows)):
            fault = unknown(self._table, self._columns[side], ends, rows, ids, where)
            remedy = (
                "No edge would be left"
                if self._options.drop_dangling
                else "Add the nodes, or pass --drop-dangling"
            )
            raise InputError(f"{fault} {remedy}.")
        return rows.fill_null(-1).to_numpy()

    def _report(
        self, dangling: int, repeats: int, stored: Sequence[EdgeInput], names: list[str]
    ) -> None:
        reverses = counted(
            sum(int(each.arranged.reversed.sum()) for each in stored), "reverse edge"
        )
        steps = [f"read {self._table.num_rows:,}"]
        steps += [f"dropped {dangling:,} dangling"] * self._options.drop_dangling
        steps.append(f"merged {counted(repeats, 'repeat')}")
        steps.append(
            "kept their direction"
            if self._options.directed
            else f"added {reverses} (--directed adds none)"
        )
        attributes = f"; attributes {listed(names)}" if names else ""
        ends = f" from {self._columns[0]} to {self._columns[1]}" * (
            self._columns not in ([], ["src", "dst"])
        )
        kind = "" if (key := stored[0].key) == PLAIN_EDGES else f" ({' '.join(key)})"
        progress.say(f"Edges{kind}{ends}: {', '.join(steps)}{attributes}.")
        report_unused(self._table, [*self._columns, *names])
