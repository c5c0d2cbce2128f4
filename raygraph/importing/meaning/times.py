"""Which columns hold times, which of them says when a row appeared, and whether clocks agree.

A column holds times if its values are dates, or numbers that can hardly be anything else: seconds
to nanoseconds since 1970, or days written as 20240131, all between 1990 and 2040.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph.errors import InputError
from raygraph.importing.names import is_called, names_a_key
from raygraph.importing.options import NONE, USUAL_NAMES
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.importing.readers.times import holds_dates
from raygraph.progress import listed
from raygraph.store.graph import GraphStore
from raygraph.store.schema import DATES, NUMBERS, Attribute, RowType

Units = dict[str, str]  # by column, DATES or NUMBERS
Clock = Callable[[np.ndarray], np.ndarray]  # from its times to microseconds since 1970

_EARLIEST_SECOND, _LATEST_SECOND = 631_152_000, 2_208_988_800
_SAMPLE_ROWS = 256
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
# Two ranges of one clock are never this far apart, and those of two units nearly always are.
_LEAST_RATIO_OF_CLOCKS = 50


def times_in(table: Table, columns: Collection[str]) -> Units:
    """Those of the columns that hold times, by their first values."""
    units = {}
    for column in columns if table.num_rows else ():
        if holds_dates(sample := table.filled_sample(column)):
            units[column] = DATES
        elif not names_a_key(column) and clock_of(as_numbers(sample)) is not None:
            units[column] = NUMBERS
    return units


def stored_times(store: GraphStore, rows: RowType) -> Units:
    """Like `times_in`. A store has dates as microseconds, so without a note its values tell."""
    if (noted := store.roles(rows).get("times")) is not None:
        return dict(noted)
    units = {}
    for name in (each.name for each in rows.attributes if _is_one_number(each)):
        values = store.shard(rows, name, 0)[:_SAMPLE_ROWS].astype(np.float64)
        if (clock := clock_of(values)) is not None:
            units[name] = DATES if np.array_equal(clock(values), values, True) else NUMBERS
    return units


def row_time(table: Table, given: str | None, units: Units, *, has_targets: bool) -> str | None:
    """The column that says when a row appeared. `given` is what the schema says."""
    if given is not None:
        return None if given == NONE else table.require(given, '"time"')
    if not has_targets:
        return None
    if (usual := table.find(USUAL_NAMES["time"][::-1], '"time" in the schema')) or not units:
        return usual
    raise InputError(
        f"{table.name} has times in {listed(list(units))}, and the schema does not say when its "
        f"rows appeared, so targets could see later ones. Give that table "
        f'"time: {next(iter(units))}", or "time: none" if its rows were always there.'
    )


def possible_times(attributes: Sequence[Attribute], units: Units) -> list[str]:
    """The attributes that hold times, or numbers under exactly a time's name."""
    return [
        each.name
        for each in attributes
        if _is_one_number(each)
        and (each.name in units or is_called(each.name, USUAL_NAMES["time"]))
    ]


def link_time(attributes: Sequence[Attribute], units: Units) -> str | None:
    """The column that links are split by, if the user names none."""
    possible = possible_times(attributes, units)
    for sure in (
        [each.name for each in attributes if each.task],  # A schema has named it.
        [name for name in possible if is_called(name, USUAL_NAMES["time"])],
        [name for name in possible if units.get(name) == DATES],
    ):
        if len(sure) == 1:
            return sure[0]
    if not possible:
        return None
    raise InputError(
        f"The edges have the columns {possible}, which may say when a link appeared. Name the one "
        "that does with --edge-time, or pass --edge-time none."
    )


def length_of(flag: str, given: str, unit: str | None) -> float:
    """Such as "36h", in the units of stored times. Those that are numbers take a plain number."""
    found = re.fullmatch(rf"(\d+\.?\d*) ?({'|'.join(_SECONDS)})?", given.strip().lower())
    if found and (not float(found[1]) or bool(found[2]) == (unit == DATES)):
        return float(found[1]) * (_SECONDS[found[2]] * 1e6 if found[2] else 1)
    form = f"a length in {', '.join(_SECONDS)}, such as 3d" if unit == DATES else "a plain number"
    raise InputError(f'The times are {unit}, so {flag} must be {form}, and not "{given}".')


def check_one_clock(spans: Mapping[str, tuple[str, Any, Any]]) -> None:
    """`spans` has the unit, the first time and the last time of each table."""
    if len({unit for unit, _, _ in spans.values()}) > 1:
        shown = ", ".join(f"{name} has {unit}" for name, (unit, _, _) in spans.items())
        raise InputError(f"Dates and numbers cannot be compared as times, and {shown}.")
    if not spans:
        return
    low, high = min(spans, key=lambda n: spans[n][2]), max(spans, key=lambda n: spans[n][1])
    (unit, first, last), (_, start, _) = spans[low], spans[high]
    is_calendar = unit == DATES or clock_of(np.array([start], np.float64)) is not None
    if is_calendar and first >= 0 and _LEAST_RATIO_OF_CLOCKS * float(last) < start:
        shown_as = (lambda time: np.datetime64(int(time), "us")) if unit == DATES else str
        raise InputError(
            f"The times of {low} end at {shown_as(last)} and those of {high} begin at "
            f"{shown_as(start)}, which cannot be one clock. Write them in one unit, such as "
            'seconds, or give a table whose rows were always there "time: none".'
        )


def clock_of(values: np.ndarray) -> Clock | None:
    """None unless all are times of one clock. Zero and NaN stand for never."""
    if not len(values := values[np.isfinite(values) & (values != 0)]):
        return None
    for per_second in (1, 1e3, 1e6, 1e9):
        if (
            _EARLIEST_SECOND
            <= values.min() / per_second
            <= values.max() / per_second
            < _LATEST_SECOND
        ):
            return _scaled(1e6 / per_second)
    if not 1990_01_01 <= values.min() <= values.max() < 2040_01_01:
        return None
    month, day = values // 100 % 100, values % 100
    is_day = np.isin(month, range(1, 13)) & np.isin(day, range(1, 32))
    return _from_digits if is_day.all() else None


def as_numbers(values: pa.Array) -> np.ndarray:
    """float64, with NaN for whatever is no number."""
    if cells.is_text(values.type):
        values = cells.as_floats(values)
    elif not cells.is_number(values.type):
        return np.full(len(values), np.nan)
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _scaled(factor: float) -> Clock:
    return lambda times: times * factor


def _from_digits(days: np.ndarray) -> np.ndarray:
    digits = np.nan_to_num(days).astype(np.int64)
    months = ((digits // 10_000 - 1970) * 12 + digits // 100 % 100 - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]").astype(np.int64) + digits % 100 - 1
    return np.where(np.isnan(days), np.nan, dates * 86_400e6)


def _is_one_number(attribute: Attribute) -> bool:
    return not attribute.shape and not attribute.categorical
