"""This node's copies of remote files, and its record of the files that it has checked.

All processes on a node share it. `RAYGRAPH_CACHE` says where it is, and `RAYGRAPH_CACHE_BYTES`
how large it may grow: by default to half of the room on its disk.
"""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from raygraph.errors import InputError, RaygraphError

_SMALLEST_WORTH_A_RECORD = 4 << 20


@contextmanager
def cached(key: str, size: Callable[[], int], download: Callable[[Path], None]) -> Iterator[Path]:
    """The file for `key`, which stays at least while the block runs. A mapping of it lasts."""
    path = _folder("files") / _name(key)
    with _lock(path) as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        while not path.exists():
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                partial = path.with_suffix(".partial")
                try:
                    _make_room(partial, size())
                    download(partial)
                    partial.replace(path)
                finally:
                    partial.unlink(missing_ok=True)
            fcntl.flock(lock, fcntl.LOCK_SH)
        os.utime(lock.fileno())  # the time of the last use
        yield path


def check_once(path: Path, digest: str, matches: Callable[[], bool]) -> bool:
    """Reads a large file through only if it has changed since it last matched."""
    status = path.stat()
    if status.st_size < _SMALLEST_WORTH_A_RECORD:
        return matches()
    name = _name(
        f"{digest} {status.st_dev} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"
    )
    with suppress(OSError):
        if (_folder("checked") / name).exists():
            return True
    if not matches():
        return False
    with suppress(OSError):
        (_folder("checked") / name).touch()
    return True


def forget(path: Path) -> None:
    """Removes a copy that turned out wrong, so that it is fetched again."""
    with suppress(OSError):
        if path.parent == _folder("files"):
            path.unlink()


def _make_room(partial: Path, needed: int) -> None:
    """Removes the least recently used files. Downloads that are under way count in full."""
    folder = partial.parent
    with _lock(folder / "all") as everything:
        fcntl.flock(everything, fcntl.LOCK_EX)
        files = {}
        for path in folder.iterdir():
            with suppress(FileNotFoundError):
                if path.suffix != ".lock":
                    files[path] = path.with_suffix(".lock").stat().st_mtime_ns, path.stat().st_size
        used = sum(size for _, size in files.values())
        budget = _budget((shutil.disk_usage(folder).free + used) // 2)
        if needed > budget:
            raise RaygraphError(
                f"A file of {needed:,} bytes does not fit the {budget:,} of the cache in {folder}. "
                "Set RAYGRAPH_CACHE_BYTES or RAYGRAPH_CACHE, or import with more --partitions."
            )
        for path in sorted(files, key=files.__getitem__):
            if used + needed <= budget:
                break
            with suppress(BlockingIOError), _lock(path) as lock:  # It is in use.
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink(missing_ok=True)
                used -= files[path][1]
        with partial.open("wb") as reserved:
            reserved.truncate(needed)


def _budget(default: int) -> int:
    given = os.environ.get("RAYGRAPH_CACHE_BYTES") or str(default)
    if not given.isdecimal():
        raise InputError(f'RAYGRAPH_CACHE_BYTES must be a number of bytes, not "{given}".')
    return int(given)


def _folder(name: str) -> Path:
    root = Path(
        os.environ.get("RAYGRAPH_CACHE") or Path(tempfile.gettempdir(), f"raygraph-{os.getuid()}")
    )
    root.mkdir(0o700, parents=True, exist_ok=True)
    (root / name).mkdir(exist_ok=True)
    return root / name


def _name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def _lock(path: Path) -> IO[str]:
    return path.with_suffix(".lock").open("a")
