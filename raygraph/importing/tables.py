"""Import from node tables and edge tables."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.edges import EdgeInput
from raygraph.importing.given import Given
from raygraph.importing.labelled_edges import LabelledEdges
from raygraph.importing.later_cells import Period
from raygraph.importing.link_period import last_training_time
from raygraph.importing.meaning.times import Units, check_one_clock, times_in
from raygraph.importing.node_features import Chosen
from raygraph.importing.nodes import Context, bare_nodes, read_nodes
from raygraph.importing.opened import OpenedTables
from raygraph.importing.options import NONE, TableOptions, is_split
from raygraph.importing.question import targets_of
from raygraph.importing.references import reference_edges
from raygraph.importing.row_times import RowTimes, span_of
from raygraph.importing.target_leaks import Key, TargetLeaks
from raygraph.importing.targets import Shares, Targets
from raygraph.importing.whole_graphs import membership
from raygraph.importing.write import GraphInput
from raygraph.progress import listed
from raygraph.store.graph_writer import Nodes
from raygraph.store.recipe import Recipe
from raygraph.store.schema import PLAIN_EDGES, PLAIN_NODES, EdgeKey
from raygraph.store.tasks import LINK, TARGETS
from raygraph.store.workspace import Workspace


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
    tables = OpenedTables(workspace, nodes, edges, targets, flags, like)
    return _Reading(workspace, tables, like, shares).graph()


class _Reading:
    """Times and targets come first, since they decide which cells may become features."""

    def __init__(
        self, workspace: Workspace, tables: OpenedTables, like: Recipe | None, shares: Shares
    ) -> None:
        self._workspace, self._tables, self._like, self._shares = workspace, tables, like, shares
        self._units = {kind: self._units_of(kind) for kind in tables.nodes}
        times = RowTimes(
            tables.nodes, tables.given, tables.ids, self._units, has_targets=tables.has_targets
        )
        self._times = {kind: own for kind in tables.nodes if (own := times.of(kind)) is not None}
        self._targets = None
        if tables.targets is not None and tables.targets.question is not None:
            self._targets = targets_of(tables, self._times, shares)
        elif (given := tables.targets) is not None:
            ids = tables.ids[str(given.node_type)]
            self._targets = Targets.of_file(workspace, given, ids, shares)
        elif (kind := tables.own_rows) is not None:
            table, time = tables.nodes[kind], self._times[kind]
            self._targets = Targets.of_rows(table, tables.given[kind], kind, time, shares)
        self._check_clocks()
        self._labelled = None
        if tables.labelled is not None:
            self._labelled = LabelledEdges(tables, tables.labelled, like, shares)
            self._check_others_are_timeless(is_in_time=self._labelled.targets is not None)

    def graph(self) -> GraphInput:
        tables, targets = self._tables, self._targets
        in_time = self._labelled.targets if self._labelled else targets
        period = in_time.period if in_time else self._period_of_links()
        read = {kind: self._nodes(kind, period) for kind in tables.nodes}
        nodes = [each for each, _ in read.values()] + [
            bare_nodes(self._workspace, kind, ids, tables.options(kind))
            for kind, ids in tables.ids.items()
            if kind not in read
        ]
        features = {kind: chosen for kind, (_, chosen) in read.items()}
        if targets is not None and targets.label is not None and self._like is None:
            leaks = TargetLeaks(targets, tables.ids, self._timed_keys(), features)
            self._workspace.run("Looking for the label among the features", leaks.check)
        edges = list(self._edges)
        for key, column in tables.foreign_keys.items():
            table, drops = tables.nodes[key[0]], tables.options(key[0]).drop_dangling
            edges += reference_edges(table, column, key, tables.ids[key[2]], drops=drops)
        if targets is not None:
            if always := [n.name for n in nodes if n.columns and n.name not in self._times]:
                progress.say(f"Without a time, and so known to every target: {listed(always)}.")
            asked, asking = targets.stored(tables.ids[targets.kind])
            nodes, edges = [*nodes, asked], [*edges, asking]
        if self._labelled is not None:
            asked, ends = self._labelled.stored(features)
            nodes, edges = [*nodes, asked], [*edges, *ends]
        if tables.graph_column is not None:
            graphs = nodes[1] = replace(nodes[1], table={**nodes[1].table, "is_asked": True})
            label = None if self._like else graphs.target
            edges.append(membership(tables, edges[0], features[PLAIN_NODES], label))
        if len({each.key for each in edges}) < len(edges):
            raise InputError(
                "An edge type is named like the reverse of another. Mark them as directed."
            )
        return GraphInput(nodes, edges)

    @cached_property
    def _edges(self) -> list[EdgeInput]:
        tables, ids = dict(self._tables.edges), self._tables.ids
        if self._labelled is not None and self._labelled.targets is not None:
            del tables[self._labelled.key]
        return [each for key, table in tables.items() for each in table.arranged(key, ids)]

    def _units_of(self, kind: str) -> Units:
        tables, table = self._tables, self._tables.nodes[kind]
        label = tables.given[kind].optional(table, "label")
        taken = tables.id_columns[kind], label, *tables.keys_of(kind)
        return times_in(table, [column for column in table.columns if column not in taken])

    def _nodes(self, kind: str, period: Period | None) -> tuple[Nodes, Chosen]:
        tables = self._tables
        touching = (e for key, e in tables.edges.items() if kind in key[::2] and key != PLAIN_EDGES)
        keys = [column for edges in touching for column in edges.ends]
        keys += tables.nodes[kind].parts_of_keys
        if kind == PLAIN_NODES and tables.options(kind).split == NONE:
            asks_others = tables.graph_column or tables.labelled
            keys += filter(is_split, tables.nodes[kind].columns) if asks_others else ()
        graph = [tables.graph_column] if tables.graph_column and kind == PLAIN_NODES else []
        context = Context(
            time=self._times.get(kind),
            units=self._units[kind],
            has_targets=tables.has_targets,
            period=period,
            foreign_keys=tables.keys_of(kind),
            keys=keys,
            ends=graph,
            of_targets=self._targets.columns if self._targets and kind == tables.own_rows else (),
        )
        id, ids = tables.id_columns[kind], tables.ids[kind]
        return read_nodes(
            kind, tables.nodes[kind], id, ids, tables.given[kind], self._like, context
        )

    def _period_of_links(self) -> Period | None:
        """None unless links will be split by time, and some node's features depend on that."""

        def depends(kind: str) -> bool:
            options = self._tables.options(kind)
            is_fitted = kind in self._times and options.kinds is not None
            return options.task == LINK and (is_fitted or bool(self._units[kind]))

        if self._like is not None or not any(map(depends, self._tables.nodes)):
            return None
        times = {
            kind: own.values(self._tables.ids[kind].count) for kind, own in self._times.items()
        }
        end = last_training_time(self._edges, times, self._shares)
        return None if end is None else Period(end, end)

    def _timed_keys(self) -> list[Key]:
        tables = self._tables
        return [
            Key(tables.nodes[kind], column, self._times[kind], parent, kind)
            for (kind, _, parent), column in tables.foreign_keys.items()
            if kind in self._times
        ] + [
            Key(edges.table, column, edges.time, kind)
            for key, edges in tables.edges.items()
            if edges.time is not None
            for kind, column in zip(key[::2], edges.ends, strict=True)
        ]

    def _check_others_are_timeless(self, *, is_in_time: bool) -> None:
        """Beside labelled edges, a row of any other table is seen by all of them."""
        tables = self._tables
        dated = [kind for kind, own in self._units.items() if own and tables.keys_of(kind)]
        dated = [kind for kind in dated if tables.given[kind].time != NONE]
        dated += [e.table.name for e in tables.edges.values() if e.units and e.given.time != NONE]
        timed = [*self._times, *(edges.table.name for edges in tables.edges.values() if edges.time)]
        if others := timed + dated * is_in_time:
            raise InputError(
                f"Labelled edges would see all rows of {others[0]}, also the later ones. If they "
                'were always there, give that table "time: none". Or make the edges a node table '
                'with "references", a "time" and a "label".'
            )

    def _check_clocks(self) -> None:
        tables = self._tables
        timed = {kind: (times, tables.ids[kind].count) for kind, times in self._times.items()}
        for key, edges in tables.edges.items():
            name = " ".join(key) if key[1] in timed or key[1] == "to" else key[1]
            timed |= {name: (edges.time, edges.table.num_rows)} if edges.time else {}
        if self._targets is not None:
            if not timed:
                raise InputError(
                    'Only the targets have times, so each would see all rows. Name the "time" of '
                    "each table whose rows appear over time."
                )
            timed[TARGETS] = self._targets.time, len(self._targets.times)
        spans = {}
        for name, (times, count) in timed.items():
            if span := self._workspace.run("Checking the times", partial(span_of, times, count)):
                spans[name] = str(times.attribute.task), span[0], span[1]
        if self._like is not None and (earlier := self._like.nodes.get(TARGETS, {}).get("span")):
            spans["the targets of --like"] = tuple(earlier)
        check_one_clock(spans)
