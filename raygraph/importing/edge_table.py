"""An edge table: which column is what, and its rows as stored edges."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.attributes import read_attribute
from raygraph.importing.database import Given, time_column
from raygraph.importing.edges import EdgeInput, merged_edges
from raygraph.importing.ids import Ids, unknown
from raygraph.importing.matching import combined, matching_tasks
from raygraph.importing.nodes import (
    open_table,
    report_unused,
    role_of,
)
from raygraph.importing.readers.table import Hits
from raygraph.importing.row_times import own_time
from raygraph.progress import counted, listed
from raygraph.store.columns import Column
from raygraph.store.schema import PLAIN_EDGES, TIME
from raygraph.store.workspace import Workspace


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
        if self._time and TIME in others:
            others.remove(TIME)  # The table's time takes that name, so it is reported as not used.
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
