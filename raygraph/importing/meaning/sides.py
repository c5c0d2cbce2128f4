"""Whether an edge table without a node table joins one type of node or two, for the link task.

Taking two types for one would recommend users as items. So they are one only where the names or
the ids say so.
"""

import re

from raygraph.errors import InputError
from raygraph.importing.ids import Ids, ids_of_ends
from raygraph.importing.names import is_called
from raygraph.importing.options import ENDS_OF_LINKS, USUAL_NAMES
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.progress import counted

# What tells the two ends of an edge apart, in names that are otherwise equal.
_ROLES = [
    set(pair.split("/"))
    for pair in (
        *("a/b", "1/2", "u/v", "from/to", "src/dst", "source/target", "start/end", "head/tail"),
        *("parent/child", "origin/destination", "sender/receiver", "sender/recipient"),
    )
]
_ENDING_OF_A_ROLE = re.compile(r"(er|ee|ed|ing)$")  # as in "caller" and "callee"
_LEAST_SHARED_BY_ONE_TYPE = 0.05  # of the ids at the end that has fewer


def names_one_kind(src: str, dst: str) -> bool:
    """As "src" and "dst" do, or "user_a" and "user_b", unlike "user" and "item", or "1" and "2"."""
    ends = USUAL_NAMES["src"] + USUAL_NAMES["dst"]
    if is_called(src, ends) and is_called(dst, ends):
        return True
    first, second = (set(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)) for name in (src, dst))
    differing = {word.lower() for word in first ^ second}
    if len(differing) != 2 or src.isdecimal():
        return False
    return differing in _ROLES or len({_ENDING_OF_A_ROLE.sub("", word) for word in differing}) == 1


def are_two_types(table: Table, src: str, dst: str) -> bool:
    sides = [ids_of_ends([(table, column)]) for column in (src, dst)]
    united, fewer = ids_of_ends([(table, src), (table, dst)]), min(ids.count for ids in sides)
    if not (shared := sum(ids.count for ids in sides) - united.count):
        return True
    if is_called(src, ENDS_OF_LINKS["src"]) and is_called(dst, ENDS_OF_LINKS["dst"]):
        return True
    is_named_one = names_one_kind(src, dst)
    if is_named_one and shared >= _LEAST_SHARED_BY_ONE_TYPE * fewer:
        return False
    # Two things that are each numbered from 1 share ids by chance. Two that have names do not.
    words = sum(_count_words(table, ids) for ids in sides) - _count_words(table, united)
    if 2 * words >= fewer:
        return False
    if table.has_header and not is_named_one:
        return True
    raise InputError(
        f'{table.name}: "{src}" and "{dst}" share {counted(shared, "id")} of {united.count:,}, so '
        "they could be one type of node or two. Say which in a --schema, as in "
        "edges: [{file: FILE, from: user, to: item}], with the same name twice for one type."
    )


def _count_words(table: Table, ids: Ids) -> int:
    """The ids that are no number."""
    if not cells.is_text(ids.type):
        return 0

    def count() -> int:
        return sum(int((~cells.matches(chunk, cells.NUMBER)).sum()) for chunk in ids.chunks())

    return table.workspace.run("Comparing the ends", count)
