"""A signal's table: which column is what, and its rows as times, units and values."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.features import Matrix, is_numeric
from raygraph.importing.given import Given
from raygraph.importing.ids import as_ids, ids_of_ends, rows_of
from raygraph.importing.meaning.times import times_in
from raygraph.importing.names import is_bookkeeping
from raygraph.importing.options import USUAL_NAMES
from raygraph.importing.readers import cells
from raygraph.importing.readers.table import Table
from raygraph.importing.row_times import finite_time
from raygraph.importing.shifts import Profile, profiles_of_columns
from raygraph.progress import listed
from raygraph.store.columns import Column, aligned, row_numbers
from raygraph.store.schema import DATES
from raygraph.store.workspace import Workspace

_NAMES_OF_UNITS = ["sensor", "sensor_id", "unit", "unit_id", "channel"]
_MOST_CELLS = 1 << 36


class Chunk(NamedTuple):
    first: int  # the number of its first row
    times: np.ndarray
    units: np.ndarray  # 0 if the table is wide
    values: np.ndarray
    recordings: np.ndarray


def time_of(table: Table, given: Given) -> Column | None:
    """From the column of that name, or else from the only one of dates."""
    name = table.find(USUAL_NAMES["time"], "a single column of times")
    if name is None:
        dated = [c for c, unit in times_in(table, table.columns).items() if unit == DATES]
        if len(dated) > 1:
            raise InputError(f'{table.name} has dates in {dated}. Call the right one "time".')
        name = next(iter(dated), None)
    return None if name is None else finite_time(table, name, given.options.date_format)


def places_in(table: Table, column: str, values: pa.Array, first: int, ids: pa.Array) -> np.ndarray:
    """Of each cell among `ids`, or -1. An empty cell is refused."""
    keys = as_ids(table, column, values, first)
    if (row := cells.first_true(keys.is_null())) is not None:
        raise InputError(f'{table.at(first + row)}: "{column}" is empty. Fill it in.')
    return np.asarray(rows_of(keys, ids).fill_null(-1))


class Samples:
    """A *long* table names each row's unit in its column `id`. A *wide* one has none.

    Attributes:
        columns: Those with values. A long table without any has events.
        units: The ids of a long table's, in their order on the grid.
    """

    def __init__(self, workspace: Workspace, given: Given, taken: Collection[str] = ()) -> None:
        """The columns that are `taken` have another role."""
        self.table = table = given.open(workspace, "the signal", "time", "id")
        if not table.num_rows:
            raise InputError(f"{table.name} has no rows.")
        if not table.has_header and given.options.header is None:
            raise InputError(
                f"The first row of {table.name} could be the sensors' ids, or their values. Say "
                "which with --header yes or --header no."
            )
        options, self.time = given.options, time_of(table, given)
        self.id = table.find([*options.names("id"), *_NAMES_OF_UNITS], "--id")
        if options.id != "id":
            self.id = table.require(options.id, "--id")
        self.recording = table.find(["recording"], "a single column of recordings")
        self.split = table.find(USUAL_NAMES["split"], "--split")
        if options.split in table.columns:
            self.split = options.split
        roles = {self.id, self.recording, self.split, *taken}
        roles |= set(self.time.attribute.columns if self.time else ())
        self.columns = [c for c in table.columns if c not in roles and not is_bookkeeping(c)]
        if options.features:
            self.columns = [table.require(name, "--features") for name in options.features]
        else:
            self._leave_out_words()
        if self.time is None and self.id is not None:
            table.require("time", "that name")
        self.units = ids_of_ends([(table, self.id)]).whole() if self.id else pa.array([0])
        self.roles = given.reading(table) | ({"id": self.id} if self.id else {})
        self.roles["features"] = list(options.features or ())

    @property
    def matrix(self) -> Matrix:
        remedy = "Mend it, or name the other columns with --features."
        return Matrix(self.table, self.columns, remedy, fill=np.nan, dtype=np.float32)

    def profiles(self, given: Given) -> dict[str, Profile]:
        """A wide table's columns count as one, since a single sensor may well fail."""

        def read(place: int | slice, start: int, stop: int) -> Iterator[np.ndarray]:
            return (rows[:, place] for rows in self.matrix(start, stop))

        places: dict[str, int | slice] = {name: place for place, name in enumerate(self.columns)}
        places = {"value": slice(None)} if self.id is None or len(places) == 1 else places
        columns = [Column.of(name, name, partial(read, at), float) for name, at in places.items()]
        return profiles_of_columns(self.table, columns * bool(self.columns), given)

    def times(self) -> Iterator[np.ndarray]:
        read = self.time.read if self.time else row_numbers
        return iter(read(0, self.table.num_rows))

    def chunks(self, recordings: pa.Array | None = None) -> Iterator[Chunk]:
        """A row of a recording that is not among `recordings` has -1 for it."""
        count, first = self.table.num_rows, 0
        values = self.matrix(0, count) if self.columns else _constant(count, 1)
        sources = (
            self._places(self.id, self.units),
            values,
            self._places(self.recording if recordings else None, recordings),
        )
        for chunk in (Chunk(0, *arrays) for arrays in aligned(self.times(), *sources)):
            if (row := cells.first_true(chunk.units < 0)) is not None:
                raise InputError(
                    f'{self.table.at(first + row)}: "{self.table.cell(str(self.id), first + row)}" '
                    "is not among the ids of --nodes or --like. Remove its rows, or import and "
                    "train with it."
                )
            yield chunk._replace(first=first)
            first += len(chunk.times)

    @contextmanager
    def scratch(self, shape: Sequence[int], dtype: type) -> Iterator[np.ndarray]:
        """Zeros in a mapped file."""
        if np.prod(shape, dtype=float) > _MOST_CELLS:
            raise InputError(f"{self.table.name} would take a grid of {shape}. Look at its times.")
        with self.table.workspace.scratch() as folder:
            yield np.memmap(folder / "grid", dtype, "w+", shape=tuple(shape))

    def _leave_out_words(self) -> None:
        """Unless one of them may be meant to name the units."""
        numbers = [column for column in self.columns if is_numeric(self.table, column)]
        if words := [column for column in self.columns if column not in numbers]:
            times = next(self.times())
            if self.id is None and (not numbers or len(np.unique(times)) < len(times)):
                raise InputError(
                    f'{self.table.name}: "{words[0]}" has no numbers. If it names the sensors or '
                    "the units, pass it as --id. Else name the values with --features."
                )
            progress.say(f"Not used from {self.table.name}: {listed(words)}.")
        self.columns = numbers

    def _places(self, column: str | None, ids: pa.Array | None) -> Iterator[np.ndarray]:
        if column is None:
            return (zeros[:, 0] for zeros in _constant(self.table.num_rows, 0))
        chunks = self.table.numbered([column])
        return (places_in(self.table, column, chunk[0], first, ids) for chunk, first in chunks)


def _constant(count: int, value: int) -> Iterator[np.ndarray]:
    return (np.full((len(rows), 1), value) for rows in row_numbers(0, count))
