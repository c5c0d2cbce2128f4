"""What the cells of a column hold, for typed columns and for text alike."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf(inity)?)$"
WITH_COMMAS = r"^[+-]?\d[\d.]*,\d[\d.,]*$"
_NO_NUMBER = r"(?i)^(|na|n/a|#n/a|nan|null|none)$"
_SAVED_INDEX = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


def is_saved_index(column: str) -> bool:
    """Whether this is the row number that pandas saves along with a table."""
    return _SAVED_INDEX.fullmatch(column) is not None


def simplified(name: str) -> str:
    """A column's name without case, spaces and punctuation."""
    return re.sub(r"[\s_\-.:]", "", name).casefold()


def with_decimal_points(text: pa.Array) -> pa.Array:
    """So "1.234,5" becomes "1234.5". Cells that are no such number stay as they are."""
    grouped = matches(text, r"^\s*[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?\s*$")
    text = pc.if_else(grouped, pc.replace_substring(text, ".", ""), text)
    return pc.replace_substring_regex(text, r"^(\s*[+-]?\d+),(\d+([eE][+-]?\d+)?\s*)$", r"\1.\2")


def is_missing(text: pa.Array) -> np.ndarray:
    return matches(pc.utf8_trim_whitespace(text).fill_null(""), _NO_NUMBER)


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_number(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def is_vector(kind: pa.DataType) -> bool:
    tests = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(kind) for test in tests) and is_number(kind.value_type)


def plain(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array without dictionary, view or extension encodings."""
    if isinstance(values.type, pa.BaseExtensionType):
        chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
        values = pa.chunked_array([chunk.storage for chunk in chunks], values.type.storage_type)
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if pa.types.is_string_view(values.type) or (is_text(values.type) and values.nbytes >= 1 << 31):
        values = values.cast(pa.large_string())
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """For each cell, whether it is present and matches."""
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def first_true(flags: pa.Array | np.ndarray) -> int | None:
    flags = np.asarray(flags)
    return int(flags.argmax()) if flags.any() else None


def integers_if_lossless(text: pa.Array) -> pa.Array:
    """int64 if writing the numbers back gives the same text; so "007" keeps a column text."""
    try:
        integers = text.cast(pa.int64())
    except pa.ArrowInvalid:
        return text
    return integers if integers.cast(text.type).equals(text) else text


def numbers_if_all_are(text: pa.Array) -> pa.Array:
    """int64 or float64 if each cell is a number or a usual mark for none; else the text."""
    trimmed = pc.utf8_trim_whitespace(text)
    present = pc.if_else(matches(trimmed, _NO_NUMBER), None, trimmed)
    if matches(present, NUMBER).sum() < len(present) - present.null_count:
        return text
    if matches(present, r"[.eE]").any():
        return present.cast(pa.float64())
    integers = integers_if_lossless(present)
    return text if is_text(integers.type) else integers


def first_non_number(text: pa.Array) -> int | None:
    trimmed = pc.utf8_trim_whitespace(text).fill_null("")
    return first_true(~matches(trimmed, f"{NUMBER}|{_NO_NUMBER}"))


def mostly(text: pa.Array, pattern: str) -> bool:
    """Whether at least half of the filled cells match, so that one typo cannot hide a column."""
    trimmed = pc.utf8_trim_whitespace(text)
    filled = len(trimmed) - trimmed.null_count - matches(trimmed, _NO_NUMBER).sum()
    return bool(2 * (matches(trimmed, pattern) & ~matches(trimmed, _NO_NUMBER)).sum() >= filled)


def categorize(values: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Sorted distinct values, and each cell's place among them as int64, or -1 for a null."""
    categories = pc.unique(values).drop_null().sort()
    places = pc.index_in(values, value_set=categories, skip_nulls=True).fill_null(-1)
    return places.to_numpy().astype(np.int64), categories
