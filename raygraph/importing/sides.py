"""Whether an edge table without a node table joins one type of node or two, for the link task."""

import re

import pyarrow as pa

from raygraph.importing.ids import ids_of_ends
from raygraph.importing.options import USUAL_NAMES
from raygraph.importing.readers import cells
from raygraph.importing.readers.names import spellings
from raygraph.importing.readers.table import Table

_LETTERS_OF_A_STEM = 4  # as in "caller" and "callee"


def names_two_kinds(src: str, dst: str) -> bool:
    """As "user" and "item" do, unlike "src" and "dst", "user_a" and "user_b", or "1" and "2"."""
    usual = {s for role in ("src", "dst") for name in USUAL_NAMES[role] for s in spellings(name)}
    if spellings(src) & usual or spellings(dst) & usual:
        return False
    words = [set(re.findall("[a-z]{3,}", name.lower())) for name in (src, dst)]
    is_alike = words[0] & words[1] or src[:_LETTERS_OF_A_STEM] == dst[:_LETTERS_OF_A_STEM]
    return all(words) and not is_alike


def are_two_types(table: Table, src: str, dst: str) -> bool:
    """Yes if the ends share no id, and no if they share strings. Numbers go by the names."""
    sides = [ids_of_ends([(table, column)]) for column in (src, dst)]
    united = ids_of_ends([(table, src), (table, dst)])
    if united.count == sum(side.count for side in sides):
        return True
    is_text = cells.is_text(united.type) or pa.types.is_fixed_size_binary(united.type)
    return not is_text and names_two_kinds(src, dst)
