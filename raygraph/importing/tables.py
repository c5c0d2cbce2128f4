"""Import from node tables and edge tables."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.edge_table import EdgeTable
from raygraph.importing.edges import EdgeInput
from raygraph.importing.given import Given
from raygraph.importing.ids import Ids, ids_of_ends
from raygraph.importing.later_cells import Period
from raygraph.importing.link_period import last_training_time
from raygraph.importing.meaning.nulls import settle_key_nulls
from raygraph.importing.meaning.sides import are_two_types
from raygraph.importing.meaning.times import check_one_clock, times_in
from raygraph.importing.nodes import (
    Context,
    bare_ids,
    bare_nodes,
    named_columns,
    read_id_column,
    read_nodes,
)
from raygraph.importing.options import NONE, TableOptions
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.importing.references import reference_edges
from raygraph.importing.row_times import RowTimes, span_of
from raygraph.importing.target_leaks import Key, TargetLeaks
from raygraph.importing.targets import Shares, Targets
from raygraph.importing.write import GraphInput
from raygraph.progress import listed
from raygraph.store.columns import Column
from raygraph.store.recipe import Recipe
from raygraph.store.schema import ASKED, PLAIN_EDGES, PLAIN_NODES, EdgeKey
from raygraph.store.tasks import LINK, TARGETS
from raygraph.store.workspace import Workspace

_OF_NODES = ("features", "label", "split", "attributes")
_KINDS_OF_EDGES = ("skip", "category")


def read_tables(
    workspace: Workspace,
    nodes: Mapping[str, Given],
    edges: Mapping[EdgeKey, Given],
    targets: Given | None = None,
    *,
    flags: TableOptions,
    like: Recipe | None = None,
    shares: Shares = None,
) -> GraphInput:
    """`flags` are the options that were given for all tables.

    `shares` are those of validation and testing, for targets or links without a split.
    """
    if like is not None:
        nodes, edges, targets = _like(like, nodes, edges, targets)
    of_nodes = {
        kind: given.open(workspace, "the node table", "id", "label", "split")
        for kind, given in nodes.items()
        if given.source is not None
    }
    of_edges = {key: EdgeTable(workspace, given) for key, given in edges.items()}
    nodes = _with_own_kinds(flags.kinds or {}, nodes, of_nodes, of_edges)
    nodes, of_edges = _with_sides(nodes, of_edges)
    own_rows = None if targets else _asked_at_own_times(nodes, of_nodes, like)
    has_targets = targets is not None or own_rows is not None
    for each in of_edges.values():
        each.choose_columns(has_targets=has_targets)
    columns, ids = _read_ids(nodes, of_nodes, of_edges, targets)
    foreign_keys = {
        kind: [table.require(column, '"references"') for column in nodes[kind].references]
        for kind, table in of_nodes.items()
    }
    units = {}
    for kind, table in of_nodes.items():
        taken = columns[kind], *foreign_keys[kind], nodes[kind].optional(table, "label")
        units[kind] = times_in(table, [column for column in table.columns if column not in taken])
    row_times = RowTimes(of_nodes, nodes, ids, units, has_targets=has_targets)
    times = {kind: own for kind in of_nodes if (own := row_times.of(kind)) is not None}
    asked = None
    if targets is not None:
        asked = Targets.of_file(workspace, targets, ids[str(targets.node_type)], shares)
    elif own_rows is not None:
        asked = Targets.of_rows(
            of_nodes[own_rows], nodes[own_rows], own_rows, times[own_rows], shares
        )
    _check_times(workspace, times, ids, of_edges, asked, like)

    @cache
    def arranged() -> list[EdgeInput]:
        return [each for key, table in of_edges.items() for each in table.arranged(key, ids)]

    period = asked.period if asked else None
    in_time = (
        nodes[k].options
        for k in of_nodes
        if units[k] or (k in times and nodes[k].options.kinds is not None)
    )
    if not has_targets and like is None and any(options.task == LINK for options in in_time):
        whole = {kind: own.values(ids[kind].count) for kind, own in times.items()}
        if (end := last_training_time(arranged(), whole, shares)) is not None:
            period = Period(end, end)
    found, features = {}, {}
    for kind, table in of_nodes.items():
        given, touching = nodes[kind], (key for key in of_edges if kind in key[::2])
        context = Context(
            time=times.get(kind),
            units=units[kind],
            has_targets=has_targets,
            period=period,
            foreign_keys=foreign_keys[kind],
            keys=[
                column for key in touching if key != PLAIN_EDGES for column in of_edges[key].ends
            ],
            of_targets=asked.columns if asked and kind == own_rows else (),
        )
        found[kind], chosen = read_nodes(
            kind, table, columns[kind], ids[kind], given, like, context
        )
        features[kind] = chosen, named_columns(table, given.options)
    for kind in [kind for kind in ids if kind not in of_nodes]:
        options = nodes[kind].options if kind in nodes else TableOptions()
        found[kind] = bare_nodes(workspace, kind, ids[kind], options)
    if asked is not None and asked.label is not None and like is None:
        leaks = TargetLeaks(asked, ids, _timed_keys(nodes, of_nodes, of_edges, times), features)
        workspace.run("Looking for the label among the features", leaks.check)
    stored = list(arranged())
    for key in _references(nodes):
        table, drops = of_nodes[key[0]], nodes[key[0]].options.drop_dangling
        column = table.require(key[1], '"references"')
        stored += reference_edges(table, column, key, ids[key[2]], drops=drops)
    if asked is not None:
        found[TARGETS], asking = asked.stored(ids[asked.kind])
        stored.append(asking)
        if always := [kind for kind in of_nodes if found[kind].columns and kind not in times]:
            progress.say(f"Without a time, and so known to every target: {listed(always)}.")
    if len({each.key for each in stored}) < len(stored):
        raise InputError(
            "An edge type is named like the reverse of another. Mark them as directed."
        )
    return GraphInput(list(found.values()), stored)


def _like(
    like: Recipe, nodes: Mapping[str, Given], edges: Mapping[EdgeKey, Given], targets: Given | None
) -> tuple[dict[str, Given], dict[EdgeKey, Given], Given | None]:
    if list(edges) == [PLAIN_EDGES] and like.has_two_bare_types and not _has_nodes(nodes):
        nodes, edges = {}, dict.fromkeys(like.edges, edges[PLAIN_EDGES])
    of_targets = like.nodes.get(TARGETS, {})
    asked = targets.node_type if targets else of_targets.get("of_rows")
    asking = [(asked, ASKED, TARGETS)] if asked else []
    like.check_types(set(nodes), {*edges, *_references(nodes), *asking})
    roles = dict(like.nodes)
    if asked and not targets:  # Its labels and its split are the targets'.
        roles[asked] = roles[asked] | {
            k: of_targets.get(k) for k in ("label", "split", "task", "starts")
        }
    return (
        {kind: given.like(roles[kind]) for kind, given in nodes.items()},
        {key: given.like(like.edges[key]) for key, given in edges.items()},
        targets and targets.like(like.nodes[TARGETS]),
    )


def _references(nodes: Mapping[str, Given]) -> list[EdgeKey]:
    return [(kind, *each) for kind, given in nodes.items() for each in given.references.items()]


def _with_own_kinds(
    flagged: Mapping[str, str],
    nodes: Mapping[str, Given],
    of_nodes: Mapping[str, Table],
    of_edges: Mapping[EdgeKey, EdgeTable],
) -> Mapping[str, Given]:
    """Gives each table those of --encode's columns that it has. Returns the node tables."""
    used: set[str] = set()

    def with_own(given: Given, table: Table | None, kinds: Collection[str] | None = None) -> Given:
        if not flagged or given.options.kinds is None:
            return given
        own = {
            column: kind
            for column, kind in flagged.items()
            if table and table.find([column], "--encode") and (kinds is None or kind in kinds)
        }
        used.update(own)
        of_schema = {} if given.options.kinds == flagged else given.options.kinds
        return replace(given, options=replace(given.options, encode=of_schema | own))

    nodes = {kind: with_own(given, of_nodes.get(kind)) for kind, given in nodes.items()}
    for edges in of_edges.values():
        edges.given = with_own(edges.given, edges.table, _KINDS_OF_EDGES)
    for column in flagged.keys() - used:
        raise InputError(
            f'The nodes have no column "{column}" for --encode, and a column of the edges must be '
            'theirs and take "skip" or "category".'
        )
    return nodes


