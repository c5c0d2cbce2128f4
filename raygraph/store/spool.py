"""Writing a store's files from chunks.

Arrow writes a record batch in one go. So chunks are first appended to a raw file, whose mapping
lets a store's file be one batch, and one array to gather from, without its ever being in memory.
"""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from raygraph.store.arrays import write_array, write_values
from raygraph.store.columns import Values

_MOST_VALUES_IN_MEMORY = 1 << 12


class Spool:
    """Collects the rows of the array file at `path`."""

    def __init__(self, path: Path, dtype: DTypeLike, shape: Sequence[int] = ()) -> None:
        self._path, self._dtype, self._shape = path, np.dtype(dtype), tuple(shape)
        self._raw = path.with_suffix(".spool")
        self._raw.parent.mkdir(parents=True, exist_ok=True)
        self._raw.write_bytes(b"")
        self.count = 0

    def append(self, rows: np.ndarray) -> None:
        with self._raw.open("ab") as sink:
            sink.write(np.ascontiguousarray(rows, self._dtype).data)
        self.count += len(rows)

    def mapped(self) -> np.ndarray:
        shape = (self.count, *self._shape)
        if not math.prod(shape):
            return np.empty(shape, self._dtype)
        return np.asarray(np.memmap(self._raw, self._dtype, "r", shape=shape))

    def finish(self) -> str:
        """Writes the file, and returns its digest."""
        digest = write_array(self._path, self.mapped())
        self._raw.unlink()
        return digest


def write_chunks(
    path: Path, chunks: Iterable[np.ndarray], dtype: DTypeLike, shape: Sequence[int] = ()
) -> str:
    spool = Spool(path, dtype, shape)
    for chunk in chunks:
        spool.append(chunk)
    return spool.finish()


def write_all_values(path: Path, values: Values) -> str:
    """Text of 2 GiB or more is stored with 64-bit offsets. The raw files stay beside `path`."""
    if values.count <= _MOST_VALUES_IN_MEMORY:
        return write_values(path, values.whole())
    kind, data = values.type, Spool(path, np.uint8)
    if kind not in (pa.string(), pa.large_string()):
        for chunk in values.chunks():
            data.append(_bytes(chunk.view(pa.binary(kind.byte_width))))
        buffers = [data.mapped()]
    else:
        offsets = Spool(path.with_name("offsets"), np.int64)
        narrow = Spool(path.with_name("narrow"), np.int32)
        for spool in (offsets, narrow):
            spool.append(np.zeros(1))
        for chunk in values.chunks():
            ends = data.count + np.cumsum(pc.binary_length(chunk).to_numpy(), dtype=np.int64)
            offsets.append(ends)
            narrow.append(ends)
            data.append(_bytes(chunk))
        kind = pa.large_string() if data.count >= 1 << 31 else kind
        buffers = [(narrow if kind == pa.string() else offsets).mapped(), data.mapped()]
    array = pa.Array.from_buffers(kind, values.count, [None, *map(pa.py_buffer, buffers)], 0)
    return write_values(path, array)


def _bytes(cells: pa.Array) -> np.ndarray:
    """Those of all the cells, one after the other."""
    cells = cells.cast(pa.large_binary())
    _, offsets, data = cells.buffers()
    start, stop = np.frombuffer(offsets, np.int64)[[cells.offset, cells.offset + len(cells)]]
    return np.frombuffer(data or b"", np.uint8)[start:stop]
