"""A Parquet table of samples in time, of which only the row groups that windows touch are read."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.readers import cells
from raygraph.store.location import Location, PathLike

TIME, RECORDING = "time", "recording"
_LARGE_ROW_GROUP = 256 << 20
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class Series:
    """It has a `time`, and unless there is only one, a `recording` in a column or folder names."""

    def __init__(self, path: PathLike) -> None:
        self.location = location = Location.of(path)
        try:
            dataset = ds.dataset(location.path, filesystem=location.filesystem, partitioning="hive")
            self._groups = [g for f in dataset.get_fragments() for g in f.split_by_row_group()]
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot read {location} as Parquet: {str(error)[:200]}") from error
        self._schema = schema = dataset.schema
        time = schema.field(TIME).type if TIME in schema.names else pa.null()
        if not (cells.is_number(time) or pa.types.is_timestamp(time)):
            raise InputError(f'{location} needs a column "{TIME}" of numbers or timestamps.')
        numeric = (f.name for f in schema if cells.is_number(f.type) or cells.is_vector(f.type))
        self.columns = [name for name in numeric if name not in (TIME, RECORDING)]
        if "mask" in self.columns:
            raise InputError(f'{location} has a column "mask", as batches do. Rename it.')
        self.has_recordings = RECORDING in schema.names
        self._index()

    @property
    def recordings(self) -> set[str] | None:
        return set(self._ranges) if self.has_recordings else None

    def read(
        self, recordings: Sequence[Any], start: np.ndarray, end: np.ndarray, columns: Sequence[str]
    ) -> list[pa.Table]:
        """For each window, its rows from `start` up to `end` by time, as float64 seconds."""
        names = np.array([str(name) if self.has_recordings else "" for name in recordings])
        wanted = defaultdict(list)
        for name in set(names.tolist()):
            own = np.flatnonzero(names == name)
            for group, first, last in self._ranges.get(name, ()):
                if (inside := own[(start[own] <= last) & (end[own] > first)]).size:
                    wanted[group].append((name, inside))
        empty = pa.table(
            {TIME: np.empty(0)} | {c: pa.array([], self._schema.field(c).type) for c in columns}
        )
        found = [[empty] for _ in names]
        for group in sorted(wanted):
            table, times, owners = self._load(group, columns)
            for name, inside in wanted[group]:
                rows = np.flatnonzero(owners == name)
                rows = rows[np.argsort(times[rows], kind="stable")]
                bounds = times[rows].searchsorted([start[inside], end[inside]])
                for window, low, high in zip(inside, *bounds, strict=True):
                    found[window].append(table.take(rows[low:high]))
        return [pa.concat_tables(parts).sort_by(TIME) for parts in found]

    def _index(self) -> None:
        """Each recording's first and last time in each row group, from the footers if they say."""
        self._ranges: dict[str, list[tuple[int, float, float]]] = defaultdict(list)
        for number, group in enumerate(self._groups):
            (info,) = group.row_groups
            known = info.statistics or {}
            name = ds.get_partition_keys(group.partition_expression).get(RECORDING)
            if (
                name is None
                and RECORDING in known
                and known[RECORDING]["min"] == known[RECORDING]["max"]
            ):
                name = known[RECORDING]["min"]
            if isinstance(known.get(TIME, {}).get("min"), int | float) and (
                name is not None or not self.has_recordings
            ):
                self._ranges["" if name is None else str(name)].append(
                    (number, known[TIME]["min"], known[TIME]["max"])
                )
            elif info.num_rows:
                _, times, owners = self._load(number, [])
                for name in np.unique(owners).tolist():
                    own = times[owners == name]
                    self._ranges[name].append((number, own.min(), own.max()))
        if any(group.row_groups[0].total_byte_size > _LARGE_ROW_GROUP for group in self._groups):
            progress.warn(f"{self.location} has large row groups, each of which is read whole.")

    def _load(self, group: int, columns: Sequence[str]) -> tuple[pa.Table, np.ndarray, np.ndarray]:
        names = [TIME, *columns, *[RECORDING] * self.has_recordings]
        table = self._groups[group].to_table(self._schema, names, use_threads=False)
        time, ticks = table[TIME], _TICKS.get(getattr(table[TIME].type, "unit", "s"), 1)
        times = (
            time.cast(pa.int64()) if pa.types.is_timestamp(time.type) else time
        ).to_numpy() / ticks
        if np.isnan(times := times.astype(np.float64)).any():
            raise InputError(f'{self._groups[group].path} has rows without a "{TIME}".')
        owners = np.full(len(table), "")
        if self.has_recordings:
            places, values = cells.categorize(cells.plain(table[RECORDING]).cast(pa.string()))
            owners = np.array([*values.to_pylist(), ""])[places]
        return table.select([TIME, *columns]).set_column(0, TIME, pa.array(times)), times, owners
