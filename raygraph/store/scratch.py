"""Temporary files, and folders that a killed process does not leave behind for long."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_PREFIX = "raygraph-scratch-"


class ScratchFolder:
    """A new folder in `root`, until `close`. It first removes those of processes that died.

    Its process holds the lock on a file beside it, which the system frees when the process ends.
    """

    def __init__(self, root: Path, prefix: str = _PREFIX, mode: int = 0o700) -> None:
        root.mkdir(parents=True, exist_ok=True)
        remove_abandoned(root, prefix)
        self.path = root / f"{prefix}{uuid.uuid4().hex}"
        self._lock = FileLock(_lock_of(self.path), thread_local=False)
        self._lock.acquire()
        self.path.mkdir(mode)

    def close(self) -> None:
        _remove(self.path)
        self._lock.release()

    def keep(self) -> None:
        """Instead of `close`: the folder stays, and no later process removes it."""
        _lock_of(self.path).unlink()
        self._lock.release()


@contextmanager
def renamed_when_whole(partial: Path, file: Path) -> Iterator[Path]:
    """Yields `partial` to write, which must be on the disk of `file`, and then becomes it."""
    try:
        yield partial
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def remove_abandoned(root: Path, prefix: str) -> None:
    """A folder without a lock file has been kept on purpose, unless it was only for scratch."""
    for folder in {path.with_suffix("") for path in root.glob(f"{prefix}*")}:
        if prefix == _PREFIX or _lock_of(folder).exists():
            with suppress(Timeout, OSError), FileLock(_lock_of(folder), blocking=False):
                _remove(folder)


def _lock_of(folder: Path) -> Path:
    return folder.with_suffix(".lock")


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        _lock_of(folder).unlink()
