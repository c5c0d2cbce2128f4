"""Moving whole rows between arrays."""

import numpy as np
from numba import uint64

from raygraph.kernels.jit import frozen, kernel


def put_rows(array: np.ndarray, places: np.ndarray, rows: np.ndarray) -> None:
    """`array[places] = rows`, which is much faster where a row counts as one item."""
    if array.size:
        item = np.dtype((np.void, array[:1].nbytes))
        whole, given = (np.ascontiguousarray(a).reshape(-1).view(item) for a in (array, rows))
        whole.put(places, given, mode="clip")


def copy_rows(array: np.ndarray, places: np.ndarray, source: np.ndarray, slots: np.ndarray) -> None:
    """`array[places] = source[slots]`, with no copy in between. `array` must be contiguous."""
    if array.size and len(places):
        whole, given = (a.reshape(len(a), -1).view(np.uint8) for a in (array, frozen(source)))
        if not 0 <= slots.min() <= slots.max() < len(source):
            raise IndexError(f"A row is not among the {len(source):,} of its partition.")
        _copy_rows(whole, frozen(places, np.int64), given, frozen(slots, np.int64))


@kernel
def _copy_rows(
    array: np.ndarray, places: np.ndarray, source: np.ndarray, slots: np.ndarray
) -> None:
    for i in range(len(places)):
        row, given = array[uint64(places[i])], source[uint64(slots[i])]
        for byte in range(len(row)):
            row[byte] = given[byte]
