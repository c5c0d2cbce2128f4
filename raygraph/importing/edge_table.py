"""An edge table: which column is what, and its rows as stored edges."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.attributes import categorical, read_attribute
from raygraph.importing.edges import MUTUAL, REVERSED, EdgeInput, merged_edges
from raygraph.importing.given import Given, report_unused
from raygraph.importing.ids import Ids, unknown
from raygraph.importing.matching import combined, matching_tasks
from raygraph.importing.meaning.times import Units, row_time, times_in
from raygraph.importing.names import is_called
from raygraph.importing.options import USUAL_NAMES
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Hits
from raygraph.importing.row_times import own_time
from raygraph.importing.shifts import profiles_of_columns
from raygraph.progress import counted, listed
from raygraph.store.columns import Column
from raygraph.store.recipe import Roles
from raygraph.store.schema import PLAIN_EDGES, TIME
from raygraph.store.tasks import LINK
from raygraph.store.workspace import Workspace


class EdgeTable:
    """An opened edge table.

    Attributes:
        ends: The columns of the sources and the destinations.
        time: When each edge appeared, once `choose_columns` has found that out.
    """

    def __init__(self, workspace: Workspace, given: Given) -> None:
        self.given, self.table = given, given.open(workspace, "the edge table", "src", "dst")
        self.ends: list[str] = []
        self.time: Column | None = None
        self.is_one_type = bool(given.earlier.get("one_type"))  # as said, or as judged for links
        self.units: Units = {}
        self._others: dict[str, str | None] = {}  # each further column's kind, if the user names it
        if self.table.columns:
            self.ends = [given.required(self.table, "src", 0), given.required(self.table, "dst", 1)]
            if self.ends[0] == self.ends[1]:
                raise InputError(
                    f'--src and --dst both name "{self.ends[0]}". An edge needs two columns.'
                )

    def choose_columns(self, *, has_targets: bool, keys: Sequence[str] = ()) -> None:
        """Columns that are called like `keys` are left out. So are all of a labelled table."""
        if self.given.is_asked:
            return
        table, options = self.table, self.given.options
        find = table.find if self.given.earlier else table.require  # A newer one may lack them.
        kinds = {find([c], "--encode"): kind for c, kind in (options.kinds or {}).items()}
        others = [c for c in table.columns if c not in self.ends and kinds.get(c) != "skip"]
        others = [column for column in others if not is_called(column, keys)]
        self.units = times_in(table, others)
        if table.num_rows and (
            time := row_time(table, self.given.time, self.units, has_targets=has_targets)
        ):
            self.time = own_time(table, time, options.date_format)
            # The table's time takes that name, so another column of it is reported as not used.
            others = [column for column in others if column not in (time, TIME)]
        self._others = {column: kinds.get(column) for column in others}

    def arranged(
        self, key: tuple[str, str, str], nodes: Mapping[str, Ids], extras: Sequence[Column] = ()
    ) -> list[EdgeInput]:
        """The edge type, and maybe its reverse. `extras` are attributes from elsewhere."""
        table, options, ids = self.table, self.given.options, (nodes[key[0]], nodes[key[2]])
        attributes = [*filter(None, map(self._attribute, self._others)), *extras]
        attributes += [self.time] if self.time else []
        read = [
            c for c in attributes if c.attribute.name in self._others.keys() - self.units.keys()
        ]
        profiles = profiles_of_columns(table, read * (options.task != LINK), self.given)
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
        roles: Roles = dict(zip(("src", "dst"), self.ends, strict=False))
        roles |= {
            "directed": bool(options.directed),
            "times": {
                column: unit for column, unit in self.units.items() if column in self._others
            },
            "encode": options.kinds or None,
            "time": self.given.time,
            "one_type": self.is_one_type,
            "profiles": profiles,
        }
        tags = edges.table.survey(["tag"], _kinds_of_tags)
        forward = EdgeInput(
            key=key,
            edges=edges,
            num_rows=table.num_rows,
            attributes=attributes,
            has_reverses=not options.directed,
            is_partly_mutual=0 < tags["mutual"].rows < 2 * tags["turned"].rows,
            table=roles | self.given.reading(table),
        )
        self._report(forward, dangling[0], tags["turned"].rows)
        return (
            [forward] if within or options.directed else [forward, forward.flipped(table.workspace)]
        )

    def _attribute(self, column: str) -> Column | None:
        table, options = self.table, self.given.options
        if self._others[column] == "category" and cells.is_text(kind := table.type(column)):
            return categorical(table, column, column, lambda text: text, kind)
        try:
            return read_attribute(table, column, options.date_format)
        except InputError:
            # Links are split and checked by these, and read no other column.
            names = [name for role in ("time", "split", "label") for name in USUAL_NAMES[role]]
            if options.task != LINK or column in self.units or is_called(column, names):
                raise
            return None

    def _check_known(self, column: str, ids: Ids, missing: Hits) -> None:
        drops = self.given.options.drop_dangling
        if missing.rows and (not drops or missing.rows == self.table.num_rows):
            fault = unknown(self.table, column, missing.first, missing.rows, ids)
            remedy = "No edge would be left" if drops else "Add the nodes, or pass --drop-dangling"
            if self.given.earlier and 2 * missing.rows > self.table.num_rows:
                remedy = (
                    "--like takes whole tables, with their earlier rows too. To predict a few new "
                    "rows on the stored graph, see Run.score"
                )
            raise InputError(f"{fault} {remedy}.")

    def _report(self, forward: EdgeInput, dangling: int, turned: int) -> None:
        kept = forward.edges.count - turned
        steps = [f"read {self.table.num_rows:,}"]
        if self.given.options.drop_dangling:
            steps.append(f"dropped {dangling:,} dangling")
        steps.append(f"merged {counted(self.table.num_rows - dangling - kept, 'repeat')}")
        reverses = counted(turned if forward.key[0] == forward.key[2] else kept, "reverse edge")
        steps.append(
            "kept their direction"
            if self.given.options.directed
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
        if not self.given.is_asked:
            timed = self.time.attribute.columns if self.time else ()
            report_unused(self.table, [*self.ends, *timed, *names])


def _kinds_of_tags(chunk: pa.RecordBatch, _: int) -> dict[str, Any]:
    tags = chunk[0].to_numpy()
    return {"turned": tags & REVERSED > 0, "mutual": tags & MUTUAL > 0}
