"""Reading a user's Parquet or CSV file, column by column or in pieces."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
from pyarrow import csv, parquet

from raygraph.errors import InputError
from raygraph.store.location import Location, PathLike

_PIECE_BYTES = 32 << 20
_TEXT_BLOCK_BYTES = 4 << 20
_SAMPLE_ROWS = 256


class TableFile:
    """A table whose text cells stay text: what they mean depends on the column's role.

    Attributes:
        sample: The first rows, from which the kind of each column is judged.
    """

    def __init__(self, path: PathLike) -> None:
        self._file = Location.of(path)
        self.name = self._file.name
        if self._file.is_folder():
            raise InputError(f"{path} is a folder. Give one Parquet or CSV file.")
        if not self._file.is_file():
            raise InputError(f"{path} does not exist.")
        with self._reading():
            with self._file.open() as file:
                self.is_text = file.read(4) != b"PAR1"
            self.columns: list[str] = self._header()
            repeated = [name for name, count in Counter(self.columns).items() if count > 1]
            if repeated:
                raise InputError(f'{self.name} has more than one column "{repeated[0]}".')
            self.sample: pa.Table = self._first_rows()

    def require(self, column: str, flag: str) -> str:
        if column not in self.columns:
            shown = ", ".join(f'"{name[:60]}"' for name in self.columns[:12])
            more = ", ..." if len(self.columns) > 12 else ""
            raise InputError(
                f'{self.name} has no column "{column}". Its columns are {shown}{more}. '
                f"Name the right one with {flag}."
            )
        return column

    def read(self, columns: Sequence[str]) -> pa.Table:
        return pa.Table.from_batches(self.pieces(columns), self.sample.select(columns).schema)

    def pieces(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        row_bytes = self.sample.select(columns).nbytes // max(len(self.sample), 1)
        with self._reading():
            yield from self._batches(columns, max(_PIECE_BYTES // max(row_bytes, 1), 1))

    def at(self, row: int) -> str:
        """How a message names a row: counted from 1, without the header."""
        return f"{self.name}, row {row + 1}"

    def _header(self) -> list[str]:
        if not self.is_text:
            with self._file.open() as file:
                return parquet.ParquetFile(file).schema_arrow.names
        with self._open_text(csv.ConvertOptions()) as reader:
            return reader.schema.names

    def _first_rows(self) -> pa.Table:
        for batch in self._batches(self.columns, _SAMPLE_ROWS):
            return pa.Table.from_batches([batch])
        if self.is_text:
            return pa.schema([(name, pa.string()) for name in self.columns]).empty_table()
        with self._file.open() as file:
            return parquet.ParquetFile(file).schema_arrow.empty_table()

    def _batches(self, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        if self.is_text:
            options = csv.ConvertOptions(
                include_columns=columns,
                column_types=dict.fromkeys(columns, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            )
            with self._open_text(options) as reader:
                yield from reader
            return
        with self._file.open() as file:
            # Buffered reads keep even a single huge row group from being loaded whole.
            source = parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
            for batch in source.iter_batches(rows, columns=columns):
                yield batch.select(columns)

    def _open_text(self, options: csv.ConvertOptions) -> csv.CSVStreamingReader:
        delimiter = "\t" if ".tsv" in self.name.lower() else ","
        return csv.open_csv(
            self._file.filesystem.open_input_stream(self._file.path),
            read_options=csv.ReadOptions(block_size=_TEXT_BLOCK_BYTES, use_threads=False),
            parse_options=csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            convert_options=options,
        )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            cause = "".join(c if c.isprintable() else "?" for c in str(error)[:200])
            raise InputError(
                f"Cannot read {self.name} as Parquet or as UTF-8 CSV with a header: {cause}"
            ) from error
