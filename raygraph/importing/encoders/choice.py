"""Which encoder suits a column, judged from its name, its type and a sample of its cells."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph.importing.encoders.bags import bags_of, tokens_in
from raygraph.importing.encoders.rows import is_word, notation_of, undecorated
from raygraph.importing.features import holds_vectors, is_numeric
from raygraph.importing.names import names_a_key
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.importing.readers.times import holds_dates

_FEWEST_ROWS_OF_AN_ID = 20  # In fewer, all cells may differ by chance.
_SHARE_THAT_DIFFERS_IN_AN_ID = 0.95
_MOST_CATEGORIES_WITH_SPACES = 64
_MOST_CODES = 256
_SHARE_OF_STRAY_CELLS = 0.01
_MOST_WORDS_FOR_NO_NUMBER = 3
_ROW_NUMBER = re.compile(r"index|idx|row[\W_]?(n|no|nr|num|number)?", re.IGNORECASE)


class LeftOut(NamedTuple):
    reason: str


def kind_of(table: Table, column: str, sample: pa.Array, *, is_named: bool) -> str | LeftOut:
    """A column that the user has named as a feature is never taken for an id."""
    if not is_named and (names_a_key(column) or _ROW_NUMBER.fullmatch(column)):
        return LeftOut("named like a key")
    kind = table.type(column)
    if cells.is_list(kind):
        if cells.is_vector(kind) and _have_one_length(sample):
            return "plain"
        return "tags" if _is_token(kind.value_type) else LeftOut(f"of type {kind}")
    if holds_vectors(table, column):
        return "plain" if _have_one_length(bags_of("tags", sample), or_one=True) else "tags"
    if holds_dates(sample):
        return "date"
    if is_numeric(table, column):
        return _kind_of_numbers(table, sample, is_named) if cells.is_text(kind) else "number"
    if not cells.is_text(kind):
        return LeftOut("empty" if pa.types.is_null(kind) else f"of type {kind}")
    return _kind_of_text(cells.trimmed(sample).drop_null(), is_named)


def is_row_number(sample: np.ndarray, span: float, num_rows: int) -> bool:
    """Whole numbers that all differ, with few left out between the lowest and the highest."""
    is_dense = _FEWEST_ROWS_OF_AN_ID <= num_rows <= span + 1 <= 2 * num_rows
    return is_dense and not (sample % 1).any() and len(np.unique(sample)) == len(sample)


def _kind_of_numbers(table: Table, sample: pa.Array, is_named: bool) -> str | LeftOut:
    """For text that looks like numbers. A stray word among them is left to be an error."""
    if cells.matches(sample, r"^\s*0\d+\s*$").any():  # codes such as "01067"
        return "category"
    if cells.are_numbers(sample):
        return "number"
    filled = cells.present(sample).drop_null()
    plain = table.numbers(undecorated(filled, notation_of(table, filled)))
    is_number = cells.is_valid(cells.as_floats(plain)) | cells.matches(plain, cells.WITH_COMMAS)
    if 2 * is_number.sum() < len(filled):  # such as telephone numbers
        return _kind_of_text(filled, is_named)
    others = filled.filter(is_word(filled))
    if len(others) and len(pc.unique(filled)) <= min(len(filled) / 10, _MOST_CODES):
        return "category"  # such as places in a race, with "R" for none
    if len(others) <= max(len(filled) * _SHARE_OF_STRAY_CELLS, 1):
        return "number"
    if is_named or len(pc.unique(others)) <= _MOST_WORDS_FOR_NO_NUMBER:
        return "number"
    return LeftOut("numbers mixed with other text")


def _kind_of_text(filled: pa.Array, is_named: bool) -> str | LeftOut:
    if not len(filled):
        return LeftOut("empty")
    distinct = len(pc.unique(filled))
    if cells.mostly(filled, r"(?s)^(\[.*\]|\{[^:]*\})$"):
        return "tags"
    is_parted = cells.matches(filled, "[,;|]").mean() > 0.1
    if is_parted and len(pc.unique(tokens_in(bags_of("tags", filled))).drop_null()) < distinct:
        return "tags"  # A few tags make many lists, while "Lyon, France" has more parts than cells.
    has_words = cells.matches(filled, r"[^[:graph:]]").mean() >= 0.5
    are_distinct = distinct > _SHARE_THAT_DIFFERS_IN_AN_ID * len(filled)
    if has_words and (are_distinct or distinct > _MOST_CATEGORIES_WITH_SPACES):
        return "text"
    if are_distinct and len(filled) >= _FEWEST_ROWS_OF_AN_ID and not is_named:
        return LeftOut("different in nearly every row, like an id")
    return "category"


def _have_one_length(lists: pa.Array, *, or_one: bool = False) -> bool:
    """Nearly all, so that a faulty row of a vector is an error and does not make it tags."""
    lengths = pc.list_value_length(lists).drop_null().to_numpy()
    if or_one and (lengths == 1).all():  # Spaces part its numbers.
        return True
    return len(lengths) > 0 and np.mean(lengths == np.median(lengths)) > 0.9 and lengths.any()


def _is_token(kind: pa.DataType) -> bool:
    return cells.is_text(kind) or pa.types.is_integer(kind)
