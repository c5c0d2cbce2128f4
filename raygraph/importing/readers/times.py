"""Dates and times as int64 microseconds since 1970."""

import pyarrow as pa
import pyarrow.compute as pc

from raygraph.errors import InputError
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAYS_LIKE = [
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    r"\d\d?/\d\d?/\d\d",
    rf"\d\d?[- ]{_MONTH}[- ]\d{{2,4}}",
    rf"{_MONTH} \d\d?,? \d{{4}}",
]
_DATE_LIKE = rf"(?i)^({'|'.join(_DAYS_LIKE)})([ T]\d.*)?$"
_DAYS = [
    *["%Y/%m/%d", "%Y-%m-%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"],
    *["%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y"],
]
_CLOCKS = "", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p"


def holds_dates(values: pa.Array) -> bool:
    if cells.is_text(values.type):
        return not cells.is_missing(values).all() and cells.mostly(values, _DATE_LIKE)
    return bool(pa.types.is_timestamp(values.type) or pa.types.is_date(values.type))


def microseconds(table: Table, column: str, values: pa.Array, pattern: str | None) -> pa.Array:
    """A time without a zone counts as UTC."""
    if cells.is_text(values.type):
        text = pc.if_else(cells.is_missing(values), None, pc.utf8_trim_whitespace(values))
        values = (None if pattern else _as_iso(text)) or _by_pattern(table, column, text, pattern)
    unit = pa.timestamp("us", getattr(values.type, "tz", None))
    return values.cast(unit, safe=False).cast(pa.int64())


def _as_iso(text: pa.Array) -> pa.Array | None:
    for zone in (None, "UTC"):
        for unit in ("us", "ns"):
            try:
                return text.cast(pa.timestamp(unit, zone))
            except pa.ArrowInvalid:
                continue
    return None


def _by_pattern(table: Table, column: str, text: pa.Array, pattern: str | None) -> pa.Array:
    choices = [[pattern]] if pattern else [[day + clock for clock in _CLOCKS] for day in _DAYS]
    readings = [_read(text, patterns) for patterns in choices]
    best = min(readings, key=lambda reading: reading.null_count)
    if (row := cells.first_true(pc.and_(best.is_null(), text.is_valid()))) is not None:
        raise InputError(
            f'{table.at(row)}: column "{column}" holds "{text[row]}", which is not a date like the '
            "others. Mend it, or give the pattern with --date-format."
        )
    for other in readings:
        if other.null_count == best.null_count and not other.equals(best):
            row = cells.first_true(pc.not_equal(other, best).fill_null(False)) or 0
            raise InputError(
                f'{table.at(row)}: in column "{column}", "{text[row]}" could have the day or the '
                "month first. Say which with --date-format, such as %d/%m/%Y."
            )
    return best


def _read(text: pa.Array, patterns: list[str]) -> pa.Array:
    """Null where no pattern fits."""
    parsed = pc.coalesce(*(pc.strptime(text, each, "us", error_is_null=True) for each in patterns))
    # strptime reads "24" as the year 24, and lets the 31st of April pass as the 1st of May.
    year, day = (part(parsed).fill_null(0).to_numpy() for part in (pc.year, pc.day))
    late = cells.matches(text, r"(^|[-/. ])(29|30|31)[-/., ]|^\d{4}[-/.]\d+[-/.](29|30|31)")
    return pc.if_else((year > 999) & ~(late & (day <= 3)), parsed, None)
