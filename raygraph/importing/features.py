"""Numeric columns as one matrix, read in pieces."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph.errors import InputError
from raygraph.importing import cells
from raygraph.store.tables import TableFile

_BRACKETED = r"(?s)^\[\s*[-+.\d].*\]$"
# "1,200.5" and "0,5" are ambiguous. Counting them as numbers gets them an error and not ignored.
_NUMBER_OR_TRUTH = rf"{cells.NUMBER}|{cells.WITH_COMMAS}|^(true|false)$"


def is_numeric(table: TableFile, column: str) -> bool:
    """Whether the column holds numbers or lists of numbers."""
    sample = cells.plain(table.sample[column])
    if table.is_text:
        return cells.mostly(sample, f"{_NUMBER_OR_TRUTH}|{_BRACKETED}")
    return cells.is_number(sample.type) or cells.is_vector(sample.type)


def holds_vectors(table: TableFile, column: str) -> bool:
    sample = cells.plain(table.sample[column])
    if cells.is_text(sample.type):
        return bool(cells.matches(sample, _BRACKETED).any()) and cells.mostly(sample, _BRACKETED)
    return cells.is_vector(sample.type)


class Matrix:
    """The given columns side by side: float16 if they all are, else float32.

    Iterating reads the file and yields `[rows, width]` pieces. A value that is missing, not a
    number or not finite is an error that ends with `remedy`.
    """

    def __init__(self, table: TableFile, columns: Sequence[str], remedy: str) -> None:
        self._table, self._columns, self._remedy = table, list(columns), remedy
        self._is_vector = {column: holds_vectors(table, column) for column in columns}
        samples = [self._cells(column, table.sample[column]) for column in columns]
        self._widths = [
            self._width(column, sample) for column, sample in zip(columns, samples, strict=True)
        ]
        kinds = {getattr(sample.type, "value_type", sample.type) for sample in samples}
        self.dtype = np.dtype(np.float16 if kinds == {pa.float16()} else np.float32)
        self.width = sum(self._widths)

    def __iter__(self) -> Iterator[np.ndarray]:
        first_row = 0
        for piece in self._table.pieces(self._columns):
            blocks = [
                self._block(column, self._cells(column, piece[column]), width, first_row)
                for column, width in zip(self._columns, self._widths, strict=True)
            ]
            yield blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)
            first_row += len(piece)

    def _cells(self, column: str, values: pa.Array | pa.ChunkedArray) -> pa.Array:
        values = cells.plain(values)
        if cells.is_text(values.type) and self._is_vector[column]:
            return pc.split_pattern_regex(pc.utf8_trim(values, "[] \t\r\n"), r"\s*,\s*|\s+")
        if not any(test(values.type) for test in (cells.is_text, cells.is_number, cells.is_vector)):
            raise InputError(
                f'{self._table.name}: column "{column}" has type {values.type}, not numbers or '
                f"lists of numbers. {self._remedy}"
            )
        return values

    def _width(self, column: str, sample: pa.Array) -> int:
        if not self._is_vector[column] or len(sample) == 0:
            return 1
        width = pc.list_value_length(sample)[0].as_py()
        if not width:
            raise self._fault(0, column, "is empty")
        return int(width)

    def _block(self, column: str, values: pa.Array, width: int, first_row: int) -> np.ndarray:
        if self._is_vector[column]:
            lengths = pc.list_value_length(values).fill_null(0).to_numpy()
            if (row := cells.first_true(lengths != width)) is not None:
                fault = f"has {lengths[row]} values, but row 1 has {width}"
                raise self._fault(first_row + row, column, fault)
            values = values.flatten()
        numbers = _parse(values) if cells.is_text(values.type) else values
        if not pa.types.is_floating(numbers.type):
            numbers = numbers.cast(pa.float64(), safe=False)
        with np.errstate(over="ignore"):
            block = numbers.to_numpy(zero_copy_only=False).astype(self.dtype, copy=False)
        if (place := cells.first_true(~np.isfinite(block))) is not None:
            raise self._fault(first_row + place // width, column, _describe(values[place].as_py()))
        return block.reshape(-1, width)

    def _fault(self, row: int, column: str, fault: str) -> InputError:
        return InputError(f'{self._table.at(row)}: column "{column}" {fault}. {self._remedy}')


def _parse(text: pa.Array) -> pa.Array:
    """float64, with null for whatever is not a number."""
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        text = pc.utf8_lower(pc.utf8_trim_whitespace(text))
        text = pc.if_else(pc.equal(text, "true"), "1", text)
        text = pc.if_else(pc.equal(text, "false"), "0", text)
        return pc.if_else(cells.matches(text, cells.NUMBER), text, None).cast(pa.float64())


def _describe(value: object) -> str:
    if value is None:
        return "has a missing value (empty or NaN)"
    shown = f'"{value[:60]}"' if isinstance(value, str) else "NaN" if value != value else value
    return f"holds {shown}, which is not a finite float32 number"
