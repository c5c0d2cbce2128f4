"""Stitched predictions as a folder of Parquet files, one for each rank."""

import re
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from torch import Tensor

from raygraph.store.location import Location
from raygraph.store.predictions import check_replaceable, mark
from raygraph.store.publish import check_writable, publish_file


class StitchedRows:
    """A rank's file appears at `close`, whole."""

    def __init__(self, folder: Location, rank: int, world_size: int) -> None:
        self._folder, self._rank, self._world_size = folder, rank, world_size
        self._file = folder / f"part-{rank:05}.parquet"
        check_replaceable(self._file)
        check_writable(self._file)
        self._open = ExitStack()
        self._writer: parquet.ParquetWriter | None = None

    def write(
        self, recording: Any, times: Tensor, nodes: pa.Array | None, **values: Tensor | None
    ) -> None:
        """On a graph, `values` have a row for each time and node, in that order."""
        columns = {"time": pa.array(np.repeat(times.numpy(), 1 if nodes is None else len(nodes)))}
        if nodes is not None:
            columns["node"] = nodes.take(np.tile(np.arange(len(nodes)), len(times)))
        columns |= {name: _column(rows) for name, rows in values.items() if rows is not None}
        table = pa.table({"recording": pa.repeat(recording, len(columns["time"])), **columns})
        if self._writer is None:
            path = self._open.enter_context(publish_file(self._file))
            self._writer = self._open.enter_context(parquet.ParquetWriter(path, table.schema))
            mark(self._writer)
        self._writer.write_table(table)

    def close(self) -> None:
        """Also removes what is left of an earlier pass, which may have had more ranks."""
        self._open.close()
        names = (re.fullmatch(r"part-(\d{5})\.parquet", name) for name in self._folder.listing())
        for found in filter(None, names):
            beyond = self._rank == 0 and int(found[1]) >= self._world_size
            if beyond or (int(found[1]) == self._rank and self._writer is None):
                check_replaceable(self._folder / found[0])
                (self._folder / found[0]).remove()

    def abandon(self) -> None:
        self._open.__exit__(InterruptedError, InterruptedError(), None)


def _column(rows: Tensor) -> pa.Array:
    values = (
        (rows.float() if rows.is_floating_point() and rows.itemsize < 4 else rows)
        .contiguous()
        .numpy()
    )
    column = pa.array(values.reshape(-1))
    for size in reversed(values.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column
