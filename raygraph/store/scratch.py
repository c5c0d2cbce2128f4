"""Temporary folders that a killed process does not leave behind for long."""

import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

_PREFIX = "raygraph-scratch-"


class ScratchFolder:
    """A new folder in `root`, until `close`. It first removes those of processes that died."""

    def __init__(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True)
        for folder in root.glob(f"{_PREFIX}*"):
            if folder.is_dir():
                with suppress(Timeout, OSError), FileLock(_lock_of(folder), blocking=False):
                    _remove(folder)
        self.path = root / f"{_PREFIX}{uuid.uuid4().hex}"
        self._lock = FileLock(_lock_of(self.path), thread_local=False)
        self._lock.acquire()
        self.path.mkdir(0o700)

    def close(self) -> None:
        _remove(self.path)
        self._lock.release()


def _lock_of(folder: Path) -> Path:
    return folder.with_suffix(".lock")


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        _lock_of(folder).unlink()
