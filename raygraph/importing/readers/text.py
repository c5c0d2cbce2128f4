"""A text file, parsed once into a workspace. Its cells stay text, since their role decides."""

import itertools
import lzma
import re
import zipfile
import zlib
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from raygraph import progress
from raygraph.errors import InputError, RaygraphError
from raygraph.importing.engine import engine
from raygraph.importing.options import TextOptions
from raygraph.importing.readers import cells
from raygraph.importing.readers.decoding import LONGEST_ROW, Text, streams_of, too_long
from raygraph.importing.readers.header import COMMENT, Layout, layout_of, with_single_spaces
from raygraph.importing.readers.parts import Part, stage
from raygraph.store.location import Location
from raygraph.store.workspace import Workspace

_DELIMITER_NAMES = {"\t": "tabs", ";": "semicolons", " ": "spaces", "|": "bars"}
_ARCHIVE_ERRORS = zipfile.BadZipFile, lzma.LZMAError, zlib.error
# "1.250" and "1,250" could have a separator of thousands, and these could not.
_SURE_POINT = r"^\s*[+-]?(0?\.\d+|\d{4,}\.\d+|\d+\.(\d\d?|\d{4,}))([eE][+-]?\d+)?\s*$"
_SURE_COMMA = r"^\s*[+-]?(0,\d+|\d[\d.]{3,},\d+|\d+,(\d\d?|\d{4,}))([eE][+-]?\d+)?\s*$"
_ANY_COMMA = r"^\s*[+-]?\d[\d.]*,\d+([eE][+-]?\d+)?\s*$"


def read_text(
    workspace: Workspace, file: Location, expected: Collection[str], options: TextOptions
) -> list[Part]:
    """`expected` has the names by which a header can be known."""
    parts = []
    try:
        for name, stream in streams_of(file):
            parts.append(_read(workspace, Text(name, stream, options.encoding), expected, options))
            parts[-1].name, parts[-1].is_text = name, True
    except (RaygraphError, MemoryError):
        raise
    except UnicodeError as error:
        raise InputError(
            f"Cannot read {file.name} as text: {error}. Name its --encoding."
        ) from error
    except (pa.ArrowException, OSError, EOFError, RuntimeError, *_ARCHIVE_ERRORS) as error:
        if "straddl" in str(error):
            raise too_long(file.name) from error
        cause = "".join(c if c.isprintable() else "?" for c in str(error)[:200])
        raise InputError(f"Cannot read {file.name}: {cause}") from error
    return parts or [Part(name=file.name)]


def _read(
    workspace: Workspace, text: Text, expected: Collection[str], options: TextOptions
) -> Part:
    blocks = iter(text)
    head = "".join(itertools.islice(blocks, 2))
    with workspace.scratch() as folder:
        if re.match(r'\s*(\[\s*)?\{\s*"', head) and options.delimiter is None:
            with (folder / "text").open("wb") as copy:
                copy.writelines(block.encode() for block in itertools.chain([head], blocks))
            return _read_json(workspace, folder / "text", text.name)
        if (layout := layout_of(head, text.name, expected, options)) is None:
            return Part()
        rows = _Rows(text.name, layout, options)
        rows.copy(itertools.chain([head[layout.start :]], blocks), folder / "text")
        with closing(rows.parse(folder / "text")) as chunks:
            part = stage(workspace, rows.schema, chunks)
    part.has_header, part.decimal = layout.has_header, options.decimal or rows.decimal()
    part.skipped = layout.comments + rows.comments
    facts = {
        _DELIMITER_NAMES.get(layout.delimiter): True,
        text.encoding: text.encoding not in ("utf-8", "utf-8-sig"),
        "quotes as text": not layout.quoted,
        "no header": not layout.has_header,
        f"{progress.counted(layout.titles, 'title line')} skipped": layout.titles > 0,
    }
    part.notes = [fact for fact, holds in facts.items() if fact and holds]
    return part


def _read_json(workspace: Workspace, path: Path, name: str) -> Part:
    import duckdb

    query = (
        "SELECT COLUMNS(*)::JSON ->> '$' FROM read_json($1, maximum_depth = 1, sample_size = -1)"
    )
    try:
        with engine(workspace, keeps_order=True) as database:
            chunks = database.chunks(query, str(path), row_bytes=1 << 14)
            first = next(chunks)
            return stage(workspace, first.schema, itertools.chain([first], chunks))
    except duckdb.Error as error:
        cause = str(error).splitlines()[0].replace(str(path), name)[:200]
        raise InputError(f"Cannot read {name} as JSON lines: {cause}") from error


