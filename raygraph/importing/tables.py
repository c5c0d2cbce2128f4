"""Import from node tables and edge tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.attributes import read_attribute
from raygraph.importing.database import Given, RowTimes, time_column
from raygraph.importing.edges import EdgeInput, merged_edges
from raygraph.importing.ids import Ids, ids_of_ends, unknown
from raygraph.importing.matching import combined, matching_tasks
from raygraph.importing.nodes import (
    Context,
    bare_nodes,
    open_table,
    read_nodes,
    report_unused,
    role_of,
)
from raygraph.importing.options import TableOptions
from raygraph.importing.readers.table import Hits, Table
from raygraph.importing.references import reference_edges
from raygraph.importing.row_times import own_time
from raygraph.importing.sides import are_two_types
from raygraph.importing.targets import Targets
from raygraph.importing.write import GraphInput
from raygraph.progress import counted, listed
from raygraph.store.columns import Column
from raygraph.store.graph_writer import Nodes
from raygraph.store.recipe import Recipe
from raygraph.store.schema import ASKED, PLAIN_EDGES, PLAIN_NODES, TARGETS, TIME
from raygraph.store.tasks import LINK
from raygraph.store.workspace import Workspace

EdgeKey = tuple[str, str, str]

_OF_NODES = ("features", "label", "split", "attributes")


def read_tables(
    workspace: Workspace,
    nodes: Mapping[str, Given],
    edges: Mapping[EdgeKey, Given],
    targets: Given | None = None,
    *,
    like: Recipe | None = None,
    shares: tuple[float, float] = (0.2, 0.2),
) -> GraphInput:
    """`shares` are those of validation and testing, for targets without a split."""
    if like is not None:
        nodes, edges, targets = _like(like, nodes, edges, targets)
    has_targets = targets is not None
    tables = {key: EdgeTable(workspace, given, has_targets) for key, given in edges.items()}
    if list(tables) == [PLAIN_EDGES] and _are_two_types(nodes, tables[PLAIN_EDGES]):
        src, dst = tables[PLAIN_EDGES].ends
        progress.say(
            f'"{src}" and "{dst}" are two types of node. If they are one, say so in a --schema.'
        )
        nodes, tables = {}, {(src, "to", dst): tables[PLAIN_EDGES]}
    asked = None
    if targets is not None:
        earlier = like.nodes[TARGETS] if like else {}
        asked = Targets(workspace, targets, shares, earlier)
    roles = "id", "label", "split"
    of_nodes = {
        kind: open_table(workspace, given.source, "the node table", given.options, *roles)
        for kind, given in nodes.items()
        if given.source is not None
    }
    found, ids = _read_nodes(workspace, nodes, of_nodes, tables, like, targets, asked)
    stored = [each for key, table in tables.items() for each in table.arranged(key, ids)]
    for key in _references(nodes):
        table, drops = of_nodes[key[0]], nodes[key[0]].options.drop_dangling
        column = table.require(key[1], '"references"')
        stored += reference_edges(table, column, key, ids[key[2]], drops=drops)
    if targets is not None and asked is not None:
        found[TARGETS], asking = asked.stored(str(targets.node_type), ids[str(targets.node_type)])
        stored.append(asking)
    if len({each.key for each in stored}) < len(stored):
        raise InputError(
            "An edge type is named like the reverse of another. Mark them as directed."
        )
    _check_times(list(found.values()), stored)
    return GraphInput(list(found.values()), stored)


def _like(
    like: Recipe, nodes: Mapping[str, Given], edges: Mapping[EdgeKey, Given], targets: Given | None
) -> tuple[dict[str, Given], dict[EdgeKey, Given], Given | None]:
    if list(edges) == [PLAIN_EDGES] and like.has_two_bare_types and not _has_nodes(nodes):
        nodes, edges = {}, dict.fromkeys(like.edges, edges[PLAIN_EDGES])
    asking = [(str(targets.node_type), ASKED, TARGETS)] if targets else []
    like.check_types(set(nodes), {*edges, *_references(nodes), *asking})
    return (
        {kind: given.like(like.nodes[kind]) for kind, given in nodes.items()},
        {key: given.like(like.edges[key]) for key, given in edges.items()},
        targets and targets.like(like.nodes[TARGETS]),
    )


def _references(nodes: Mapping[str, Given]) -> list[EdgeKey]:
    return [(kind, *each) for kind, given in nodes.items() for each in given.references.items()]


def _read_nodes(
    workspace: Workspace,
    nodes: Mapping[str, Given],
    of_nodes: Mapping[str, Table],
    of_edges: Mapping[EdgeKey, "EdgeTable"],
    like: Recipe | None,
    targets: Given | None,
    asked: Targets | None,
) -> tuple[dict[str, Nodes], dict[str, Ids]]:
    found: dict[str, Nodes] = {}
    ids: dict[str, Ids] = {}
    ends: dict[str, list[tuple[Table, str]]] = defaultdict(list)  # the columns that name each type
    for key, edges in of_edges.items():
        for kind, column in zip(key[::2], edges.ends, strict=False):
            ends[kind].append((edges.table, column))
    for kind, column, parent in _references(nodes):
        ends[parent].append((of_nodes[kind], of_nodes[kind].require(column, '"references"')))
    times = RowTimes(of_nodes, nodes, by_name=asked is not None)
    for kind, table in of_nodes.items():
        given = nodes[kind]
        keys = [
            c
            for key, e in of_edges.items()
            if kind in key[::2] and key != PLAIN_EDGES
            for c in e.ends
        ]
        is_named = kind in ends or (targets is not None and targets.node_type == kind)
        context = Context(
            time=times.of(kind),
            has_targets=asked is not None,
            end=asked.end if asked else None,
            foreign_keys=[table.require(column, '"references"') for column in given.references],
            needs_id=is_named or not given.references,
        )
        found[kind], ids[kind] = read_nodes(kind, table, given.options, keys, like, context)
    for kind in dict.fromkeys([*nodes, *(end for key in of_edges for end in key[::2])]):
        if kind not in found:
            named = [(table, column) for table, column in ends[kind] if table.num_rows]
            if not named or not (bare := ids_of_ends(named)).count:
                raise InputError(f'There are no edges to take the nodes "{kind}" from.')
            options = nodes[kind].options if kind in nodes else TableOptions()
            found[kind], ids[kind] = bare_nodes(workspace, kind, bare, options)
    return found, ids


def _check_times(nodes: Sequence[Nodes], edges: Sequence[EdgeInput]) -> None:
    columns = {each.name: each.columns for each in nodes}
    columns |= {e.key[1]: e.attributes for e in edges if e.attributes and not e.reverse_of}
    units = {
        name: c.attribute.task for name, own in columns.items() for c in own if c.attribute.task
    }
    if len(set(units.values())) > 1:
        shown = ", ".join(f"{name} has {unit}" for name, unit in units.items())
        raise InputError(f"Dates and numbers cannot be compared as times, and {shown}.")
    if list(units) == [TARGETS]:
        raise InputError(
            'Only the targets have times, so each would see all rows. Name the "time" of each '
            "table whose rows appear over time."
        )
    if TARGETS in units and (
        always := [n.name for n in nodes if n.columns and n.name not in units]
    ):
        progress.say(f"Without a time, and so known to every target: {listed(always)}.")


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
    def __init__(self, workspace: Workspace, given: Given, has_targets: bool = False) -> None:
        self._options = options = given.options
        self.table = table = open_table(
            workspace, given.source, "the edge table", options, "src", "dst"
        )
        self._time = time_column(table, given, by_name=has_targets) if table.num_rows else None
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
        others = [column for column in table.columns if column not in (*self.ends, self._time)]
        others = [column for column in others if column != TIME or self._time is None]
        attributes = [
            found for name in others if (found := read_attribute(table, name, options.date_format))
        ]
        attributes += extras
        attributes += [own_time(table, self._time, options.date_format)] if self._time else []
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
        report_unused(self.table, [*self.ends, self._time, *names])
