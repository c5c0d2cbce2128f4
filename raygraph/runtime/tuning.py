"""Settings for processes that run raygraph's commands and nothing else."""

import ctypes
import gc
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    # At its default rate, the garbage collector takes a quarter of the time of imports.
    gc.set_threshold(100_000)
    # glibc would hand each batch's memory back to the kernel, and fault it in again for the next.
    with suppress(AttributeError):  # Another C library.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
