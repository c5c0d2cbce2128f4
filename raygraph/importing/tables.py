"""Import from node tables and edge tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.database import Given, RowTimes
from raygraph.importing.edge_table import EdgeTable
from raygraph.importing.edges import EdgeInput
from raygraph.importing.ids import Ids, ids_of_ends
from raygraph.importing.link_period import last_training_time
from raygraph.importing.nodes import (
    Context,
    bare_ids,
    bare_nodes,
    open_table,
    read_id_column,
    read_nodes,
)
from raygraph.importing.options import StoreOptions, TableOptions
from raygraph.importing.readers.table import Table
from raygraph.importing.references import reference_edges
from raygraph.importing.sides import are_two_types
from raygraph.importing.targets import Targets
from raygraph.importing.write import GraphInput
from raygraph.progress import listed
from raygraph.store.graph_writer import Nodes
from raygraph.store.recipe import Recipe
from raygraph.store.schema import ASKED, PLAIN_EDGES, PLAIN_NODES, TARGETS, EdgeKey
from raygraph.store.tasks import LINK
from raygraph.store.workspace import Workspace

_OF_NODES = ("features", "label", "split", "attributes")


def read_tables(
    workspace: Workspace,
    nodes: Mapping[str, Given],
    edges: Mapping[EdgeKey, Given],
    targets: Given | None = None,
    *,
    like: Recipe | None = None,
    shares: tuple[float, float] | None = None,
) -> GraphInput:
    """`shares` are those of validation and testing, for targets or links without a split."""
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
        asked = Targets(workspace, targets, shares or StoreOptions.split_shares, earlier)
    roles = "id", "label", "split"
    of_nodes = {
        kind: open_table(workspace, given.source, "the node table", given.options, *roles)
        for kind, given in nodes.items()
        if given.source is not None
    }
    columns, ids = _read_ids(nodes, of_nodes, tables, targets)
    row_times = RowTimes(of_nodes, nodes, by_name=has_targets)
    times = {kind: own for kind in of_nodes if (own := row_times.of(kind)) is not None}

    @cache
    def arranged() -> list[EdgeInput]:
        return [each for key, table in tables.items() for each in table.arranged(key, ids)]

    end = asked.end if asked else None
    if not has_targets and like is None and any(_encodes_for_links(nodes[kind]) for kind in times):
        whole = {kind: own.values(ids[kind].count) for kind, own in times.items()}
        end = last_training_time(arranged(), whole, shares)
    found = {}
    for kind, table in of_nodes.items():
        given, touching = nodes[kind], (key for key in tables if kind in key[::2])
        context = Context(
            time=times.get(kind),
            has_targets=has_targets,
            end=end,
            foreign_keys=[table.require(column, '"references"') for column in given.references],
            keys=[column for key in touching if key != PLAIN_EDGES for column in tables[key].ends],
        )
        found[kind] = read_nodes(
            kind, table, columns[kind], ids[kind], given.options, like, context
        )
    for kind in [kind for kind in ids if kind not in of_nodes]:
        options = nodes[kind].options if kind in nodes else TableOptions()
        found[kind] = bare_nodes(workspace, kind, ids[kind], options)
    stored = list(arranged())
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


def _encodes_for_links(given: Given) -> bool:
    return given.options.task == LINK and given.options.kinds is not None


def _read_ids(
    nodes: Mapping[str, Given],
    of_nodes: Mapping[str, Table],
    of_edges: Mapping[EdgeKey, EdgeTable],
    targets: Given | None,
) -> tuple[dict[str, str | None], dict[str, Ids]]:
    """Each node table's id column, and each type's ids."""
    columns: dict[str, str | None] = {}
    ids: dict[str, Ids] = {}
    ends: dict[str, list[tuple[Table, str]]] = defaultdict(list)  # the columns that name each type
    for key, edges in of_edges.items():
        for kind, column in zip(key[::2], edges.ends, strict=False):
            ends[kind].append((edges.table, column))
    for kind, column, parent in _references(nodes):
        ends[parent].append((of_nodes[kind], of_nodes[kind].require(column, '"references"')))
    for kind, table in of_nodes.items():
        is_named = kind in ends or (targets is not None and targets.node_type == kind)
        is_needed = is_named or not nodes[kind].references
        columns[kind], ids[kind] = read_id_column(table, nodes[kind].options, is_needed=is_needed)
    for kind in dict.fromkeys([*nodes, *(end for key in of_edges for end in key[::2])]):
        if kind not in ids:
            named = [(table, column) for table, column in ends[kind] if table.num_rows]
            if not named or not (bare := ids_of_ends(named)).count:
                raise InputError(f'There are no edges to take the nodes "{kind}" from.')
            options = nodes[kind].options if kind in nodes else TableOptions()
            ids[kind] = bare_ids(bare, options)
    return columns, ids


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
