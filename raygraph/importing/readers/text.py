"""One text file of a table. Its cells stay text: what they mean depends on the column's role."""

import codecs
import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from raygraph.errors import InputError
from raygraph.importing.readers import cells
from raygraph.importing.readers.dialect import COMMENT, LONGEST_ROW, TextOptions, judge
from raygraph.store.location import Location

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
_DELIMITER_NAMES = {"\t": "tabs", ";": "semicolons", " ": "spaces", "|": "bars"}


class TextPart:
    """Opening reads the file once, to count its rows and to find those that hold no data."""

    is_text = True

    def __init__(self, file: Location, expected: Collection[str], options: TextOptions) -> None:
        self.name, self.file, self.num_rows = file.name, file, 0
        self.columns: list[str] = []
        self.notes: list[str] = []
        self._skipped = np.empty(0, np.int64)
        with self._reading():
            with file.open() as source:
                start = source.read(4)
            self._compression = next(
                (v for k, v in _COMPRESSIONS.items() if start.startswith(k)), None
            )
            self._encoding = options.encoding or self._find_encoding()
            dialect = judge(self._head(), self.name, expected, options)
            if dialect is None:
                return
            self.dialect, self.columns = dialect, dialect.columns
            self._scan()
        facts = {
            _DELIMITER_NAMES.get(dialect.delimiter, ""): True,
            self._encoding: self._encoding != "utf-8",
            "decimal commas": dialect.decimal_comma,
            "no header": not dialect.has_header,
            f"{dialect.titles} title line{'s' * (dialect.titles > 1)} skipped": dialect.titles,
        }
        self.notes = [fact for fact, holds in facts.items() if fact and holds]

    def batches(
        self, places: Sequence[int], rows: int, first: int
    ) -> Iterator[tuple[int, list[pa.Array]]]:
        read = 0
        with self._reading():
            for batch in self._parse(places):
                start, end = self._skipped.searchsorted([read, read + len(batch)])
                first_row, kept = read - start, np.ones(len(batch), bool)
                kept[self._skipped[start:end] - read] = False
                read += len(batch)
                columns = (batch if start == end else batch.filter(kept)).columns
                yield (
                    int(first_row),
                    [_trimmed(c) for c in columns] if self.dialect.padded else columns,
                )

    def _scan(self) -> None:
        skipped, read = [self._skipped], 0
        for batch in self._parse(range(len(self.columns))):
            blank = np.flatnonzero(np.asarray(_trimmed(batch.column(0)).is_null()))
            for column in batch.columns[1:]:
                if len(blank):
                    blank = blank[np.asarray(_trimmed(column.take(blank)).is_null())]
            comments = np.asarray(pc.starts_with(batch.column(0), "#").fill_null(False)).nonzero()[
                0
            ]
            comments = comments[cells.matches(batch.column(0).take(comments), COMMENT)]
            skipped.append(read + np.union1d(blank, comments))
            read += len(batch)
        self._skipped = np.concatenate(skipped)
        self.num_rows = read - len(self._skipped)

    def _parse(self, places: Sequence[int]) -> Iterator[pa.RecordBatch]:
        names, read = [str(place) for place in range(len(self.columns))], 0
        faults: list[Any] = []

        def on_other_width(row: Any) -> str:
            if not row.text.startswith("#") and row.text.strip(f" \t{self.dialect.delimiter}\x1a"):
                faults.append(row)
            return "skip"

        for block in self._blocks():
            table = csv.read_csv(
                pa.py_buffer(block),
                csv.ReadOptions(block_size=len(block) + 1, use_threads=False, column_names=names),
                csv.ParseOptions(
                    delimiter=self.dialect.delimiter, invalid_row_handler=on_other_width
                ),
                csv.ConvertOptions(
                    include_columns=[names[place] for place in places],
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            if faults:
                shown = faults[0].text.splitlines()[0][:60]
                raise InputError(
                    f'{self.name}, row {read + faults[0].number}: "{shown}" has '
                    f"{faults[0].actual_columns} columns and not {len(names)}. Mend it, or name "
                    "the file's --delimiter."
                )
            if block.count(b'"') % 2 and any(cells.matches(c, "\n").any() for c in table.columns):
                raise InputError(f"{self.name} has a quote that is never closed, after row {read}.")
            read += len(table)
            yield from table.combine_chunks().to_batches()

    def _blocks(self) -> Iterator[bytes]:
        """Whole rows as UTF-8. pyarrow's own streaming would call Python from other threads."""
        with self._stream() as stream:
            lines = io.TextIOWrapper(io.BufferedReader(stream), self._codec(), newline="")
            for _ in range(self.dialect.lines_before_data):
                lines.readline(LONGEST_ROW)
            while text := lines.read(LONGEST_ROW):
                more: list[str] = []
                quotes, size = text.count('"'), 0
                while not more or (quotes % 2 and more[-1] and size < LONGEST_ROW):
                    more.append(lines.readline(LONGEST_ROW))
                    quotes, size = quotes + more[-1].count('"'), size + len(more[-1])
                if len(more[-1]) == LONGEST_ROW:
                    raise self._too_long()
                text += "".join(more)
                if self.dialect.delimiter == " " and _is_ragged(text):
                    text = "\n".join(" ".join(line.split()) for line in text.splitlines())
                yield text.encode() + b"\n"

    def _stream(self) -> pa.NativeFile:
        return self.file.filesystem.open_input_stream(self.file.path, compression=self._compression)

    def _codec(self) -> str:
        return "utf-8-sig" if codecs.lookup(self._encoding).name == "utf-8" else self._encoding

    def _head(self) -> str:
        with self._stream() as stream:
            raw = stream.read(2 * LONGEST_ROW)
        text = codecs.getincrementaldecoder(self._codec())().decode(raw)
        if "\0" in text:
            raise InputError(f"Cannot read {self.name}: it is neither Parquet nor text.")
        if len(raw) < 2 * LONGEST_ROW:
            return text
        return text[: max(text.rfind("\n"), text.rfind("\r"), 0)]

    def _find_encoding(self) -> str:
        """UTF-16 by its mark or zeros; else UTF-8 if all of it is, or Windows-1252 if none is."""
        with self._stream() as stream:
            block = stream.read(LONGEST_ROW)
            if block[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                return "utf-16"
            if len(block) > 3 and 0 in block[:2] and block[:4].count(0) == 2:
                return "utf-16-le" if block[0] else "utf-16-be"
            decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
            valid = False
            invalid = False
            while block:
                if len(block) == LONGEST_ROW and b"\n" not in block and b"\r" not in block:
                    raise self._too_long()
                if not (text := decoder.decode(block, final=len(block) < LONGEST_ROW)).isascii():
                    invalid = invalid or bool(re.search("[\udc80-\udcff]", text))
                    valid = valid or bool(re.search("[^\0-\x7f\udc80-\udcff]", text))
                block = stream.read(LONGEST_ROW)
        if valid and invalid:
            raise InputError(f"{self.name} is only partly UTF-8. Mend it, or name its --encoding.")
        return "windows-1252" if invalid else "utf-8"

    def _too_long(self) -> InputError:
        return InputError(
            f"{self.name} has a row of more than {LONGEST_ROW >> 20} MiB. For so wide a table, use "
            "Parquet or .npy features."
        )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise InputError(
                f"Cannot read {self.name} as text: {error}. Name its --encoding."
            ) from error
        except (pa.ArrowException, OSError) as error:
            cause = "".join(c if c.isprintable() else "?" for c in str(error)[:200])
            raise InputError(f"Cannot read {self.name}: {cause}") from error


def _is_ragged(text: str) -> bool:
    """Whether any white space is more than one space between two cells."""
    return text.strip(" ") != text or any(run in text for run in ("\t", "  ", " \n", " \r", "\n "))


def _trimmed(text: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)
