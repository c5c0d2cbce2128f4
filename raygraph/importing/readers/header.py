"""Where a text table starts, and what its columns are called. CleverCSV finds its dialect."""

import csv
import re
from collections.abc import Collection
from dataclasses import dataclass

from raygraph.errors import InputError
from raygraph.importing.names import spellings
from raygraph.importing.options import TextOptions
from raygraph.importing.readers import cells

COMMENT = r"^#(?:[ \t]|$)"  # "#tag" can be an id

_DELIMITERS = ",\t;| "
_LINES_READ = 200
_MOST_TITLE_LINES = 10
_SAMPLE_SIZE = 1 << 14
_NUMBER = re.compile(f"{cells.NUMBER}|{cells.WITH_COMMAS}")


@dataclass(frozen=True, kw_only=True)
class Layout:
    delimiter: str  # a space stands for any run of white space
    quoted: bool  # whether a cell can be in double quotes
    escaped: bool  # whether a quote in such a cell follows a backslash
    padded: bool  # whether spaces stand around the delimiters
    columns: list[str]  # "1", "2", ... without a header
    has_header: bool
    starts_with_role: bool
    start: int  # where in the text the rows start
    titles: int  # before that, the lines that are neither blank, comments nor the header
    comments: int


def layout_of(
    text: str, name: str, expected: Collection[str], options: TextOptions
) -> Layout | None:
    """None for a file without rows. `expected` has the names by which a header can be known."""
    lines = text.split("\n", _LINES_READ)[:-1]
    plain = [n for n, line in enumerate(lines) if line.strip() and not re.match(COMMENT, line)]
    if not plain:
        return None
    known = {spelling for column in expected for spelling in spellings(column)}

    def roles(row: list[str]) -> int:
        return sum(not known.isdisjoint(spellings(cell.strip(' "#'))) for cell in row)

    top = [line[:_SAMPLE_SIZE] for line in lines[: plain[0] + _MOST_TITLE_LINES + 1]]
    naming = [c for c in _DELIMITERS if any(c in line and roles(line.split(c)) for line in top)]
    if not naming and roles([lines[plain[0]]]):
        naming = [","]
    sample = "\n".join(lines[n] for n in plain if lines[n].strip(_DELIMITERS))
    delimiter, quoted, escaped = _dialect(sample, options.character or naming or _DELIMITERS)
    quoted = quoted if options.quote is None else options.quote == "double"

    def split(line: str) -> list[str]:
        line = with_single_spaces(line) if delimiter == " " else line
        if not quoted or '"' not in line:
            return line.split(delimiter)
        # The csv module limits a cell's length, and the start of a quoted one is enough here.
        parts = line.split('"')
        parts[1::2] = [part[:1000] for part in parts[1::2]]
        return next(csv.reader(['"'.join(parts)], delimiter=delimiter))

    rows = {n: row for n in plain if any(map(str.strip, row := split(lines[n])))} or {0: [""]}
    width = max((len(row) for row in rows.values()), key=[len(r) for r in rows.values()].count)
    header = None
    columns: list[str] = []
    for n in range(len(top) if options.header is not False else 0):
        row = split(re.sub(r"^#\s*", "", lines[n]))
        fits = len(row) == width or (len(row) > 1 and n in rows and delimiter != " ")
        if fits and roles(row) > roles(columns):
            header, columns = n, row
        elif n in rows and len(row) == width and (columns or _is_data(row)):
            break
    full = [n for n, row in rows.items() if len(row) == (len(columns) or width)]
    if header is None and options.header is not False:
        table = [rows[n] for n in full]
        if options.header or _starts_with_names(table, f"{name}, line {full[0] + 1}", delimiter):
            header, columns = full[0], rows[full[0]]
    first = full[0] if header is None else header + 1
    titles = [n for n in rows if n < first and n != header and not lines[n].startswith("#")]
    if header is None and titles:
        raise InputError(
            f'{name}, line {titles[0] + 1}: "{lines[titles[0]][:60]}" is neither a header nor '
            "like the rows below it. Remove it, or start it with #."
        )
    later_cells = [cell for n in full if n >= first for cell in rows[n][1:] if cell]
    return Layout(
        delimiter=delimiter,
        quoted=quoted,
        escaped=quoted and escaped,
        padded=2 * sum(cell.startswith(" ") for cell in later_cells) > len(later_cells),
        columns=columns or [str(number + 1) for number in range(width)],
        has_header=header is not None,
        starts_with_role=header is None or roles(columns[:1]) > 0,
        start=sum(len(line) + 1 for line in lines[:first]),
        titles=len(titles),
        comments=sum(n != header and line.startswith("#") for n, line in enumerate(lines[:first])),
    )


def with_single_spaces(text: str) -> str:
    if text.strip(" ") == text and not any(run in text for run in ("\t", "  ", " \n", "\n ")):
        return text
    return "\n".join(" ".join(line.split()) for line in text.split("\n"))


def _dialect(sample: str, delimiters: Collection[str]) -> tuple[str, bool, bool]:
    """The delimiter, and whether the text is quoted and escaped."""
    from clevercsv import Detector
    from clevercsv.dialect import SimpleDialect

    if len(sample) > _SAMPLE_SIZE:
        sample = sample[:_SAMPLE_SIZE].rsplit("\n", 1)[0]
    found = Detector().detect(sample.replace("\0", ""), delimiters) or SimpleDialect("", '"', "")
    delimiter = found.delimiter or next(iter(delimiters))
    # Only tab-separated files are commonly written without quoting.
    quoted = delimiter != "\t" or '"' not in sample or found.quotechar == '"'
    # Before a delimiter, the backslash may be the end of a path, as in "C:\".
    escaped = found.escapechar == "\\" and re.search(rf'\\"[^"\n{re.escape(delimiter)}]', sample)
    return delimiter, quoted, bool(escaped)


def _is_data(row: list[str]) -> bool:
    filled = [cell.strip() for cell in row if cell.strip()]
    return 2 * len(filled) > len(row) > 1 and any(map(_NUMBER.match, filled))


def _starts_with_names(rows: list[list[str]], where: str, delimiter: str) -> bool:
    """For a first row that has no expected name."""
    first, *others = ([cell.strip() for cell in row] for row in rows)
    above_numbers = [
        top
        for top, *column in zip(first, *others, strict=True)
        if any(column) and all(map(_NUMBER.match, filter(None, column)))
    ]
    if not others:
        return not any(map(_NUMBER.match, first))
    if above_numbers:
        return not all(map(_NUMBER.match, filter(None, above_numbers)))
    if {cell for row in others for cell in row} & set(first):
        return False
    raise InputError(
        f'{where}: "{delimiter.join(first)[:60]}" could be a header or a row. Say which with '
        "--header yes or --header no."
    )
