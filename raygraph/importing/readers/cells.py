"""What the cells of a column hold, for typed columns and for text alike."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf(inity)?)$"
WITH_COMMAS = r"^[+-]?\d[\d.]*,\d[\d.,]*$"
_NO_NUMBER = r"(?i)^(|na|n/a|#n/a|nan|null|none)$"
_SPARK_VECTOR = ["type", "size", "indices", "values"]


def trimmed(text: pa.Array) -> pa.Array:
    """Without white space at either end, and null where nothing is left."""
    text = pc.utf8_trim_whitespace(text)
    is_empty = pc.equal(pc.binary_length(text), 0)
    return pc.if_else(is_empty, None, text) if is_empty.true_count else text


def with_decimal_points(text: pa.Array) -> pa.Array:
    """So "1.234,5" becomes "1234.5". Cells that are no such number stay as they are."""
    grouped = matches(text, r"^\s*[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?\s*$")
    text = pc.if_else(grouped, pc.replace_substring(text, ".", ""), text)
    return pc.replace_substring_regex(text, r"^(\s*[+-]?\d+),(\d+([eE][+-]?\d+)?\s*)$", r"\1.\2")


def is_missing(text: pa.Array) -> np.ndarray:
    return matches(pc.utf8_trim_whitespace(text).fill_null(""), _NO_NUMBER)


def is_among(values: pa.Array, spellings: Sequence[str]) -> np.ndarray:
    """For each cell, whether it is written as one of them, or is the number that one stands for."""
    words = pa.array(spellings, pa.string())
    numbers = as_floats(words.filter(matches(words, NUMBER)))
    if is_number(values.type):
        return np.asarray(pc.is_in(values.cast(pa.float64(), safe=False), numbers))
    if not is_text(values.type):
        return np.zeros(len(values), bool)
    found = np.asarray(pc.is_in(text := pc.utf8_trim_whitespace(values), words))
    if len(numbers):
        return found | (matches(text, NUMBER) & np.asarray(pc.is_in(as_floats(text), numbers)))
    return found


def as_floats(text: pa.Array) -> pa.Array:
    """float64, with null for whatever is not a number."""
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        text = pc.utf8_lower(pc.utf8_trim_whitespace(text))
        text = pc.if_else(matches(text, "^t(rue)?$"), "1", text)  # Postgres writes t and f.
        text = pc.if_else(matches(text, "^f(alse)?$"), "0", text)
        return pc.if_else(matches(text, NUMBER), text, None).cast(pa.float64())


def are_numbers(text: pa.Array) -> bool:
    """Whether all cells are plain numbers or null, and not all null. A pattern takes longer."""
    try:
        return bool(pc.is_finite(text.cast(pa.float64())).true_count)
    except pa.ArrowInvalid:
        return False


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_number(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def is_list(kind: pa.DataType) -> bool:
    tests = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(kind) for test in tests)


def is_vector(kind: pa.DataType) -> bool:
    return is_list(kind) and is_number(kind.value_type)


def plain(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array without dictionary, view or extension encodings. Spark's vectors become lists."""
    if isinstance(values.type, pa.BaseExtensionType):
        chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
        values = pa.chunked_array([chunk.storage for chunk in chunks], values.type.storage_type)
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if pa.types.is_string_view(values.type):
        values = values.cast(pa.large_string())
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    is_sparks = pa.types.is_struct(values.type) and values.type.names == _SPARK_VECTOR
    return _dense(*values.flatten()) if is_sparks else values


def _dense(kind: pa.Array, size: pa.Array, indices: pa.Array, values: pa.Array) -> pa.Array:
    """The kind 0 is a sparse vector."""
    is_sparse = kind.fill_null(1).to_numpy() == 0
    given = pc.list_value_length(values).fill_null(0).to_numpy()
    lengths = np.where(is_sparse, size.fill_null(0).to_numpy(), given)
    offsets, rows = np.append(0, lengths.cumsum()), np.repeat(np.arange(len(kind)), given)
    places = np.arange(len(rows)) - (given.cumsum() - given)[rows]
    places[is_sparse[rows]] = indices.filter(is_sparse).flatten().to_numpy()
    dense = np.zeros(offsets[-1])
    dense[offsets[rows] + places] = values.flatten().to_numpy(zero_copy_only=False)
    return pa.LargeListArray.from_arrays(offsets, dense, mask=values.is_null())


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """For each cell, whether it is present and matches."""
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def first_true(flags: pa.Array | np.ndarray) -> int | None:
    flags = np.asarray(flags)
    return int(flags.argmax()) if flags.any() else None


def exact_integers(text: pa.Array) -> pa.Array:
    """int64, and null unless writing the number back gives the same text: so for "007"."""
    with suppress(pa.ArrowInvalid):
        if (integers := text.cast(pa.int64())).cast(text.type).equals(text):
            return integers
    wide = pc.if_else(matches(text, r"^(0|-?[1-9]\d{0,18})$"), text, None).cast(pa.decimal128(19))
    low, high = (pa.scalar(Decimal(end), wide.type) for end in (-(2**63), 2**63 - 1))
    fits = pc.and_(pc.greater_equal(wide, low), pc.less_equal(wide, high))
    return pc.if_else(fits, wide, None).cast(pa.int64())


def present(text: pa.Array) -> pa.Array:
    """Trimmed, without a plus sign before a digit, and null for the usual marks of no number."""
    text = pc.replace_substring_regex(pc.utf8_trim_whitespace(text), r"^\+(\d)", r"\1")
    return pc.if_else(matches(text, _NO_NUMBER), None, text)


def is_valid(values: pa.Array) -> np.ndarray:
    return np.asarray(values.is_valid())


def mostly(text: pa.Array, pattern: str) -> bool:
    """Whether at least half of the filled cells match, so that one typo cannot hide a column."""
    filled = pc.utf8_trim_whitespace(text).filter(~is_missing(text))
    return bool(len(filled) and 2 * matches(filled, pattern).sum() >= len(filled))


def categorize(values: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Sorted distinct values, and each cell's place among them as int64, or -1 for a null."""
    categories = pc.unique(values).drop_null().sort()
    places = pc.index_in(values, value_set=categories, skip_nulls=True).fill_null(-1)
    return places.to_numpy().astype(np.int64), categories
