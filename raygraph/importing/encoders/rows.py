"""Fitted encoders at work on a table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.attributes import empty_cells
from raygraph.importing.encoders.bags import bag_encoding
from raygraph.importing.encoders.fitted import Encoder
from raygraph.importing.encoders.quantities import encode_quantity
from raygraph.importing.encoders.sentences import encode_sentences
from raygraph.importing.features import NUMBER_OR_TRUTH, THOUSANDS, Matrix
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.importing.readers.times import time_parser
from raygraph.progress import counted

Parse = Callable[[pa.Array, int], Any]  # takes cells, and the number of their first row

QUANTITIES = ("number", "date")
_SURE_THOUSANDS = r"\d,\d{3}(\.\d|,\d{3})"
_TEXT_BYTES_PER_CHUNK = 1 << 20  # Each distinct word in a chunk takes a row of features.


class EncodedRows:
    """Like a `Matrix`. A row's features depend on its own cells alone."""

    def __init__(
        self, table: Table, encoders: Sequence[Encoder], columns: Sequence[str], fill: float | None
    ) -> None:
        """`columns` has the table's own name of each encoder's column."""
        self._table, self._encoders, self._columns = table, encoders, list(columns)
        self._parsers = [
            parser(table, column, each.kind, each.settings, fill)
            for each, column in zip(encoders, columns, strict=True)
        ]
        self.dtype, self.width = np.dtype(np.float32), sum(each.width for each in encoders)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_encodings"}

    def __call__(self, start: int, stop: int) -> Iterator[np.ndarray]:
        table = self._table
        bags = [c for c, each in zip(self._columns, self._encoders, strict=True) if len(each.terms)]
        rows = min(
            table.workspace.chunk_bytes // (4 * self.width + table.row_bytes(self._columns)),
            _TEXT_BYTES_PER_CHUNK // table.row_bytes(bags),
        )
        for chunk in table.chunks(self._columns, start, stop, rows=rows + 1):
            parts = zip(self._encoders, self._parsers, self._encodings, chunk.columns, strict=True)
            blocks = [
                self._checked(each, encode(parse(v, start))) for each, parse, encode, v in parts
            ]
            yield np.concatenate(blocks, axis=1, dtype=self.dtype)
            start += len(chunk)

    def whole(self) -> np.ndarray:
        nothing = np.empty((0, self.width), self.dtype)
        return np.concatenate([nothing, *self(0, self._table.num_rows)])

    @cached_property
    def _encodings(self) -> list[Callable[[Any], np.ndarray]]:
        return [encoding(each) for each in self._encoders]

    def _checked(self, encoder: Encoder, block: np.ndarray) -> np.ndarray:
        if block.shape[1] != encoder.width:
            raise InputError(
                f'{self._table.name}: column "{encoder.column}" has {block.shape[1]:,} values in a '
                f"row, and had {encoder.width:,} when the graph was first imported."
            )
        return block


def encoding(encoder: Encoder) -> Callable[[Any], np.ndarray]:
    """From what `parser` gives to the features."""
    if encoder.kind == "plain":
        return lambda block: block
    if encoder.kind in QUANTITIES:
        return partial(encode_quantity, encoder)
    return (
        partial(encode_sentences, encoder) if encoder.kind == "sentence" else bag_encoding(encoder)
    )


def parser(
    table: Table, column: str, kind: str, how: Mapping[str, Any], fill: float | None
) -> Parse:
    """A quantity becomes float64 with NaN for a gap, and a plain column a matrix."""
    remedy = f'Mend the values, or choose another kind than {kind} with --encode "{column}=KIND".'
    if kind in ("plain", "number"):
        is_plain = kind == "plain"
        fill = fill if is_plain or fill is not None else np.nan
        matrix = Matrix(
            table,
            [column],
            remedy,
            fill=fill,
            dtype=None if is_plain else np.float64,
            clips=not is_plain,
        )
        if not is_plain and matrix.width > 1:
            raise InputError(f'{table.name}: column "{column}" holds lists. {remedy}')

        skips_words = how.get("words_are_gaps") and _has_words(table, column)

        def numbers(values: pa.Array, first_row: int) -> np.ndarray:
            values = pc.if_else(is_word(values), None, values) if skips_words else values
            block, _ = matrix.of(pa.record_batch({"": undecorated(values, how)}), first_row)
            return block if is_plain else block[:, 0]

        return numbers
    is_floats = pa.types.is_floating(table.type(column))  # as pandas types a column of gaps
    if is_floats and empty_cells(table, column).rows == table.num_rows:
        return lambda values, _: (
            np.full(len(values), np.nan) if kind == "date" else pa.nulls(len(values))
        )
    if not _can_hold(table.type(column), kind):
        raise InputError(f'{table.name}: column "{column}" has type {table.type(column)}. {remedy}')
    if kind != "date":
        return lambda values, _: (
            pc.if_else(pc.is_nan(values), None, values) if is_floats else values
        )
    times = time_parser(table, column, how["date_format"], month_first=how["month_first"])
    return lambda values, _: times(values).to_numpy(zero_copy_only=False).astype(np.float64)


def _has_words(table: Table, column: str) -> bool:
    if not cells.is_text(table.type(column)):
        return False
    if (words := table.survey([column], lambda chunk, _: {"": is_word(chunk[0])})[""]).rows:
        progress.warn(
            f'{table.at(words.first)}: column "{column}" holds "{table.cell(column, words.first)}" '
            f"among numbers ({counted(words.rows, 'such row')}), which counts as a gap."
        )
    return words.rows > 0


def notation_of(table: Table, sample: pa.Array) -> dict[str, Any]:
    """For numbers as text: the one sign such as % or $ that all have, and commas for thousands."""
    if not cells.is_text(sample.type) or cells.are_numbers(sample):
        return {}
    filled = cells.present(sample).drop_null()
    signs = [sign for sign in "%$€£" if pc.match_substring(filled, sign).false_count == 0]
    notation: dict[str, Any] = {"sign": signs[0]} if len(signs) == 1 else {}
    has_points = table.judged.get("decimal_comma") is False
    has_thousands = cells.matches(filled, r"\d,\d{3}" if has_points else _SURE_THOUSANDS).any()
    return notation | ({"thousands": True} if has_thousands else {})


def undecorated(values: pa.Array, notation: Mapping[str, Any]) -> pa.Array:
    if cells.is_text(values.type) and "sign" in notation:
        values = pc.replace_substring_regex(values, rf" ?[{notation['sign']}] ?", "")
    if cells.is_text(values.type) and "thousands" in notation:
        values = pc.if_else(
            cells.matches(values, THOUSANDS), pc.replace_substring(values, ",", ""), values
        )
    return values


def is_word(text: pa.Array) -> np.ndarray:
    text = cells.present(text)
    return cells.is_valid(text) & ~cells.matches(text, rf"{NUMBER_OR_TRUTH}|^[tf]$")


def _can_hold(cell: pa.DataType, kind: str) -> bool:
    if cells.is_text(cell) or pa.types.is_null(cell):
        return True
    if kind == "date":
        return bool(pa.types.is_timestamp(cell) or pa.types.is_date(cell))
    if cells.is_list(cell) and kind != "sentence":
        cell = cell.value_type
    return any(
        test(cell)
        for test in (cells.is_text, cells.is_number, pa.types.is_null, pa.types.is_temporal)
    )
