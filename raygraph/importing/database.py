"""What a schema says beyond tables and edges: foreign keys, times, and targets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from raygraph.errors import InputError
from raygraph.importing.ids import read_node_ids
from raygraph.importing.like import with_roles
from raygraph.importing.nodes import role_of
from raygraph.importing.options import USUAL_NAMES, TableOptions
from raygraph.importing.readers.table import Table
from raygraph.importing.row_times import inherited_time, own_time
from raygraph.store.columns import Column
from raygraph.store.recipe import Roles


@dataclass(frozen=True)
class Given:
    """A table as the user names it. `references` has a node type for each foreign key."""

    source: Any  # None for nodes that are known only from their edges
    options: TableOptions
    references: Mapping[str, str] = field(default_factory=dict)
    time: str | None = None  # a column, or TYPE.COLUMN of a row that is referred to
    node_type: str | None = None  # of the targets

    def like(self, roles: Roles) -> "Given":
        options = with_roles(self.options, roles)
        return Given(self.source, options, self.references, self.time, self.node_type)


def time_column(table: Table, given: Given, *, by_name: bool) -> str | None:
    """With `by_name`, a column with a time's usual name serves unless the schema says "none"."""
    if given.time == "none":
        return None
    if given.time is not None:
        return table.require(given.time, '"time"')
    return table.find(USUAL_NAMES["time"][::-1], '"time" in the schema') if by_name else None


class RowTimes:
    """Each node table's times, or None where its rows have always been there."""

    def __init__(
        self, tables: Mapping[str, Table], nodes: Mapping[str, Given], by_name: bool
    ) -> None:
        self._tables, self._nodes, self._by_name = tables, nodes, by_name

    def of(self, kind: str, asking: tuple[str, ...] = ()) -> Column | None:
        table, given = self._tables[kind], self._nodes[kind]
        parent, dot, column = (given.time or "").partition(".")
        if not dot or given.time in table.columns:
            own = time_column(table, given, by_name=self._by_name)
            return None if own is None else own_time(table, own, given.options.date_format)
        keys = [key for key, other in given.references.items() if parent in (key, other)]
        if len(keys) != 1 or (parent := given.references[keys[0]]) not in self._tables:
            raise InputError(
                f'The time of {kind} is "{given.time}", which must start with a table that exactly '
                f"one of its references names, or with that key. They are {dict(given.references)}."
            )
        theirs, options = self._tables[parent], self._nodes[parent].options
        if theirs.find([column], '"time"') is not None:
            times: Column | None = own_time(
                theirs, theirs.require(column, '"time"'), options.date_format
            )
        elif column == "time" and parent not in (*asking, kind):  # It inherits its own in turn.
            times = self.of(parent, (*asking, kind))
        else:
            times = None
        if times is None:
            raise InputError(
                f'The time of {kind} is "{given.time}", but {theirs.name} has none such.'
            )
        parents = read_node_ids(theirs, role_of(theirs, options, "id", 0))
        key, drops = table.require(keys[0], '"references"'), given.options.drop_dangling
        return inherited_time(table, key, parents, times, drops=drops)
