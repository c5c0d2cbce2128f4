"""A user's table, from one or many files or from memory, read by column and in pieces."""

import fnmatch
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph.errors import InputError
from raygraph.importing.readers import cells
from raygraph.importing.readers.dialect import TextOptions
from raygraph.importing.readers.text import TextPart
from raygraph.importing.readers.typed import MemoryPart, ParquetPart
from raygraph.kernels.csr import offsets_of
from raygraph.progress import counted
from raygraph.store.location import Location

_PIECE_BYTES = 32 << 20
_SAMPLE_ROWS = 256

Part = TextPart | ParquetPart | MemoryPart


class Table:
    """Columns go by their names without spaces around them. Rows count over all parts.

    Args:
        source: A file, a folder, a pattern with `*`, or a table in memory.
        noun: What messages call a table that has no name.
        expected: Column names by which a text file's header can be known.

    Attributes:
        sample: The first rows, from which the kind of each column is judged.
    """

    def __init__(
        self,
        source: Any,
        noun: str = "the table",
        expected: Collection[str] = (),
        options: TextOptions | None = None,
    ) -> None:
        self.in_files = isinstance(source, str | os.PathLike)
        parts: list[Part]
        if self.in_files:
            self.name = Location.of(source).name
            parts = [_open(file, expected, options or TextOptions()) for file in files_of(source)]
        else:
            self.name, parts = noun, [MemoryPart(source, noun)]
        self._parts = [part for part in parts if part.num_rows] or [
            max(parts, key=lambda p: len(p.columns))
        ]
        first = self._parts[0]
        self.columns, self.is_text = first.columns, first.is_text
        self._starts = offsets_of(np.array([part.num_rows for part in self._parts]))
        self.num_rows = int(self._starts[-1])
        dialect = getattr(first, "dialect", None)
        self.has_header = dialect is None or dialect.has_header
        self.decimal_comma = dialect is not None and dialect.decimal_comma
        self._schema = self._common_schema()
        self.notes = [counted(len(parts), "file")] * (len(parts) > 1) + list(first.notes)
        start = next(self.pieces(self.columns, rows=_SAMPLE_ROWS), None) if self.num_rows else None
        self.sample: pa.Table = (
            self._schema.empty_table() if start is None else pa.table(start[:_SAMPLE_ROWS])
        )

    def find(self, names: Sequence[str], flag: str) -> str | None:
        """The column of the first name, else the one that is spelled like any of them."""
        if names[0] in self.columns:
            return names[0]
        for spellings in (names[:1], names):
            wanted = {cells.simplified(name) for name in spellings}
            alike = [column for column in self.columns if cells.simplified(column) in wanted]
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

    def read(self, column: str) -> pa.Array:
        pieces = [piece.column(0) for piece in self.pieces([column])]
        return cells.plain(pa.chunked_array(pieces, self._schema.field(column).type))

    def pieces(
        self,
        columns: Sequence[str],
        start: int = 0,
        stop: int | None = None,
        rows: int | None = None,
    ) -> Iterator[pa.RecordBatch]:
        """The rows from `start` to `stop`."""
        if rows is None:
            row_bytes = self.sample.select(columns).nbytes // max(len(self.sample), 1)
            rows = max(_PIECE_BYTES // max(row_bytes, 1), 1)
        stop = self.num_rows if stop is None else stop
        schema = pa.schema([self._schema.field(column) for column in columns])
        for part, offset in zip(self._parts, self._starts.tolist(), strict=False):
            if max(start, offset) >= min(stop, offset + part.num_rows):
                continue
            place = {name: number for number, name in enumerate(part.columns)}
            for first, arrays in part.batches(
                [place[name] for name in columns], rows, start - offset
            ):
                low = max(start - offset - first, 0)
                high = min(stop - offset - first, len(arrays[0]))
                if low < high:
                    yield self._conformed(part, [array[low:high] for array in arrays], schema)
                if offset + first + len(arrays[0]) >= stop:
                    return

    def numbers(self, text: pa.Array) -> pa.Array:
        """Text with any decimal commas made points."""
        return cells.with_decimal_points(text) if self.decimal_comma else text

    def at(self, row: int) -> str:
        """How a message names a row: counted from 1 in its file, without header and blank rows."""
        place = min(int(self._starts.searchsorted(row, "right")), len(self._parts)) - 1
        return f"{self._parts[place].name}, row {row - self._starts[place] + 1}"

    def _common_schema(self) -> pa.Schema:
        if repeated := [name for name, count in Counter(self.columns).items() if count > 1]:
            if repeated != [""]:
                raise InputError(f'{self.name} has more than one column "{repeated[0]}".')
            for part in self._parts:  # as a spreadsheet leaves them
                part.columns[:] = [name or f"Unnamed: {n}" for n, name in enumerate(part.columns)]
        first, schemas = self._parts[0], []
        for part in self._parts:
            own = getattr(part, "dialect", None)
            same = part.is_text == self.is_text and (
                own is None or own.decimal_comma == self.decimal_comma
            )
            if sorted(part.columns) != sorted(self.columns) or not same:
                raise InputError(
                    f"{part.name} has the columns {part.columns[:12]} and {first.name} has "
                    f"{first.columns[:12]}, or they are written differently. The files of a table "
                    "must be alike: choose them with a pattern, or see --header and --decimal."
                )
            types = (
                [pa.string()] * len(part.columns)
                if isinstance(part, TextPart)
                else part.schema.types
            )
            schemas.append(pa.schema(zip(part.columns, types, strict=True)))
        try:
            return pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"The files of {self.name} disagree: {error}") from error

    @staticmethod
    def _conformed(part: Part, arrays: list[Any], schema: pa.Schema) -> pa.RecordBatch:
        whole = [a.combine_chunks() if isinstance(a, pa.ChunkedArray) else a for a in arrays]
        try:
            return pa.record_batch(
                [a if a.type == t else a.cast(t) for a, t in zip(whole, schema.types, strict=True)],
                schema=schema,
            )
        except pa.ArrowException as error:
            raise InputError(f"{part.name} does not fit the table's other rows: {error}") from error


def files_of(source: Any) -> list[Location]:
    """In natural order, without hidden files and those that writers leave beside the data."""
    text = os.fspath(source)
    if (given := Location.of(text)).is_file():
        return [given]
    address, mark, query = text.partition("?") if "://" in text else (text, "", "")
    folder, pattern = given, "*"
    if not given.is_folder():
        if (wild := re.search(r"[^/]*[*?[].*", address)) is None:
            raise InputError(f"{source} does not exist.")
        folder, pattern = Location.of((address[: wild.start()] or ".") + mark + query), wild[0]
    names = [
        name
        for name, info in folder.listing(recursive=folder == given or "/" in pattern).items()
        if info.is_file and fnmatch.fnmatchcase(name, pattern) and not re.search(r"(^|/)[._]", name)
    ]
    if not names:
        raise InputError(f"There is no file in {source}.")
    for name in names:
        if column := re.search(r"([^/=]+)=[^/]*/", name):
            raise InputError(
                f'{source} keeps the column "{column[1]}" in the names of its folders. Write the '
                "table without that partitioning."
            )
    names.sort(key=lambda name: [int(s) if s.isdigit() else s for s in re.split(r"(\d+)", name)])
    return [folder / name for name in names]


def _open(file: Location, expected: Collection[str], options: TextOptions) -> Part:
    with file.open() as source:
        is_parquet = source.read(4) == b"PAR1"
    return ParquetPart(file) if is_parquet else TextPart(file, expected, options)
