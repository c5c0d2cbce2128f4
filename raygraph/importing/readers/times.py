"""Dates and times as int64 microseconds since 1970."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph.errors import InputError
from raygraph.importing.engine import engine
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table

Parse = Callable[[pa.Array], pa.Array]

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAYS_LIKE = [
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    r"\d\d?/\d\d?/\d\d",
    rf"\d\d?[- ]{_MONTH}[- ]\d{{2,4}}",
    rf"{_MONTH} \d\d?,? \d{{4}}",
]
_DATE_LIKE = rf"(?i)^({'|'.join(_DAYS_LIKE)})([ T]\d.*)?$"
_NO_DATE = r"^\s*0000-00-00([ T][0:.]+)?\s*$"  # as MySQL writes it
_NAMED = ["%Y/%m/%d", "%Y-%m-%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y"]
_CLOCKS = "", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p"
_SHORT_ISO = "%Y-%m-%d %H", "%Y-%m-%dT%H", "%Y-%m-%d %H:%M%z", "%Y-%m-%dT%H:%M%z"
_DAY_FIRST, _MONTH_FIRST = (
    [*(day + clock for day in (*days, *_NAMED) for clock in _CLOCKS), *_SHORT_ISO]
    for days in (("%d/%m/%Y", "%d-%m-%Y"), ("%m/%d/%Y", "%m-%d-%Y"))
)
# C's strptime knows these, and DuckDB's does not.
_SHORTHANDS = {"%F": "%Y-%m-%d", "%D": "%m/%d/%y", "%R": "%H:%M", "%r": "%I:%M:%S %p"}
_SHORTHANDS |= {"%e": "%d", "%k": "%H", "%l": "%I", "%h": "%b", "%B": "%b"}
_QUERY = """
    SELECT CASE WHEN year(time) > 999 THEN epoch_us(time) END FROM (
        SELECT coalesce(CASE WHEN $1 THEN try_cast(text AS TIMESTAMPTZ) END, {}) AS time FROM chunk
    )
"""


def holds_dates(values: pa.Array) -> bool:
    if cells.is_text(values.type):
        return not cells.are_numbers(values) and cells.mostly(values, _DATE_LIKE)
    return bool(pa.types.is_timestamp(values.type) or pa.types.is_date(values.type))


def is_no_date(text: pa.Array) -> np.ndarray:
    return cells.is_missing(text) | cells.matches(text, _NO_DATE)


def time_parser(
    table: Table, column: str, pattern: str | None, *, month_first: bool | None = None
) -> Parse:
    """From the column's cells to their times. One without a zone counts as UTC."""
    return _judged(table, column, pattern, month_first)[0]


def is_month_first(table: Table, column: str, pattern: str | None) -> bool | None:
    """None where the column does not show it."""
    return _judged(table, column, pattern, None)[1]


def _judged(
    table: Table, column: str, pattern: str | None, month_first: bool | None
) -> tuple[Parse, bool | None]:
    if not cells.is_text(kind := table.type(column)):
        unit = pa.timestamp("us", getattr(kind, "tz", None))
        return lambda values: values.cast(unit, safe=False).cast(pa.int64()), None
    orders = [_DAY_FIRST, _MONTH_FIRST]
    shown = table.judged.setdefault("month_first", {})
    if (month_first := shown.get(column) if month_first is None else month_first) is not None:
        orders = [orders[month_first]]
    if pattern:
        orders = [[reduce(lambda text, pair: text.replace(*pair), _SHORTHANDS.items(), pattern)]]
        orders.append(list(_SHORT_ISO))  # The pattern may be for another column.

    def parse(text: pa.Array, patterns: list[str]) -> pa.Array:
        import duckdb

        encoded, takes_iso = pc.dictionary_encode(cells.present(text)), _SHORT_ISO[0] in patterns
        patterns = patterns + [each.replace("%b", "%B") for each in patterns if "%b" in each]
        # In a list, a pattern with a zone would let the 31st of April pass as the 1st of May.
        groups: list[object] = [each for each in patterns if "%z" in each.lower()]
        groups += filter(None, [[each for each in patterns if each not in groups]])
        calls = ", ".join(f"try_strptime(text, ${n + 2})" for n in range(len(groups)))
        try:
            with engine(table.workspace, keeps_order=True) as database:
                chunk = pa.table({"text": encoded.dictionary})
                times = database.over(chunk, _QUERY.format(calls), takes_iso, *groups)
        except duckdb.InvalidInputException as error:
            raise InputError(f'Cannot use --date-format "{pattern}": {error}') from error
        return times[0].combine_chunks().take(encoded.indices)

    def questions(chunk: pa.RecordBatch, _: int) -> dict[str, np.ndarray]:
        filled, first = ~is_no_date(chunk[0]), parse(chunk[0], orders[0])
        has_order = pattern or (
            len(orders) > 1 and cells.matches(chunk[0], r"^\s*\d\d?[-/]\d").any()
        )
        second = parse(chunk[0], orders[1]) if has_order else first
        return {
            "0": filled & ~cells.is_valid(first),
            "1": filled & ~cells.is_valid(second),
            "differs": np.asarray(pc.not_equal(first, second).fill_null(False)),
        }

    answers = table.survey([column], questions)
    best = int(answers["1"].rows < answers["0"].rows)
    if (unread := answers[str(best)]).rows:
        raise InputError(
            f'{table.at(unread.first)}: column "{column}" holds '
            f'"{table.cell(column, unread.first)}", which is not a date like the others. Mend it, '
            "or give the pattern with --date-format."
        )
    if pattern:
        return lambda text: parse(text, orders[best]), None
    if (differs := answers["differs"]).rows and not answers[str(1 - best)].rows:
        raise InputError(
            f'{table.at(differs.first)}: in column "{column}", '
            f'"{table.cell(column, differs.first)}" could have the day or the month first. Say '
            "which with --date-format, such as %d/%m/%Y."
        )
    if answers[str(1 - best)].rows:
        shown[column] = bool(best)
    return lambda text: parse(text, orders[best]), shown.get(column)
