"""A table as the user names it, and finding the columns that have a role in it."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from typing import Any

from raygraph import progress
from raygraph.importing.joined_keys import join_keys
from raygraph.importing.like import with_roles
from raygraph.importing.names import is_called
from raygraph.importing.options import NONE, TableOptions, TextOptions
from raygraph.importing.readers.databases import read_database
from raygraph.importing.readers.table import Table
from raygraph.progress import listed
from raygraph.store.recipe import Roles
from raygraph.store.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class Question:
    """What a schema asks about the later rows of `table`. `predict` has a measure and a column."""

    table: str
    measure: str
    column: str | None
    within: str
    every: str | None = None
    active: str | None = None
    where: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Given:
    """`references` has a node type for each foreign key."""

    source: Any  # None for nodes that are known only from their edges
    options: TableOptions
    references: Mapping[str, str] = field(default_factory=dict)
    time: str | None = None  # a column, or TYPE.COLUMN of a row that is referred to
    node_type: str | None = None  # of the targets
    question: Question | None = None  # that gives the targets, in place of a source
    table: str | None = None  # its name, if the source is a database
    is_asked: bool = False  # whether it has the graphs, or edges with labels
    earlier: Roles = field(default_factory=dict)  # how the table of --like was read

    def like(self, roles: Roles) -> "Given":
        return replace(self, options=with_roles(self.options, roles), earlier=roles)

    def open(self, workspace: Workspace, noun: str, *roles: str) -> Table:
        """A text file's header is known by the usual names of `roles`, its keys and its time."""
        options = self.options
        named = [*self.references, *filter(None, [self.time])]
        expected = [name for role in roles for name in options.names(role)]
        expected += [name for name in named if not name.isdecimal()]
        expected = [name for name in expected if name != NONE]
        expected += [part for name in expected if "+" in name for part in name.split("+")]
        if self.table is None:
            table = Table.open(workspace, self.source, noun, expected, options)
        else:
            table = read_database(workspace, self.source, self.table)
        join_keys(table, [options.id, options.src, options.dst, *self.references])
        table.recall(deepcopy(self.earlier.get("judged", {})))
        if table.notes:
            progress.say(f"Reading {table.name}: {', '.join(table.notes)}.")
        return table

    def required(self, table: Table, role: str, place: int) -> str:
        """Without a header, a column that is not named goes by its `place`."""
        if not table.has_header and getattr(self.options, role) == role:
            return table.require(str(place + 1), f"--{role}")
        return table.require(self.options.names(role), f"--{role}")

    def optional(self, table: Table, role: str) -> str | None:
        """A newer table may lack the column that had the role in the earlier one."""
        name, earlier = getattr(self.options, role), self.earlier.get(role)
        if name == NONE and NONE not in table.columns:
            return None
        if name is not None and not (earlier and is_called(earlier, [name])):
            return table.require(name, f"--{role}")
        return table.find([earlier] if earlier else self.options.names(role), f"--{role}")

    def reading(self, table: Table) -> Roles:
        """All that was said or judged about reading the table, for a newer one to be read alike."""
        names = [each.name for each in fields(TextOptions)] + ["date_format", "null"]
        said = {name: getattr(self.options, name) for name in names}
        said |= {name: NONE for name in ("label", "split") if getattr(self.options, name) == NONE}
        said |= {} if table.has_header else {"header": False}
        return {k: v for k, v in said.items() if v is not None} | {"judged": table.judged}


def report_unused(table: Table, used: Sequence[str | None]) -> None:
    taken = {*used, *table.parts_of_keys}
    if unused := [column for column in table.columns if column not in taken]:
        progress.say(f"Not used from {table.name}: {listed(unused)}.")
