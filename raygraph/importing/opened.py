"""An import's tables, opened, and how they hang together: their types, ids and keys."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.asking import with_labelled_edges
from raygraph.importing.edge_table import EdgeTable
from raygraph.importing.given import Given
from raygraph.importing.ids import Ids, ids_of_ends
from raygraph.importing.meaning.nulls import settle_key_nulls
from raygraph.importing.meaning.sides import are_two_types
from raygraph.importing.nodes import bare_ids, read_id_column
from raygraph.importing.options import NONE, USUAL_NAMES, TableOptions
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.store.recipe import Recipe
from raygraph.store.schema import ASKED, PLAIN_EDGES, PLAIN_NODES, EdgeKey
from raygraph.store.tasks import EDGES, GRAPHS, LINK, TARGETS
from raygraph.store.workspace import Workspace

_OF_NODES = ("features", "label", "split", "attributes")
_KINDS_OF_EDGES = ("skip", "category")


class OpenedTables:
    """`flags` are the options that were given for all tables.

    Attributes:
        given: By node type, also for one that has no table.
        own_rows: The type whose rows are the targets, each at its own time, if there is one.
        graph_column: That of the nodes which names their graphs, if those are asked about.
        foreign_keys: The column of each of the node tables' references.
    """

    def __init__(
        self,
        workspace: Workspace,
        nodes: Mapping[str, Given],
        edges: Mapping[EdgeKey, Given],
        targets: Given | None,
        flags: TableOptions,
        like: Recipe | None,
    ) -> None:
        nodes, edges = with_labelled_edges(nodes, edges, like)
        if like is not None:
            nodes, edges, targets = _like(like, nodes, edges, targets)
        self.given, self.targets = dict(nodes), targets
        self.nodes = {
            kind: given.open(workspace, "the node table", "id", "label", "split")
            for kind, given in nodes.items()
            if given.source is not None
        }
        self.edges = {key: EdgeTable(workspace, given) for key, given in edges.items()}
        if flags.kinds:
            self._share_out(flags.kinds)
        if list(self.edges) == [PLAIN_EDGES] and not _has_nodes(self.given):
            self._judge_sides(self.edges[PLAIN_EDGES])
        self.labelled = next((key for key, e in self.edges.items() if e.given.is_asked), None)
        if self.labelled and targets:
            raise InputError('A schema has either "targets" or an edge table with a "label".')
        self.graph_column = None
        if GRAPHS in nodes and nodes[GRAPHS].is_asked:
            names = USUAL_NAMES["graph"]
            self.graph_column = self.nodes[PLAIN_NODES].require(names, "that name, for --graphs")
        self.own_rows = None if targets or self.labelled else self._asked_at_own_times(like)
        self.has_targets = targets is not None or self.own_rows is not None
        for table in self.edges.values():
            keys = USUAL_NAMES["graph"] if self.graph_column else []
            table.choose_columns(has_targets=self.has_targets, keys=keys)
        self.foreign_keys = {
            key: self.nodes[key[0]].require(key[1], '"references"') for key in _references(nodes)
        }
        self.id_columns: dict[str, str | None] = {}
        self.ids: dict[str, Ids] = {}
        self._read_ids()

    def options(self, kind: str) -> TableOptions:
        return self.given[kind].options if kind in self.given else TableOptions()

    def keys_of(self, kind: str) -> list[str]:
        return [column for key, column in self.foreign_keys.items() if key[0] == kind]

    def _share_out(self, flagged: Mapping[str, str]) -> None:
        """Gives each table those of --encode's columns that it has."""
        used: set[str] = set()

        def with_own(given: Given, table: Table | None, kinds: Collection[str] = ()) -> Given:
            if given.options.kinds is None:
                return given
            own = {
                column: kind
                for column, kind in flagged.items()
                if table and table.find([column], "--encode") and (not kinds or kind in kinds)
            }
            used.update(own)
            of_schema = {} if given.options.kinds == flagged else given.options.kinds
            return replace(given, options=replace(given.options, encode=of_schema | own))

        self.given = {
            kind: with_own(each, self.nodes.get(kind)) for kind, each in self.given.items()
        }
        for edges in self.edges.values():
            kinds = () if edges.given.is_asked else _KINDS_OF_EDGES
            edges.given = with_own(edges.given, edges.table, kinds)
        if absent := [column for column in flagged if column not in used]:
            raise InputError(
                f'The nodes have no column "{absent[0]}" for --encode. If the edges have it, its '
                'kind must be "skip" or "category".'
            )

    def _judge_sides(self, edges: EdgeTable) -> None:
        """For links and labelled edges, an edge table alone may join two types of node."""
        if PLAIN_NODES not in self.given:  # A schema has said that they are one.
            edges.is_one_type = True
        elif edges.given.options.joins_pairs and edges.table.num_rows and not edges.given.earlier:
            src, dst = edges.ends
            edges.is_one_type = not are_two_types(edges.table, src, dst)
            if not edges.is_one_type:
                progress.say(
                    f'"{src}" and "{dst}" are two types of node. If they are one, say so in a '
                    "--schema."
                )
                self.given, self.edges = {}, {(src, "to", dst): edges}

    def _asked_at_own_times(self, like: Recipe | None) -> str | None:
        """The type whose table has both labels and a time from the schema."""
        if like is not None:
            kind = like.nodes.get(TARGETS, {}).get("of_rows")
            if kind is not None and self.given[kind].time in (None, NONE):
                raise InputError(f'The graph of --like predicts {kind} in time. Name their "time".')
            return kind
        labelled = [
            kind
            for kind, table in self.nodes.items()
            if self.options(kind).task != LINK and self.given[kind].optional(table, "label")
        ]
        labelled = [kind for kind in labelled if self.options(kind).label] or labelled
        timed = [kind for kind in labelled if self.given[kind].time not in (None, NONE)]
        if timed and len(labelled) > 1:
            raise InputError(
                f"The rows of {timed[0]} have a time, so they are predicted in time, and then only "
                f'one of {labelled} can have labels. Give the others "label: none".'
            )
        if timed and TARGETS in self.given:
            raise InputError(f'Predicting in time needs the name "{TARGETS}". Rename that table.')
        return timed[0] if timed else None

    def _read_ids(self) -> None:
        naming = defaultdict(list)  # for each type, each column that has its ids, and any --null
        for key, edges in self.edges.items():
            for kind, column in zip(key[::2], edges.ends, strict=False):
                naming[kind].append((edges.table, column, edges.given.options.null))
        for (kind, _, parent), column in self.foreign_keys.items():
            naming[parent].append((self.nodes[kind], column, self.options(kind).null))
        if self.graph_column is not None:
            naming[GRAPHS].append((self.nodes[PLAIN_NODES], self.graph_column, None))
        for kind, table in self.nodes.items():
            is_named = kind in naming or (
                self.targets is not None and self.targets.node_type == kind
            )
            is_needed = is_named or not self.given[kind].references
            self.id_columns[kind], self.ids[kind] = read_id_column(
                table, self.given[kind], is_needed=is_needed
            )
        for (kind, _, parent), column in self.foreign_keys.items():
            if parent in self.nodes:
                null = self.options(kind).null
                settle_key_nulls(self.nodes[kind], column, null, self.ids[parent])
        for kind in dict.fromkeys([*self.given, *(end for key in self.edges for end in key[::2])]):
            if kind not in self.ids:
                self.ids[kind] = bare_ids(_ids_named_by(kind, naming[kind]), self.options(kind))


