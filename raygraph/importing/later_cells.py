"""Cells that hold a later time than that of a prediction which would see their row.

Such a cell, like a customer's date of cancelling, was filled in afterwards. Blanking it would not
do, since the blank would tell that something happens later. So its whole column is left out.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph.errors import InputError
from raygraph.importing.meaning.times import Clock, Units, as_numbers, clock_of
from raygraph.importing.readers.table import Hits, Table
from raygraph.importing.readers.times import time_parser
from raygraph.progress import counted
from raygraph.store.columns import Column
from raygraph.store.schema import DATES


@dataclass(frozen=True)
class Period:
    """`first` is the earliest time at which a row can be seen, and `end` that of training."""

    first: Any
    end: Any = None
    unit: str | None = None  # None where only the values tell


def later_cells(
    table: Table, units: Units, time: Column | None, period: Period, date_format: str | None
) -> dict[str, Mapping[str, Hits]]:
    """For each column, the rows with such a cell as "all", and those up to the end as "early".

    A time that cannot be compared with the rows' own counts as later.
    """
    clock = _same if period.unit == DATES else clock_of(np.array([period.first], np.float64))

    def survey(column: str) -> Mapping[str, Hits]:
        dates = time_parser(table, column, date_format) if units[column] == DATES else None
        own = _same if dates else clock_of(as_numbers(table.filled_sample(column)))
        assert own is not None

        def questions(chunk: pa.RecordBatch, first: int) -> dict[str, np.ndarray]:
            values, since = own(as_numbers(dates(chunk[0]) if dates else chunk[0])), None
            if time is not None:
                since = np.concatenate([*time.read(first, first + len(chunk))])
            seen = np.maximum(period.first, period.first if since is None else since)
            is_later = values > (clock(np.asarray(seen, np.float64)) if clock else -np.inf)
            is_early = since is None or period.end is None or since <= period.end
            return {"all": is_later, "early": is_later & is_early}

        return table.survey([column], questions)

    return {column: survey(column) for column in units}


def refuse_later_cells(table: Table, later: Mapping[str, Hits]) -> None:
    """For features in which only rows that no encoder was fitted on have such cells."""
    for column, hits in later.items():
        if hits.rows:
            raise InputError(
                f'{table.at(hits.first)}: "{column}" is later than a prediction that would see it '
                f"({counted(hits.rows, 'such row')}). Mend it, or import without --like and with "
                f'--encode "{column}=skip". If it is known beforehand, give its kind for "skip".'
            )


_same: Clock = np.asarray
