"""This machine's copies of remote files, and its record of the files that it has checked.

All processes on a machine share it. `RAYGRAPH_CACHE` says where it is, and `RAYGRAPH_CACHE_BYTES`
how large it may grow: by default to half of the room on its disk.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from raygraph.errors import InputError, RaygraphError
from raygraph.store.scratch import renamed_when_whole

if TYPE_CHECKING:
    from filelock import ReadWriteLock

_SMALLEST_WORTH_A_RECORD = 4 << 20
_USES = ".uses"


@contextmanager
def cached(key: str, size: Callable[[], int], download: Callable[[Path], None]) -> Iterator[Path]:
    """The file for `key`, which stays at least while the block runs. A mapping of it lasts."""
    path = folder_for("files") / _name(key)
    with _uses_of(path) as uses, uses.read_lock():
        if not path.exists():
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    with renamed_when_whole(path.with_suffix(".partial"), path) as partial:
                        _make_room(partial, size())
                        download(partial)
        os.utime(path.with_suffix(_USES))  # the time of the last use
        yield path


def lock_for(address: str) -> Path:
    """The file by which this machine's processes lock a remote place."""
    return folder_for("locks") / _name(address)


def check_once(path: Path, digest: str, matches: Callable[[], bool]) -> bool:
    """Reads a large file through only if it has changed since it last matched."""
    status = path.stat()
    if status.st_size < _SMALLEST_WORTH_A_RECORD:
        return matches()
    name = _name(
        f"{digest} {status.st_dev} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"
    )
    with suppress(OSError):
        if (folder_for("checked") / name).exists():
            return True
    if not matches():
        return False
    with suppress(OSError):
        (folder_for("checked") / name).touch()
    return True


def forget(path: Path) -> None:
    """Removes a copy that turned out wrong, so that it is fetched again."""
    with suppress(OSError):
        if path.parent == folder_for("files"):
            path.unlink()


def _make_room(partial: Path, needed: int) -> None:
    """Removes the least recently used files. Downloads that are under way count in full."""
    folder = partial.parent
    with FileLock(folder / "all.lock"):
        files = {}
        for path in folder.iterdir():
            with suppress(FileNotFoundError):
                if path.suffix in ("", ".partial"):
                    uses = path.with_suffix(_USES)
                    last_use = uses.stat().st_mtime_ns if uses.exists() else 0
                    files[path] = last_use, path.stat().st_size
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
            # Either error says that the file is in use: Windows keeps one that is mapped.
            with (
                suppress(Timeout, PermissionError),
                _uses_of(path) as lock,
                lock.write_lock(blocking=False),
            ):
                path.unlink(missing_ok=True)
                used -= files[path][1]
        with partial.open("wb") as reserved:
            reserved.truncate(needed)


def _budget(default: int) -> int:
    given = os.environ.get("RAYGRAPH_CACHE_BYTES") or str(default)
    if not given.isdecimal():
        raise InputError(f'RAYGRAPH_CACHE_BYTES must be a number of bytes, not "{given}".')
    return int(given)


def folder_for(name: str) -> Path:
    # Windows has no such number, and gives each user a temporary folder of their own.
    own = f"raygraph-{os.getuid()}" if hasattr(os, "getuid") else "raygraph"
    root = Path(os.environ.get("RAYGRAPH_CACHE") or Path(tempfile.gettempdir(), own))
    root.mkdir(0o700, parents=True, exist_ok=True)
    (root / name).mkdir(exist_ok=True)
    return root / name


def _name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def _uses_of(path: Path) -> "closing[ReadWriteLock]":
    from filelock import ReadWriteLock  # Loads SQLite, which local files do not need.

    return closing(ReadWriteLock(path.with_suffix(_USES), is_singleton=False))
