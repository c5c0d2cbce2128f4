"""One writer for a folder. The system frees the lock of a process that dies."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from raygraph.errors import RaygraphError
from raygraph.store import node_cache
from raygraph.store.location import Location
from raygraph.store.publish import SCRATCH_PREFIX, NotWritableError

_LOCK = f"{SCRATCH_PREFIX}lock"


@contextmanager
def one_writer(folder: Location) -> Iterator[None]:
    """Refuses at once if another block has the folder. For a URI, only one on this machine."""
    path = folder.local
    if path is None:
        with _locked(node_cache.lock_for(folder.address.rstrip("/")), folder):
            yield
        return
    existed = path.exists()
    if existed and not (path.is_dir() and os.access(path, os.W_OK)):  # Nobody can write there.
        yield
        return
    try:
        with _locked(path / _LOCK, folder):
            yield
    finally:
        if not existed:
            with suppress(OSError):  # It has got content.
                path.rmdir()


@contextmanager
def _locked(file: Path, folder: Location) -> Iterator[None]:
    lock = FileLock(file, blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise RaygraphError(
            f"Another process is writing to {folder}. Wait for it to end, or choose another folder."
        ) from error
    except OSError as error:
        raise NotWritableError(f"Cannot write to {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        # While it is held: filelock does not take a file that was removed after it had opened it.
        with suppress(OSError):
            file.unlink()
        lock.release()
