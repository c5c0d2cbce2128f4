"""A user's table, from one or many files or from memory, read by column and in chunks."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph.errors import InputError
from raygraph.importing.names import is_system_label, spellings
from raygraph.importing.options import TextOptions
from raygraph.importing.readers import cells
from raygraph.importing.readers.files import files_of
from raygraph.importing.readers.parts import ParquetPart, Part, parts_in_memory
from raygraph.importing.readers.text import read_text
from raygraph.progress import counted
from raygraph.store.columns import ROWS_PER_CHUNK, ranges
from raygraph.store.location import Location
from raygraph.store.workspace import Workspace

_SAMPLE_ROWS = 256
_BYTES_PER_TASK = 256 << 20

# From a chunk and the number of its first row to a mask over its rows for each question.
Questions = Callable[[pa.RecordBatch, int], Mapping[str, np.ndarray]]
Derive = Callable[[pa.RecordBatch, int], pa.Array]  # likewise, to text


class Hits(NamedTuple):
    """How many rows a question holds for, and the first of them."""

    rows: int = 0
    first: int = 0


class Table:
    """Columns go by their names without spaces around them. Rows count over all parts.

    Attributes:
        judged: What its values have shown about how to read them, which newer rows may not show.
    """

    def __init__(self, workspace: Workspace, name: str, parts: Sequence[Part]) -> None:
        self.workspace, self.name = workspace, name
        self._parts = [part for part in parts if part.num_rows] or [
            max(parts, key=lambda part: len(part.schema))
        ]
        first = self._parts[0]
        self.is_text, self.has_header = first.is_text, first.has_header
        self._starts = np.cumsum([0, *(part.num_rows for part in self._parts)])
        self.num_rows = int(self._starts[-1])
        marks = {part.decimal for part in parts} - {None}
        self.judged: dict[str, Any] = {"decimal_comma": marks == {"comma"}} if marks else {}
        self._are_numbers: dict[str, bool] = {}
        self._nulls: dict[str, Sequence[str]] = {}
        self._derived: dict[str, tuple[list[str], Derive]] = {}
        self.schema = self._common_schema()
        self.columns: list[str] = self.schema.names
        self.notes = [counted(len(parts), "file")] if len(parts) > 1 else []
        self.notes += first.notes + (["decimal commas"] if self.decimal_comma else [])
        if comments := sum(part.skipped for part in parts):
            self.notes.append(f"{counted(comments, 'comment line')} skipped")

    @staticmethod
    def open(
        workspace: Workspace,
        source: Any,
        noun: str = "the table",
        expected: Collection[str] = (),
        options: TextOptions | None = None,
    ) -> "Table":
        """Opens a file, a folder, a pattern with `*`, or a table in memory.

        Args:
            noun: What messages call a table that has no name.
            expected: Column names by which a text file's header can be known.
        """
        if not isinstance(source, str | os.PathLike):
            return Table(workspace, noun, parts_in_memory(source, noun, workspace))
        name, files = Location.of(source).name, files_of(source)
        read = partial(_parts_of, workspace, expected, options or TextOptions())
        opened = workspace.map(f"Reading {name}", read, list(map(workspace.reachable, files)))
        for parts, keys in zip(opened, files.values(), strict=True):
            for part in parts:
                part.keys = {k: value for k, value in keys.items() if k not in part.schema.names}
        return Table(workspace, name, [part for parts in opened for part in parts])

    @property
    def decimal_comma(self) -> bool:
        return self.is_text and self.judged.get("decimal_comma", False)

    def recall(self, judged: Mapping[str, Any]) -> None:
        """Takes over an earlier table's judgements, where this one's values have not told."""
        self.judged = {**judged, **self.judged}

    def read_as_null(self, column: str, spellings: Sequence[str]) -> None:
        if spellings:
            self._nulls[column] = spellings
            vars(self).pop("sample", None)
            self._are_numbers.pop(column, None)

    def derive(self, name: str, parts: list[str], make: Derive) -> None:
        """Adds a key that is made of other columns."""
        self._derived[name] = parts, make
        self.schema = self.schema.append(pa.field(name, pa.string()))
        self.columns = self.schema.names
        vars(self).pop("sample", None)

    @property
    def parts_of_keys(self) -> list[str]:
        return [part for parts, _ in self._derived.values() for part in parts]

    def find(self, names: Sequence[str], flag: str) -> str | None:
        """The column of the first name, else the one that is spelled like any of them."""
        if names[0] in self.columns:
            return names[0]
        own = [column for column in self.columns if not is_system_label(column)]
        for columns, some in ((own, names[:1]), (own, names), (self.columns, names)):
            wanted = {spelling for name in some for spelling in spellings(name)}
            alike = [column for column in columns if spellings(column) & wanted]
            if len(alike) > 1:
                raise InputError(f"{self.name} has the columns {alike}. Choose one with {flag}.")
            if alike:
                return alike[0]
        return None

    def require(self, names: str | Sequence[str], flag: str) -> str:
        names = [names] if isinstance(names, str) else names
        if (column := self.find(names, flag)) is None:
            shown = ", ".join(f'"{name[:60]}"' for name in self.columns[:12])
            more = ", ..." if len(self.columns) > 12 else ""
            raise InputError(
                f'{self.name} has no column "{names[0]}". Its columns are {shown or "none"}{more}. '
                f"Name the right one with {flag}."
            )
        return column

    def type(self, column: str) -> pa.DataType:
        return self.schema.field(column).type

    @cached_property
    def sample(self) -> pa.Table:
        """The first rows."""
        chunks = self.chunks(self.columns, 0, _SAMPLE_ROWS, rows=_SAMPLE_ROWS)
        return pa.Table.from_batches(chunks, self.schema)

    def filled_sample(self, column: str) -> pa.Array:
        """The first rows, from which a column's kind is judged. Empty text is passed over."""
        sample = self.sample[column].combine_chunks()
        is_words = cells.is_text(sample.type) and not self.starts_with_numbers(column)
        if not (is_words and cells.is_missing(sample).all()) or len(sample) == self.num_rows:
            return sample
        row = self.survey([column], lambda chunk, _: {"": ~cells.is_missing(chunk[0])})[""].first
        return self.read(column, row, row + _SAMPLE_ROWS)

    def starts_with_numbers(self, column: str) -> bool:
        """For text. A table with thousands of such columns is spared all other questions."""
        if column not in self._are_numbers:
            self._are_numbers[column] = cells.are_numbers(self.sample[column].combine_chunks())
        return self._are_numbers[column]

    def read(self, column: str, start: int = 0, stop: int | None = None) -> pa.Array:
        chunks = [chunk[0] for chunk in self.chunks([column], start, stop, rows=ROWS_PER_CHUNK)]
        return pa.chunked_array(chunks, self.type(column)).combine_chunks()

    def take(self, columns: Sequence[str], rows: np.ndarray) -> dict[str, pa.Array]:
        """Some rows' cells in the given order, from one pass over the table."""
        wanted = np.unique(rows)
        parts = [
            chunk.take(wanted[(wanted >= first) & (wanted < first + len(chunk))] - first)
            for chunk, first in self.numbered(columns)
        ]
        taken = pa.Table.from_batches(parts).take(wanted.searchsorted(rows))
        return {column: taken[column].combine_chunks() for column in columns}

    def cell(self, column: str, row: int) -> pa.Scalar:
        return next(self.chunks([column], row, row + 1))[0][0]

    def chunks(
        self,
        columns: Sequence[str],
        start: int = 0,
        stop: int | None = None,
        rows: int | None = None,
    ) -> Iterator[pa.RecordBatch]:
        """The rows from `start` to `stop`. No chunk is empty."""
        if derived := {name: self._derived[name] for name in columns if name in self._derived}:
            stored = [
                *dict.fromkeys([*(c for c in columns if c not in derived), *self.parts_of_keys])
            ]
            for chunk in self.chunks(stored, start, stop, rows):
                made = {
                    name: make(chunk.select(parts), start)
                    for name, (parts, make) in derived.items()
                }
                arrays = [made[name] if name in made else chunk[name] for name in columns]
                yield self._with_nulls(pa.record_batch(arrays, names=list(columns)))
                start += len(chunk)
            return
        rows = rows or min(
            max(self.workspace.chunk_bytes // self.row_bytes(columns), 1), ROWS_PER_CHUNK
        )
        stop = self.num_rows if stop is None else stop
        schema = pa.schema([self.schema.field(column) for column in columns])
        for part, offset in zip(self._parts, self._starts.tolist(), strict=False):
            low, high = max(start - offset, 0), min(stop - offset, part.num_rows)
            if low >= high:
                continue
            place = {name: number for number, name in enumerate(_columns_of(part))}
            stored = [name for name in columns if name not in part.keys]
            for first, arrays in part.chunks([place[name] for name in stored] or [0], rows, low):
                end = min(first + len(arrays[0]), high)
                for since, until in ranges(max(first, low), end, rows):
                    cut = (array[since - first : until - first] for array in arrays)
                    by_name = dict(zip(stored, cut, strict=False))
                    yield self._with_nulls(_conformed(part, by_name, until - since, schema))
                if end == high:
                    break

    def numbered(
        self, columns: Sequence[str], start: int = 0, stop: int | None = None
    ) -> Iterator[tuple[pa.RecordBatch, int]]:
        """Each chunk with the number of its first row."""
        for chunk in self.chunks(columns, start, stop):
            yield chunk, start
            start += len(chunk)

    def row_bytes(self, columns: Sequence[str]) -> int:
        return max(self.sample.select(columns).nbytes // max(len(self.sample), 1), 1)

    @property
    def part_spans(self) -> list[tuple[int, int]]:
        return list(pairwise(self._starts.tolist()))

    def spans(self, columns: Sequence[str], at_least: int = 1) -> list[tuple[int, int]]:
        """The first and the end row of each task that reads these columns."""
        rows = _BYTES_PER_TASK // max(self.row_bytes(columns), 16)
        return ranges(0, self.num_rows, max(rows, at_least))

    def survey(self, columns: Sequence[str], questions: Questions) -> Mapping[str, Hits]:
        """Asks of every row."""

        def ask(span: tuple[int, int]) -> list[tuple[str, Hits]]:
            return [
                (question, Hits(int(mask.sum()), first + int(mask.argmax())))
                for chunk, first in self.numbered(columns, *span)
                for question, mask in questions(chunk, first).items()
                if mask.any()
            ]

        answers: dict[str, Hits] = defaultdict(Hits)
        for found in self.workspace.map(f'Checking "{columns[0]}"', ask, self.spans(columns)):
            for question, hits in found:
                before = answers.get(question, Hits(0, hits.first))
                answers[question] = Hits(before.rows + hits.rows, before.first)
        return answers

    def numbers(self, text: pa.Array) -> pa.Array:
        """Text with any decimal commas made points."""
        return cells.with_decimal_points(text) if self.decimal_comma else text

    def at(self, row: int) -> str:
        """How a message names a row: counted from 1 in its file, without header and blank rows."""
        place = min(int(self._starts.searchsorted(row, "right")), len(self._parts)) - 1
        part = self._parts[place]
        folders = "".join(f"{key}={value or ''}/" for key, value in part.keys.items())
        return f"{folders}{part.name}, row {row - self._starts[place] + 1}"

    def _with_nulls(self, chunk: pa.RecordBatch) -> pa.RecordBatch:
        for column in self._nulls.keys() & chunk.schema.names if self._nulls else ():
            if (is_null := cells.is_among(chunk[column], self._nulls[column])).any():
                place = chunk.schema.get_field_index(column)
                chunk = chunk.set_column(place, column, pc.if_else(is_null, None, chunk[column]))
        return chunk

    def _common_schema(self) -> pa.Schema:
        first, schemas = self._parts[0], []
        columns = [*_columns_of(first), *first.keys]
        if repeated := [name for name, count in Counter(columns).items() if count > 1]:
            raise InputError(f'{self.name} has more than one column "{repeated[0]}".')
        for part in self._parts:
            own = [*_columns_of(part), *part.keys]
            if sorted(own) != sorted(columns) or part.is_text != self.is_text:
                raise InputError(
                    f"{part.name} has the columns {own[:12]} and {first.name} has "
                    f"{columns[:12]}, or they are written differently. The files of a table "
                    "must be alike: choose them with a pattern, or see --header."
                )
            plain = {kind: cells.plain(pa.nulls(0, kind)).type for kind in set(part.schema.types)}
            schemas.append(pa.schema(zip(own, map(plain.get, part.schema.types), strict=False)))
        for key in first.keys:
            values = pa.array([part.keys.get(key) for part in self._parts], pa.string())
            is_whole = cells.exact_integers(values).null_count == values.null_count
            schemas.append(
                pa.schema({key: pa.int64() if is_whole and not self.is_text else pa.string()})
            )
        try:
            return pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"The files of {self.name} disagree: {error}") from error


def _parts_of(
    workspace: Workspace, expected: Collection[str], options: TextOptions, file: Location
) -> list[Part]:
    with file.open() as source:
        is_parquet = source.read(4) == b"PAR1"
    return [ParquetPart.of(file)] if is_parquet else read_text(workspace, file, expected, options)


def _columns_of(part: Part) -> list[str]:
    names = [name.strip() for name in part.schema.names]
    if names.count("") > 1:  # as a spreadsheet leaves them
        return [name or f"Unnamed: {place}" for place, name in enumerate(names)]
    return names


def _conformed(
    part: Part, arrays: dict[str, pa.Array], count: int, schema: pa.Schema
) -> pa.RecordBatch:
    arrays |= {
        key: pa.repeat(pa.scalar(value, pa.string()), count) for key, value in part.keys.items()
    }
    try:
        columns = [
            array if (array := arrays[name]).type == kind else cells.plain(array).cast(kind)
            for name, kind in zip(schema.names, schema.types, strict=True)
        ]
    except pa.ArrowInvalid as error:
        raise InputError(f"{part.name} does not fit the table's other rows: {error}") from error
    return pa.record_batch(columns, schema=schema)
