"""Numeric columns as one matrix, read in chunks."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.names import declared_type
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.importing.readers.times import holds_dates
from raygraph.progress import counted

_BRACKETED = r"(?s)^(\[\s*[-+.\d].*\]|\{\s*[-+.\d][^:]*\})$"
_ONE = r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*"
_LISTED = rf"^{_ONE}((;{_ONE})+|(,{_ONE}){{2,}})$"  # "1,2" is a number with a comma
THOUSANDS = r"^\s*[+-]?[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d+)?\s*$"
# "1,200.5" and "0,5" are ambiguous. Counting them as numbers gets them an error and not ignored.
# The same goes for numbers with a unit, a currency, grouped digits or a typographic minus.
_DECORATED = r"^\(?[+\-\x{2212}]?[$€£]? ?\d[\d.,' \x{a0}\x{202f}]* ?[%$€£]?\)?$"
_DOTTED = r"^\d+(\.\d+){2,}$"  # such as an IP address, or a version
NUMBER_OR_TRUTH = rf"{cells.NUMBER}|{_DECORATED}|^(true|false)$"


def is_numeric(table: Table, column: str) -> bool:
    """Whether the column holds numbers or lists of numbers."""
    if declared_type(column) == "string":
        return False
    if not table.is_text:
        return cells.is_number(table.type(column)) or holds_vectors(table, column)
    if table.starts_with_numbers(column):
        return True
    sample = table.filled_sample(column)
    if cells.mostly(sample, _DOTTED) and not cells.mostly(sample, r"^\d{1,3}(\.\d{3})+$"):
        return False
    if set(pc.unique(sample).drop_null().to_pylist()) == {"t", "f"} and not sample.null_count:
        return True
    if cells.mostly(sample, f"{NUMBER_OR_TRUTH}|{_BRACKETED}") and not holds_dates(sample):
        return not cells.mostly(sample, r"^\{") or holds_vectors(table, column)
    return holds_vectors(table, column)


def holds_vectors(table: Table, column: str, *, bare: bool = True) -> bool:
    """In text, "[1, 2]" is one. So are "{1,2}" and the `bare` "1;2", if they have one length."""
    if not cells.is_text(kind := table.type(column)):
        return cells.is_vector(kind)
    if table.starts_with_numbers(column):
        return False
    sample = table.filled_sample(column)
    if not cells.matches(sample, r"[\[{;,]").any():
        return False
    if cells.mostly(sample, r"(?s)^\[\s*[-+.\d].*\]$"):
        return True
    is_bare = bare and cells.mostly(sample, _LISTED) and not cells.mostly(sample, THOUSANDS)
    if not (is_bare or cells.mostly(sample, _BRACKETED)):
        return False
    lengths = pc.list_value_length(as_lists(sample)).drop_null().to_numpy()
    return bool(np.mean(lengths == lengths[0]) > 0.9)


def as_lists(values: pa.Array) -> pa.Array:
    if not cells.is_text(values.type):
        return values
    inside = pc.utf8_trim(pc.if_else(cells.is_missing(values), None, values), "[]{} \t\r\n")
    return pc.split_pattern_regex(inside, r"\s*[,;]\s*|\s+")


class Matrix:
    """The given columns side by side: float16 if they all are, else float32, unless told.

    Calling it reads some rows as `[rows, width]` chunks. A value that is not a finite number is
    an error that ends with `remedy`, and so is a missing one unless there is a `fill` for it.
    With `clips`, an infinite one passes, for the caller to clip.
    """

    def __init__(
        self,
        table: Table,
        columns: Sequence[str],
        remedy: str,
        *,
        fill: float | None = None,
        dtype: type | None = None,
        clips: bool = False,
    ) -> None:
        self._table, self._columns, self._remedy, self._fill = table, list(columns), remedy, fill
        self._clips = clips
        self._is_vector = {column: holds_vectors(table, column) for column in columns}
        samples = [self._cells(column, table.filled_sample(column)) for column in columns]
        self._widths = [
            self._width(column, sample) for column, sample in zip(columns, samples, strict=True)
        ]
        kinds = {getattr(sample.type, "value_type", sample.type) for sample in samples}
        self.dtype = np.dtype(dtype or (np.float16 if kinds == {pa.float16()} else np.float32))
        self.width = sum(self._widths)

    def __call__(self, start: int, stop: int) -> Iterator[np.ndarray]:
        filled = 0
        for chunk, first_row in self._table.numbered(self._columns, start, stop):
            block, count = self.of(chunk, first_row)
            filled += count
            yield block
        if filled and self._fill == self._fill:
            progress.say(f"Filled {counted(filled, 'missing value')} with {self._fill:g}.")

    def of(self, chunk: pa.RecordBatch, first_row: int) -> tuple[np.ndarray, int]:
        """With the number of values that were filled."""
        blocks, filled = [], 0
        for column, values, width in zip(self._columns, chunk.columns, self._widths, strict=True):
            block, count = self._block(column, self._cells(column, values), width, first_row)
            blocks.append(block)
            filled += count
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1), filled

    def whole(self) -> np.ndarray:
        nothing = np.empty((0, self.width), self.dtype)
        return np.concatenate([nothing, *self(0, self._table.num_rows)])

    def _cells(self, column: str, values: pa.Array) -> pa.Array:
        if cells.is_text(values.type) and self._is_vector[column]:
            return as_lists(values)
        if pa.types.is_null(values.type):
            return values.cast(pa.float32())
        if not any(test(values.type) for test in (cells.is_text, cells.is_number, cells.is_vector)):
            raise InputError(
                f'{self._table.name}: column "{column}" has type {values.type}, not numbers or '
                f"lists of numbers. {self._remedy}"
            )
        return self._table.numbers(values) if cells.is_text(values.type) else values

    def _width(self, column: str, sample: pa.Array) -> int:
        if not self._is_vector[column] or len(sample) == 0:
            return 1
        width = next(iter(pc.list_value_length(sample).drop_null().to_pylist()), 0)
        if not width:
            raise self._fault(0, column, "is empty")
        return int(width)

    def _block(
        self, column: str, values: pa.Array, width: int, first_row: int
    ) -> tuple[np.ndarray, int]:
        present = np.ones(len(values), bool)
        if self._is_vector[column]:
            present = np.asarray(values.is_valid()) | (self._fill is None)
            lengths = pc.list_value_length(values).fill_null(0).to_numpy()
            if (row := cells.first_true(present & (lengths != width))) is not None:
                fault = f"has {lengths[row]} values, but the first row has {width}"
                raise self._fault(first_row + row, column, fault)
            values = values.flatten()
        block, missing = self._numbers(values), np.empty(0, np.int64)
        if (wrong := np.flatnonzero(np.isnan(block) if self._clips else ~np.isfinite(block))).size:
            given = values.take(wrong)
            empty = (
                cells.is_missing(given)
                if cells.is_text(given.type)
                else np.asarray(given.is_null(nan_is_null=True))
            )
            if (place := cells.first_true(~empty | (self._fill is None))) is not None:
                row = first_row + np.flatnonzero(present)[wrong[place] // width]
                raise self._fault(row, column, _describe(given[place].as_py(), empty[place]))
            block, missing = block.copy(), wrong
            block[missing] = self._fill
        if present.all():
            return block.reshape(-1, width), len(missing)
        full = np.full((len(present), width), self._fill, self.dtype)
        full[present] = block.reshape(-1, width)
        return full, len(missing) + int((~present).sum()) * width

    def _numbers(self, values: pa.Array) -> np.ndarray:
        if self.dtype.kind == "i":
            return values.cast(pa.int64()).to_numpy()
        numbers = cells.as_floats(values) if cells.is_text(values.type) else values
        if not pa.types.is_floating(numbers.type):
            numbers = numbers.cast(pa.float64(), safe=False)
        with np.errstate(over="ignore"):
            return numbers.to_numpy(zero_copy_only=False).astype(self.dtype, copy=False)

    def _fault(self, row: int, column: str, fault: str) -> InputError:
        return InputError(f'{self._table.at(row)}: column "{column}" {fault}. {self._remedy}')


def _describe(value: object, missing: bool) -> str:
    if missing:
        return "has a missing value (empty or NaN), which --fill-missing would fill"
    if isinstance(value, str) and re.match(cells.WITH_COMMAS, value.strip()):
        return f'holds "{value[:60]}". If its comma is a decimal one, pass --decimal comma'
    shown = f'"{value[:60]}"' if isinstance(value, str) else value
    return f"holds {shown}, which is not a finite float32 number"
