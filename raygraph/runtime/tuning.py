"""How a process uses its memory."""

import ctypes
import gc
import platform

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_CACHE_SHARE_OF_MEMORY = 0.1
# In a container, the memory that the system reports may be many times what this process can have.
_LARGEST_DEFAULT_CACHE = 2 << 30


def default_cache_bytes() -> int:
    return min(int(psutil.virtual_memory().total * _CACHE_SHARE_OF_MEMORY), _LARGEST_DEFAULT_CACHE)


def tune_process() -> None:
    """Only for a process that runs raygraph's commands and nothing else."""
    # At its default rate, the garbage collector takes a quarter of the time of imports.
    gc.set_threshold(100_000)
    # glibc would hand each batch's memory back to the kernel, and fault it in again for the next.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
