"""Import from node tables and edge tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.attributes import read_attribute
from raygraph.importing.edges import EdgeInput, merged_edges
from raygraph.importing.ids import Ids, ids_of_ends, unknown
from raygraph.importing.like import with_roles
from raygraph.importing.matching import combined, matching_tasks
from raygraph.importing.nodes import (
    bare_nodes,
    open_table,
    read_nodes,
    report_unused,
    role_of,
)
from raygraph.importing.options import TableOptions
from raygraph.importing.readers.table import Hits
from raygraph.importing.sides import are_two_types
from raygraph.importing.write import GraphInput
from raygraph.progress import counted, listed
from raygraph.store.columns import Column
from raygraph.store.graph_writer import Nodes
from raygraph.store.recipe import Recipe, Roles
from raygraph.store.schema import PLAIN_EDGES, PLAIN_NODES
from raygraph.store.tasks import LINK
from raygraph.store.workspace import Workspace

_OF_NODES = ("features", "label", "split", "attributes")


@dataclass(frozen=True)
class Given:
    source: Any  # None for nodes that are known only from their edges
    options: TableOptions

    def like(self, roles: Roles) -> "Given":
        return Given(self.source, with_roles(self.options, roles))


def read_tables(
    workspace: Workspace,
    nodes: Mapping[str, Given],
    edges: Mapping[tuple[str, str, str], Given],
    like: Recipe | None = None,
) -> GraphInput:
    if like is not None:
        if list(edges) == [PLAIN_EDGES] and like.has_two_bare_types and not _has_nodes(nodes):
            nodes, edges = {}, dict.fromkeys(like.edges, edges[PLAIN_EDGES])
        like.check_types(set(nodes), set(edges))
        nodes = {kind: given.like(like.nodes[kind]) for kind, given in nodes.items()}
        edges = {key: given.like(like.edges[key]) for key, given in edges.items()}
    tables = {key: EdgeTable(workspace, given) for key, given in edges.items()}
    if list(tables) == [PLAIN_EDGES] and _are_two_types(nodes, tables[PLAIN_EDGES]):
        src, dst = tables[PLAIN_EDGES].ends
        progress.say(
            f'"{src}" and "{dst}" are two types of node. If they are one, say so in a --schema.'
        )
        nodes, edges = {}, {(src, "to", dst): edges[PLAIN_EDGES]}
        tables = {(src, "to", dst): tables[PLAIN_EDGES]}
    found: dict[str, Nodes] = {}
    ids: dict[str, Ids] = {}
    for kind, given in nodes.items():
        if given.source is not None:
            roles = "id", "label", "split"
            table = open_table(workspace, given.source, "the node table", given.options, *roles)
            keys = [
                column
                for key, other in tables.items()
                if kind in key[::2] and key != PLAIN_EDGES
                for column in other.ends
            ]
            found[kind], ids[kind] = read_nodes(kind, table, given.options, keys, like)
    for kind in dict.fromkeys([*nodes, *(end for key in edges for end in key[::2])]):
        if kind not in found:
            ends = [
                (other.table, column)
                for key, other in tables.items()
                for end, column in zip(key[::2], other.ends, strict=False)
                if end == kind and other.table.num_rows
            ]
            if not ends or not (named := ids_of_ends(ends)).count:
                raise InputError(f'There are no edges to take the nodes "{kind}" from.')
            options = nodes[kind].options if kind in nodes else TableOptions()
            found[kind], ids[kind] = bare_nodes(workspace, kind, named, options)
    stored = [each for key, table in tables.items() for each in table.arranged(key, ids)]
    if len({each.key for each in stored}) < len(stored):
        raise InputError(
            "An edge type is named like the reverse of another. Mark them as directed."
        )
    return GraphInput(list(found.values()), stored)


def _are_two_types(nodes: Mapping[str, Given], edges: "EdgeTable") -> bool:
    is_for_links = PLAIN_NODES in nodes and nodes[PLAIN_NODES].options.task == LINK
    is_open = is_for_links and not _has_nodes(nodes) and edges.table.num_rows > 0
    return is_open and are_two_types(edges.table, *edges.ends)


def _has_nodes(nodes: Mapping[str, Given]) -> bool:
    """Whether there is a node table, or an option that needs one."""
    return any(
        given.source is not None or any(getattr(given.options, name) for name in _OF_NODES)
        for given in nodes.values()
    )


class EdgeTable:
    def __init__(self, workspace: Workspace, given: Given) -> None:
        self._options = options = given.options
        self.table = table = open_table(
            workspace, given.source, "the edge table", options, "src", "dst"
        )
        self.ends: list[str] = []  # the columns of the sources and the destinations
        if table.columns:
            self.ends = [role_of(table, options, "src", 0), role_of(table, options, "dst", 1)]
            if self.ends[0] == self.ends[1]:
                raise InputError(
                    f'--src and --dst both name "{self.ends[0]}". An edge needs two columns.'
                )

    def arranged(
        self, key: tuple[str, str, str], nodes: Mapping[str, Ids], extras: Sequence[Column] = ()
    ) -> list[EdgeInput]:
        """The edge type, and maybe its reverse. `extras` are attributes from elsewhere."""
        table, options, ids = self.table, self._options, (nodes[key[0]], nodes[key[2]])
        others = [column for column in table.columns if column not in self.ends]
        attributes = [
            found for name in others if (found := read_attribute(table, name, options.date_format))
        ]
        attributes += extras
        within, dangling = key[0] == key[2], []

        def check(results: list[Any]) -> None:
            *by_side, either = combined(results)
            for column, side, hits in zip(self.ends, ids, by_side, strict=False):
                self._check_known(column, side, hits)
            dangling.append(either.rows)

        edges = merged_edges(
            table.workspace,
            matching_tasks(table, self.ends, ids, attributes),
            size=(ids[0].count, ids[1].count),
            num_rows=table.num_rows,
            attributes=attributes,
            add_reverses=within and not options.directed,
            check=check,
        )
        how = dict(zip(("src", "dst"), self.ends, strict=False))
        forward = EdgeInput(
            key=key,
            edges=edges,
            num_rows=table.num_rows,
            attributes=attributes,
            has_reverses=not options.directed,
            table={**how, "directed": bool(options.directed), "date_format": options.date_format},
        )
        self._report(forward, dangling[0])
        return (
            [forward] if within or options.directed else [forward, forward.flipped(table.workspace)]
        )

    def _check_known(self, column: str, ids: Ids, missing: Hits) -> None:
        drops = self._options.drop_dangling
        if missing.rows and (not drops or missing.rows == self.table.num_rows):
            fault = unknown(self.table, column, missing.first, missing.rows, ids)
            remedy = "No edge would be left" if drops else "Add the nodes, or pass --drop-dangling"
            raise InputError(f"{fault} {remedy}.")

    def _report(self, forward: EdgeInput, dangling: int) -> None:
        def questions(chunk: pa.RecordBatch, _: int) -> dict[str, Any]:
            return {"turned": chunk[0].to_numpy() & 1}

        turned = forward.edges.table.survey(["tag"], questions)["turned"].rows
        kept = forward.edges.count - turned
        steps = [f"read {self.table.num_rows:,}"]
        if self._options.drop_dangling:
            steps.append(f"dropped {dangling:,} dangling")
        steps.append(f"merged {counted(self.table.num_rows - dangling - kept, 'repeat')}")
        reverses = counted(turned if forward.key[0] == forward.key[2] else kept, "reverse edge")
        steps.append(
            "kept their direction"
            if self._options.directed
            else f"added {reverses} (--directed adds none)"
        )
        names = [column.attribute.name for column in forward.attributes]
        attributes = f"; attributes {listed(names)}" if names else ""
        is_usual = self.ends in ([], ["src", "dst"])
        ends = (
            ""
            if is_usual or tuple(self.ends) == forward.key[::2]
            else f" from {self.ends[0]} to {self.ends[1]}"
        )
        kind = "" if forward.key == PLAIN_EDGES else f" ({' '.join(forward.key)})"
        progress.say(f"Edges{kind}{ends}: {', '.join(steps)}{attributes}.")
        report_unused(self.table, [*self.ends, *names])
