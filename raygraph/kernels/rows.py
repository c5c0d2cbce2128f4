"""Moving whole rows between arrays."""

import numpy as np


def put_rows(array: np.ndarray, places: np.ndarray, rows: np.ndarray) -> None:
    """`array[places] = rows`, which is much faster where a row counts as one item."""
    if array.size:
        item = np.dtype((np.void, array[:1].nbytes))
        whole, given = (np.ascontiguousarray(a).reshape(-1).view(item) for a in (array, rows))
        whole.put(places, given, mode="clip")