def _with_sides(
    nodes: Mapping[str, Given], of_edges: dict[EdgeKey, EdgeTable]
) -> tuple[Mapping[str, Given], dict[EdgeKey, EdgeTable]]:
    """For links, an edge table alone may join two types of node."""
    if list(of_edges) != [PLAIN_EDGES] or _has_nodes(nodes):
        return nodes, of_edges
    edges = of_edges[PLAIN_EDGES]
    if PLAIN_NODES not in nodes:  # A schema has said so.
        edges.is_one_type = True
    elif edges.given.options.task == LINK and edges.table.num_rows and not edges.given.earlier:
        src, dst = edges.ends
        if are_two_types(edges.table, src, dst):
            progress.say(
                f'"{src}" and "{dst}" are two types of node. If they are one, say so in a --schema.'
            )
            return {}, {(src, "to", dst): edges}
        edges.is_one_type = True
    return nodes, of_edges


def _asked_at_own_times(
    nodes: Mapping[str, Given], of_nodes: Mapping[str, Table], like: Recipe | None
) -> str | None:
    """The type whose table has both labels and a time from the schema, if there is one."""
    if like is not None:
        kind = like.nodes.get(TARGETS, {}).get("of_rows")
        if kind is not None and nodes[kind].time in (None, NONE):
            raise InputError(
                f'The graph of --like predicts {kind} in time, so it needs their "time".'
            )
        return kind
    labelled = [
        kind
        for kind, table in of_nodes.items()
        if nodes[kind].options.task != LINK and nodes[kind].optional(table, "label")
    ]
    labelled = [kind for kind in labelled if nodes[kind].options.label] or labelled
    timed = [kind for kind in labelled if nodes[kind].time not in (None, NONE)]
    if timed and (len(labelled) > 1 or TARGETS in nodes):
        raise InputError(
            f"The rows of {timed[0]} have a time and a label, so they are to be predicted in time. "
            f'Then no other table can have labels, as {labelled} do, or be called "{TARGETS}". Give '
            'the others "label: none".'
        )
    return timed[0] if timed else None


