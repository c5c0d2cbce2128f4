"""How a process uses its memory."""

import ctypes
import gc
import platform
import sys
from importlib import import_module
from typing import Any

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_CACHE_SHARE_OF_MEMORY = 0.1
# In a container, the memory that the system reports may be many times what this process can have.
_LARGEST_DEFAULT_CACHE = 2 << 30


def default_cache_bytes() -> int:
    return min(int(psutil.virtual_memory().total * _CACHE_SHARE_OF_MEMORY), _LARGEST_DEFAULT_CACHE)


def tune_process() -> None:
    """Only for a process that runs raygraph's commands and nothing else."""
    # At its default rate, the garbage collector takes a quarter of the time of imports.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # glibc would hand each batch's memory back to the kernel, and fault it in again for the next.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def heavy_module(name: str) -> Any:
    """Imports it. In a tuned process, no collection looks at the many objects that this makes."""
    if name in sys.modules or gc.get_threshold()[0] != _OBJECTS_BETWEEN_COLLECTIONS:
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
