"""How a text table is written, judged from its first lines."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from raygraph.errors import InputError, require_choice
from raygraph.tables import cells

LONGEST_ROW = 4 << 20
COMMENT = r"^#(\s|$)"  # "#tag" can be an id

_DELIMITERS = "\t", ";", "|", ",", " "  # Where two fit, the earlier is less likely to be chance.
_LINES_JUDGED = 200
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
        return {"tab": "\t", "\\t": "\t", "space": " "}.get(
            self.delimiter or "", self.delimiter or ""
        )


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
    header = None if options.header is False else best.named_header()
    first = best.data[0]
    if (
        header is None
        and options.header is not False
        and best.starts_with_names(name, options.header)
    ):
        header = first
    if header is None and (
        odd := [n for n in best.filled if n < first and not lines[n].startswith("#")]
    ):
        raise InputError(
            f'{name}, line {odd[0] + 1}: "{lines[odd[0]][:60]}" is neither a header nor like the '
            "rows below it. Remove it, or start it with #."
        )
    rows = [best.rows[n] for n in best.data if header is None or n > header]
    names = (
        [str(number + 1) for number in range(best.width)] if header is None else best.names(header)
    )
    return Dialect(
        delimiter=best.delimiter,
        columns=[each.strip() for each in names],
        has_header=header is not None,
        lines_before_data=first if header is None else header + 1,
        titles=sum(n < (header or 0) and not lines[n].startswith("#") for n in best.filled),
        decimal_comma=_has_decimal_commas(rows, best.delimiter, options.decimal),
        padded=best.width > 1
        and all(row[1].startswith(" ") for row in rows or [names] if row[1])
        and any(row[1] for row in rows),
    )


class _Reading:
    """The lines as one delimiter would split them."""

    def __init__(self, lines: list[str], delimiter: str, known: set[str]) -> None:
        self.delimiter, self._lines, self._known = delimiter, lines, known
        self.rows = [self._split(line) for line in lines]
        self.filled = [n for n, row in enumerate(self.rows) if any(cell.strip() for cell in row)]
        self._plain = [n for n in self.filled if not re.match(COMMENT, lines[n])] or [0]
        named = next(
            (n for n in self._plain[:20] if self._knows(self.rows[n]) and self.rows[n][1:]), None
        )
        widths = Counter(len(self.rows[n]) for n in reversed(self._plain))
        self.width = widths.most_common(1)[0][0] if named is None else len(self.rows[named])
        self.data = [n for n in self._plain if len(self.rows[n]) == self.width]

    def merit(self) -> tuple[int, bool, float]:
        header = self.named_header()
        names = 0 if header is None else self._knows(self.names(header))
        return (
            names,
            self.width > 1 or self.delimiter == ",",
            len(self.data) / len(self._plain) * (self.width > 1),
        )

    def names(self, line: int) -> list[str]:
        return (
            self._split(self._lines[line].removeprefix("#").lstrip(" "))
            if self._lines[line].startswith("#")
            else self.rows[line]
        )

    def named_header(self) -> int | None:
        """The line that has an expected name, unless a full row comes before it."""
        for line in self.filled:
            if len(names := self.names(line)) == self.width and self._knows(names):
                return line
            full = 2 * sum(bool(cell.strip()) for cell in self.rows[line]) > self.width
            if (
                line in self.data
                and full
                and self.width > 1
                and any(map(_is_number, self.rows[line]))
            ):
                return None
            if line > self.data[0] + 10:
                return None
        return None

    def starts_with_names(self, name: str, header: bool | None) -> bool:
        first, *others = (self.rows[n] for n in self.data)
        if header or not others:
            return bool(header) or not any(map(_is_number, first))
        columns = zip(*others, strict=True)
        numeric = [
            place
            for place, column in enumerate(columns)
            if all(map(_is_number, filter(None, column))) and any(column)
        ]
        if numeric:
            return any(first[place] and not _is_number(first[place]) for place in numeric)
        if {cell for row in others for cell in row} & set(first):
            return False
        raise InputError(
            f'{name}, line {self.data[0] + 1}: "{self._lines[self.data[0]][:60]}" could be a '
            "header "
            "or a row. Say which with --header yes or --header no."
        )

    def _knows(self, names: list[str]) -> int:
        return sum(cells.simplified(name) in self._known for name in names)

    def _split(self, line: str) -> list[str]:
        if self.delimiter == " " and '"' not in line:
            return line.split()
        if '"' not in line:
            return line.split(self.delimiter)
        # The csv module limits the length of a cell, and the start of one is enough here.
        short = re.sub(r'([^"]{1000})[^"]{100000,}', r"\1", line) if len(line) > 100_000 else line
        spaces = self.delimiter == " "
        return next(
            csv.reader(
                [short.strip() if spaces else short],
                delimiter=self.delimiter,
                skipinitialspace=spaces,
            )
        )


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
