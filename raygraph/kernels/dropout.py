"""ReLU and dropout in one pass, with a mask that is a hash of each value's place."""

import numpy as np
from numba import uint32

from raygraph.kernels.jit import kernel


def relu_dropout(values: np.ndarray, p: float, key: int) -> None:
    """In place, on contiguous float32. The 64-bit `key` alone decides which places are dropped."""
    keys = (np.uint32(half) for half in divmod(key, 1 << 32))
    _relu_dropout(values.reshape(-1), np.uint32(p * (1 << 32)), np.float32(1 / (1 - p)), *keys)


@kernel
def _mix(bits: np.uint32) -> np.uint32:
    """MurmurHash3's finaliser. Each step is cut to 32 bits, so that the loop is vectorised."""
    bits = uint32(uint32(bits ^ (bits >> uint32(16))) * uint32(0x85EBCA6B))
    bits = uint32(uint32(bits ^ (bits >> uint32(13))) * uint32(0xC2B2AE35))
    return uint32(bits ^ (bits >> uint32(16)))


@kernel
def _relu_dropout(
    values: np.ndarray, dropped: np.uint32, scale: np.float32, high: np.uint32, low: np.uint32
) -> None:
    for place in range(len(values)):
        bits = _mix(uint32(_mix(uint32(uint32(place) + low)) ^ high))
        # A product, so that NaN stays NaN and a run that diverges is noticed.
        values[place] *= scale if (bits >= dropped) & (values[place] > 0) else np.float32(0)