class _Rows:
    """The lines below the header, and what their cells have shown so far."""

    def __init__(self, name: str, layout: Layout, options: TextOptions) -> None:
        self._name, self._layout, self._options = name, layout, options
        self.schema = pa.schema([(column, pa.string()) for column in layout.columns])
        self.comments = 0
        self._comment_starts: set[str] = set()
        self._characters: set[str] = set()  # those of `copy` that the text has
        self._numbers: set[str] = set()  # the patterns that some cell has matched
        self._ends_with_quote = False

    def copy(self, blocks: Iterator[str], path: Path) -> None:
        layout = self._layout
        with path.open("wb") as copy:
            for block in filter(None, blocks):
                if layout.delimiter == " ":
                    block = with_single_spaces(block)
                if layout.escaped:
                    block = re.sub(r'\\(["\\])', lambda m: '""' if m[1] == '"' else "\\", block)
                if "#" in block:
                    lines = re.findall(f"(?m){COMMENT}.*", block)
                    self._comment_starts |= {line.split(layout.delimiter)[0] for line in lines}
                self._characters |= {character for character in '.,"' if character in block}
                if ending := block.rstrip():
                    self._ends_with_quote = ending.endswith('"')
                copy.write(block.encode())
            copy.write(b"\n")

    def parse(self, path: Path) -> Generator[pa.RecordBatch, None, None]:
        layout, faults = self._layout, []

        def on_other_width(row: Any) -> str:
            if row.text.startswith("#"):
                self.comments += 1
            elif row.text.strip(f" \t{layout.delimiter}\x1a"):
                faults.append(row)
                return "error"
            return "skip"

        names = [str(place) for place in range(len(layout.columns))]
        try:
            reader = csv.open_csv(
                pa.memory_map(str(path)),
                csv.ReadOptions(block_size=LONGEST_ROW, use_threads=False, column_names=names),
                csv.ParseOptions(
                    delimiter=layout.delimiter,
                    quote_char=layout.quoted and '"',
                    newlines_in_values=layout.quoted and '"' in self._characters,
                    invalid_row_handler=on_other_width,
                ),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=["", "\\N"],
                    strings_can_be_null=True,
                ),
            )
            read, last = 0, None
            for batch in filter(len, reader):
                last = batch[-1:].columns[-1][0].as_py()
                columns = self._data(batch).columns
                self._check_quotes(columns, read)
                self._look_at_numbers(columns)
                read += len(columns[0])
                yield pa.record_batch(columns, schema=self.schema)
        except pa.ArrowInvalid:
            if not faults:
                raise
            raise InputError(
                f'{self._name}, row {faults[0].number}: "{faults[0].text.splitlines()[0][:60]}" '
                f"has {faults[0].actual_columns} columns and not {len(names)}. Mend it, or see "
                "--delimiter and --quote."
            ) from None
        if last and last.endswith("\n") and not self._ends_with_quote:
            raise InputError(
                f"{self._name}, row {read} has a quote that is never closed. Mend it, or pass "
                "--quote none."
            )

    def decimal(self) -> str | None:
        if _SURE_POINT in self._numbers:
            return "point"
        likely = _ANY_COMMA if self._layout.delimiter == ";" else _SURE_COMMA
        return "comma" if likely in self._numbers else None

    def _data(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Without the rows that are blank, or comments with as many delimiters as a row has."""
        if self._layout.padded:
            batch = pa.record_batch(list(map(cells.trimmed, batch.columns)), batch.schema)
        marks = pa.array(self._comment_starts, pa.string())
        marked = np.asarray(pc.is_in(batch[0], marks))
        empty = np.flatnonzero(marked | np.asarray(cells.trimmed(batch[0]).is_null()))
        for column in batch.columns[1:]:
            if len(empty):
                empty = empty[np.asarray(cells.trimmed(column.take(empty)).is_null())]
        # Where the first column is free text, a full row that starts with "# " is a row.
        dropped = marked.copy() if self._layout.starts_with_role else np.zeros(len(batch), bool)
        dropped[empty] = True
        self.comments += int((dropped & marked).sum())
        return batch.filter(~dropped) if dropped.any() else batch

    def _check_quotes(self, columns: list[pa.Array], first_row: int) -> None:
        """Between two stray quotes, rows become one cell that still has all their delimiters."""
        if self._options.quote or not self._layout.quoted or '"' not in self._characters:
            return
        text, delimiter = pa.concat_arrays(columns), self._layout.delimiter
        breaks = pc.count_substring(text, "\n").fill_null(0).to_numpy()
        long = np.flatnonzero(breaks)
        delimiters = pc.count_substring(text.take(long), delimiter).to_numpy()
        long = long[(delimiters > 0) & (delimiters == breaks[long] * (len(columns) - 1))]
        if not len(long):
            return
        raise InputError(
            f"{self._name}, row {first_row + long[0] % len(columns[0]) + 1}: a quoted cell spans "
            f"{breaks[long[0]] + 1:,} lines that look like rows. Pass --quote none if they are, "
            "or --quote double if not."
        )

    def _look_at_numbers(self, columns: list[pa.Array]) -> None:
        commas_in_cells = {",", '"'} if self._layout.delimiter == "," else {","}
        if self._options.decimal or _SURE_POINT in self._numbers:
            return
        needs = {_SURE_POINT: {"."}, _SURE_COMMA: commas_in_cells, _ANY_COMMA: commas_in_cells}
        for pattern in needs.keys() - self._numbers:
            if needs[pattern] <= self._characters and any(
                cells.matches(column, pattern).any() for column in columns
            ):
                self._numbers.add(pattern)
