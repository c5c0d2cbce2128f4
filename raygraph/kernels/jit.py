"""How every kernel is compiled and called.

numba's cache does not notice a change to a jitted helper in another file, so each kernel keeps
its helpers beside it.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import DTypeLike


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles on first call, releases the GIL, and caches on disk where that is possible."""
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # No cache folder is writable.
        return numba.njit(function, nogil=True, error_model="numpy")


def frozen(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """A contiguous read-only view, so that mapped and fresh arrays share one compilation."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view
