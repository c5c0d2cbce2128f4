"""Arrays that are too large for memory and last for one job, as files on this machine's disk."""

import errno
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from raygraph.errors import RaygraphError
from raygraph.store import node_cache
from raygraph.store.scratch import ScratchFolder

_REMEDY = "Free some space, or set RAYGRAPH_CACHE to another folder."


class RowFiles:
    """One process writes, and any on its machine can read. A pickled one maps its files anew."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._mapped: dict[str, np.ndarray] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._folder,)

    def put(self, name: str, count: int, start: int, rows: np.ndarray) -> None:
        """Rows from `start` on, of a table that has `count` in all."""
        path, row_bytes = self._folder / name, 4 * rows.shape[1]
        if not path.exists() and (free := shutil.disk_usage(self._folder).free) < count * row_bytes:
            raise RaygraphError(
                f"A layer's rows take {count * row_bytes / 1e9:,.1f} GB, and the disk of "
                f"{self._folder.parent} has {free / 1e9:,.1f} GB free. {_REMEDY} A named --model "
                "needs less than auto does."
            )
        # Not through a mapping, where a full disk would end the process without a word.
        with (
            _naming_a_full_disk(self._folder.parent, "predicting keeps two layers' rows"),
            path.open("r+b" if path.exists() else "wb") as file,
        ):
            if file.mode == "wb":
                file.truncate(count * row_bytes)
            file.seek(start * row_bytes)
            file.write(np.ascontiguousarray(rows, np.float32).data)

    def gather(self, name: str, count: int, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The whole mapped table, and the ids as they are. No row is copied."""
        if name not in self._mapped:
            flat = np.memmap(self._folder / name, np.float32, "r")
            self._mapped[name] = np.asarray(flat).reshape(count, -1)
        return self._mapped[name], ids

    def drop(self, prefix: str) -> None:
        self._mapped = {k: rows for k, rows in self._mapped.items() if not k.startswith(prefix)}
        for path in self._folder.iterdir():
            if path.name.startswith(prefix):
                with suppress(PermissionError):  # Windows keeps a file that another has mapped.
                    path.unlink()


class RowFolder(ScratchFolder):
    """A new folder for `files` in this machine's cache."""

    def __init__(self) -> None:
        super().__init__(node_cache.folder_for("rows"))
        self.files = RowFiles(self.path)

    def close(self) -> None:
        self.files.drop("")
        super().close()


def spilled(pieces: Iterable[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """By name, the pieces' flat arrays joined in a mapped file, which ends with the array."""
    folder, dtypes = node_cache.folder_for("rows"), {}
    files: dict[str, IO[bytes]] = {}
    with _naming_a_full_disk(folder, "the graph's edges are arranged"), ExitStack() as stack:
        for piece in pieces:
            for name, values in piece.items():
                if name not in files:
                    files[name] = stack.enter_context(tempfile.TemporaryFile(dir=folder))
                    dtypes[name] = values.dtype
                files[name].write(np.ascontiguousarray(values, dtypes[name]).data)
        return {
            name: np.asarray(np.memmap(file, dtypes[name]) if file.tell() else (), dtypes[name])
            for name, file in files.items()
        }


@contextmanager
def _naming_a_full_disk(folder: Path, use: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise RaygraphError(f"The disk of {folder} is full, and {use} there. {_REMEDY}") from error
