"""How a text table is written, judged from its first lines."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from raygraph.errors import InputError, require_choice
from raygraph.importing.readers import cells

LONGEST_ROW = 4 << 20
COMMENT = r"^#(\s|$)"  # "#tag" can be an id

_DELIMITERS = "\t", ";", "|", ",", " "  # Where two fit, the earlier is less likely to be chance.
_SPELLED = {"tab": "\t", "\\t": "\t", "space": " "}
_LINES_JUDGED = 200
_MOST_TITLE_LINES = 10
_DECIMAL_COMMA = re.compile(r"[+-]?\d[\d.]*,\d+(e[+-]?\d+)?", re.IGNORECASE)
_DECIMAL_POINT = re.compile(r"[+-]?\d*\.\d+(e[+-]?\d+)?", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,]\d{3})+")


@dataclass(frozen=True, kw_only=True)
class TextOptions:
    """What settles an ambiguous file. None judges from the file."""

    delimiter: str | None = None
    header: bool | None = None
    encoding: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.decimal is not None:
            require_choice("--decimal", self.decimal, ("point", "comma"))
        if self.delimiter is not None and len(self.character) != 1:
            raise InputError(
                f'--delimiter must be one character, tab or space, not "{self.delimiter}".'
            )
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError as error:
            raise InputError(f'--encoding "{self.encoding}" is unknown.') from error

    @property
    def character(self) -> str:
        given = self.delimiter or ""
        return _SPELLED.get(given, given)


@dataclass(frozen=True, kw_only=True)
class Dialect:
    delimiter: str  # a space stands for any run of white space
    columns: list[str]  # "1", "2", ... without a header
    has_header: bool
    lines_before_data: int
    titles: int  # those among them that are neither blank, comments nor the header
    decimal_comma: bool
    padded: bool  # whether spaces stand around the delimiters


def judge(text: str, name: str, expected: Collection[str], options: TextOptions) -> Dialect | None:
    """None for a file without rows. `expected` has names by which the header can be known."""
    lines = re.split(r"\r\n|\n|\r", text, maxsplit=_LINES_JUDGED)[:_LINES_JUDGED]
    if not any(line.strip() and not re.match(COMMENT, line) for line in lines):
        return None
    known = {cells.simplified(each) for each in expected}
    delimiters = [options.character] if options.character else _DELIMITERS
    best = max((_Reading(lines, each, known) for each in delimiters), key=_Reading.merit)
    header = best.header(name, options.header)
    skipped = best.text_before(best.data[0] if header is None else header)
    if header is None and skipped:
        raise InputError(
            f'{name}, line {skipped[0] + 1}: "{lines[skipped[0]][:60]}" is neither a header nor '
            "like the rows below it. Remove it, or start it with #."
        )
    first = best.data[0] if header is None else header + 1
    rows = [best.rows[line] for line in best.data if line >= first]
    numbered = [str(number + 1) for number in range(best.width)]
    later_cells = [cell for row in rows for cell in row[1:] if cell]
    return Dialect(
        delimiter=best.delimiter,
        columns=numbered if header is None else [each.strip() for each in best.names(header)],
        has_header=header is not None,
        lines_before_data=first,
        titles=len(skipped),
        decimal_comma=_has_decimal_commas(rows, best.delimiter, options.decimal),
        padded=bool(later_cells) and all(cell.startswith(" ") for cell in later_cells),
    )


class _Reading:
    """The lines as one delimiter would split them.

    Attributes:
        width: That of a header with an expected name, or else the most common one.
        data: The lines of that width that are neither blank nor comments.
    """

    def __init__(self, lines: list[str], delimiter: str, known: set[str]) -> None:
        self.delimiter, self._lines, self._known = delimiter, lines, known
        self.rows = [self._split(line) for line in lines]
        self._filled = [n for n, row in enumerate(self.rows) if any(map(str.strip, row))]
        self._plain = [n for n in self._filled if not re.match(COMMENT, lines[n])] or [0]
        plain = [self.rows[line] for line in self._plain]
        named = [row for row in plain[: _MOST_TITLE_LINES + 1] if row[1:] and self._knows(row)]
        ((commonest, _),) = Counter(map(len, reversed(plain))).most_common(1)
        self.width = len(named[0]) if named else commonest
        self.data = [line for line in self._plain if len(self.rows[line]) == self.width]

    def merit(self) -> tuple[int, bool, float]:
        """Expected names count most, and then how many lines this splits alike."""
        header, splits = self._named_header(), self.width > 1
        names = 0 if header is None else self._knows(self.names(header))
        return names, splits or self.delimiter == ",", splits * len(self.data) / len(self._plain)

    def header(self, file: str, given: bool | None) -> int | None:
        if given is False:
            return None
        if (named := self._named_header()) is not None:
            return named
        return self.data[0] if given or self._starts_with_names(file) else None

    def names(self, line: int) -> list[str]:
        text = self._lines[line]
        return self._split(text[1:].lstrip(" ")) if text.startswith("#") else self.rows[line]

    def text_before(self, line: int) -> list[int]:
        return [n for n in self._filled if n < line and not self._lines[n].startswith("#")]

    def _named_header(self) -> int | None:
        """The line that has an expected name, unless a row of numbers comes before it."""
        for line in self._filled:
            if len(names := self.names(line)) == self.width and self._knows(names):
                return line
            row = [cell for cell in self.rows[line] if cell.strip()]
            is_row = line in self.data and 2 * len(row) > self.width > 1
            if (is_row and any(map(_is_number, row))) or line > self.data[0] + _MOST_TITLE_LINES:
                break
        return None

    def _starts_with_names(self, file: str) -> bool:
        first, *others = (self.rows[line] for line in self.data)
        if not others:
            return not any(map(_is_number, first))
        above_numbers = [
            top
            for top, *column in zip(first, *others, strict=True)
            if any(column) and all(map(_is_number, filter(None, column)))
        ]
        if above_numbers:
            return not all(map(_is_number, filter(None, above_numbers)))
        if {cell for row in others for cell in row} & set(first):
            return False
        raise InputError(
            f'{file}, line {self.data[0] + 1}: "{self._lines[self.data[0]][:60]}" could be a '
            "header or a row. Say which with --header yes or --header no."
        )

    def _knows(self, names: list[str]) -> int:
        return sum(cells.simplified(name) in self._known for name in names)

    def _split(self, line: str) -> list[str]:
        spaces = self.delimiter == " "
        if '"' not in line:
            return line.split(None if spaces else self.delimiter)
        # The csv module limits the length of a cell, and the start of a quoted one is enough here.
        parts = (line.strip() if spaces else line).split('"')
        parts[1::2] = [part[:1000] for part in parts[1::2]]
        try:
            return next(
                csv.reader(['"'.join(parts)], delimiter=self.delimiter, skipinitialspace=spaces)
            )
        except csv.Error:
            return [line]


def _is_number(cell: str) -> bool:
    return bool(re.match(cells.NUMBER, cell.strip()) or _DECIMAL_COMMA.fullmatch(cell.strip()))


def _has_decimal_commas(rows: list[list[str]], delimiter: str, decimal: str | None) -> bool:
    """Where this is False, a number with a comma is an error that names --decimal."""
    if decimal is not None:
        return decimal == "comma"
    values = [cell.strip() for row in rows for cell in row if len(cell) < 40]
    commas = [value for value in values if _DECIMAL_COMMA.fullmatch(value)]
    points = [value for value in values if _DECIMAL_POINT.fullmatch(value)]
    if any(not _MAYBE_THOUSANDS.fullmatch(value) for value in points) or (points and not commas):
        return False
    return delimiter == ";" or any(not _MAYBE_THOUSANDS.fullmatch(value) for value in commas)