def _like(
    like: Recipe, nodes: Mapping[str, Given], edges: Mapping[EdgeKey, Given], targets: Given | None
) -> tuple[dict[str, Given], dict[EdgeKey, Given], Given | None]:
    if list(edges) == [PLAIN_EDGES] and like.has_two_bare_types and not _has_nodes(nodes):
        nodes, edges = {}, dict.fromkeys(like.edges, edges[PLAIN_EDGES])
    of_targets = like.nodes.get(TARGETS, {})
    asked = targets.node_type if targets else of_targets.get("of_rows")
    asking = [(asked, ASKED, TARGETS)] if asked else []
    asking += [key for key in like.edges if key[2] == like.asked]
    stored = [key for key, given in edges.items() if key in like.edges or not given.is_asked]
    like.check_types(set(nodes), {*stored, *_references(nodes), *asking})
    roles = dict(like.nodes)
    if asked and not targets:  # Its labels and its split are the targets'.
        names = "label", "split", "task", "starts"
        roles[asked] = roles[asked] | {name: of_targets.get(name) for name in names}
    return (
        {kind: given.like(roles[kind]) for kind, given in nodes.items()},
        {
            key: given.like(like.nodes[EDGES] if given.is_asked else like.edges[key])
            for key, given in edges.items()
        },
        targets and targets.like(of_targets),
    )


def _references(nodes: Mapping[str, Given]) -> list[EdgeKey]:
    return [(kind, *each) for kind, given in nodes.items() for each in given.references.items()]


def _ids_named_by(kind: str, keys: Sequence[tuple[Table, str, Sequence[str] | None]]) -> Ids:
    ends = [(table, column) for table, column, _ in keys if table.num_rows]
    ids = ids_of_ends(ends) if ends else None
    may_have_nulls = ids and (cells.is_text(ids.type) or any(null for _, _, null in keys))
    if may_have_nulls and sum(settle_key_nulls(*key) for key in keys):
        ids = ids_of_ends(ends)
    if ids is None or not ids.count:
        raise InputError(f'There are no edges to take the nodes "{kind}" from.')
    return ids


def _has_nodes(nodes: Mapping[str, Given]) -> bool:
    """Whether there is a node table, or an option that needs one."""
    return any(
        given.source is not None or any(getattr(given.options, name) for name in _OF_NODES)
        for given in nodes.values()
    )
