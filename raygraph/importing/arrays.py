"""Features that come as arrays, read in pieces and put side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.readers import cells
from raygraph.progress import counted
from raygraph.store.columns import Reader, aligned
from raygraph.store.location import Location

_PIECE_BYTES = 8 << 20


@dataclass(frozen=True)
class NumpyRows:
    """Features from a .npy file, which is mapped and not loaded."""

    file: Location
    fill: float | None

    def array(self) -> np.ndarray:
        try:
            with self.file.on_disk() as path:
                array = np.load(path, mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read {self.file} as a numpy array: {error}") from error
        if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.size:
            raise InputError(
                f"{self.file.name} has {array.dtype} in shape {list(array.shape)}, but "
                "features are a row of numbers for each node."
            )
        return array.reshape(len(array), -1)

    def __call__(self, start: int, stop: int) -> Iterator[np.ndarray]:
        array, filled = self.array(), 0
        step = rows_per_piece(array[:1].nbytes)
        for first in range(start, stop, step):
            with np.errstate(over="ignore"):
                piece = np.array(array[first : min(first + step, stop)], narrowed(array.dtype))
            if self.fill is not None:
                filled += int(np.isnan(piece).sum())
                piece[np.isnan(piece)] = self.fill
            if (place := cells.first_true(~np.isfinite(piece))) is not None:
                row, column = divmod(place, piece.shape[1])
                raise InputError(
                    f"{self.file.name}, row {first + row + 1}: column {column + 1} holds "
                    f"{array[first + row, column]}. Mend it, or for NaN pass --fill-missing."
                )
            yield piece
        if filled:
            progress.say(f"Filled {counted(filled, 'missing value')} with {self.fill:g}.")


def side_by_side(readers: Sequence[Reader], dtype: np.dtype) -> Reader:
    """Several readers' columns in one matrix."""

    def read(start: int, stop: int) -> Iterator[np.ndarray]:
        for chunks in aligned(*(reader(start, stop) for reader in readers)):
            yield np.concatenate(chunks, axis=1, dtype=dtype)

    return read


def narrowed(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float16 if dtype == np.float16 else np.float32)


def rows_per_piece(row_bytes: int) -> int:
    return max(_PIECE_BYTES // max(row_bytes, 1), 1)