def _timed_keys(
    nodes: Mapping[str, Given],
    of_nodes: Mapping[str, Table],
    of_edges: Mapping[EdgeKey, EdgeTable],
    times: Mapping[str, Column],
) -> list[Key]:
    keys = [
        Key(of_nodes[kind], of_nodes[kind].require(name, '"references"'), times[kind], parent, kind)
        for kind, name, parent in _references(nodes)
        if kind in times
    ]
    return keys + [
        Key(edges.table, column, edges.time, kind)
        for key, edges in of_edges.items()
        if edges.time is not None
        for kind, column in zip(key[::2], edges.ends, strict=True)
    ]


def _read_ids(
    nodes: Mapping[str, Given],
    of_nodes: Mapping[str, Table],
    of_edges: Mapping[EdgeKey, EdgeTable],
    targets: Given | None,
) -> tuple[dict[str, str | None], dict[str, Ids]]:
    """Each node table's id column, and each type's ids."""
    columns: dict[str, str | None] = {}
    ids: dict[str, Ids] = {}
    keys = defaultdict(list)  # for each type: the tables, the columns and the --null that name it
    for key, edges in of_edges.items():
        for kind, column in zip(key[::2], edges.ends, strict=False):
            keys[kind].append((edges.table, column, edges.given.options.null))
    for kind, name, parent in _references(nodes):
        column = of_nodes[kind].require(name, '"references"')
        keys[parent].append((of_nodes[kind], column, nodes[kind].options.null))
    for kind, table in of_nodes.items():
        is_named = kind in keys or (targets is not None and targets.node_type == kind)
        is_needed = is_named or not nodes[kind].references
        columns[kind], ids[kind] = read_id_column(table, nodes[kind], is_needed=is_needed)
    for kind, name, parent in _references(nodes):
        if parent in of_nodes:
            column = of_nodes[kind].require(name, '"references"')
            settle_key_nulls(of_nodes[kind], column, nodes[kind].options.null, ids[parent])
    for kind in dict.fromkeys([*nodes, *(end for key in of_edges for end in key[::2])]):
        if kind not in ids:
            options = nodes[kind].options if kind in nodes else TableOptions()
            ids[kind] = bare_ids(_ids_named_by(kind, keys[kind]), options)
    return columns, ids


def _ids_named_by(kind: str, keys: Sequence[tuple[Table, str, Sequence[str] | None]]) -> Ids:
    ends = [(table, column) for table, column, _ in keys if table.num_rows]
    ids = ids_of_ends(ends) if ends else None
    may_have_nulls = ids and (cells.is_text(ids.type) or any(null for _, _, null in keys))
    if may_have_nulls and sum(settle_key_nulls(*key) for key in keys):
        ids = ids_of_ends(ends)
    if ids is None or not ids.count:
        raise InputError(f'There are no edges to take the nodes "{kind}" from.')
    return ids


def _check_times(
    workspace: Workspace,
    of_nodes: Mapping[str, Column],
    ids: Mapping[str, Ids],
    of_edges: Mapping[EdgeKey, EdgeTable],
    targets: Targets | None,
    like: Recipe | None,
) -> None:
    timed = {kind: (times, ids[kind].count) for kind, times in of_nodes.items()}
    timed |= {key[1]: (e.time, e.table.num_rows) for key, e in of_edges.items() if e.time}
    if targets is not None:
        if not timed:
            raise InputError(
                'Only the targets have times, so each would see all rows. Name the "time" of each '
                "table whose rows appear over time."
            )
        timed[TARGETS] = targets.time, len(targets.times)
    spans = {}
    for name, (times, count) in timed.items():
        if span := workspace.run("Checking the times", partial(span_of, times, count)):
            spans[name] = (str(times.attribute.task), span[0], span[1])
    if like is not None and (earlier := like.nodes.get(TARGETS, {}).get("span")):
        spans["the targets of --like"] = tuple(earlier)
    check_one_clock(spans)


def _has_nodes(nodes: Mapping[str, Given]) -> bool:
    """Whether there is a node table, or an option that needs one."""
    return any(
        given.source is not None or any(getattr(given.options, name) for name in _OF_NODES)
        for given in nodes.values()
    )
