"""Tables of float32 rows that last for one prediction, as files on this machine's disk."""

import errno
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from raygraph.errors import RaygraphError
from raygraph.store import node_cache
from raygraph.store.scratch import ScratchFolder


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
        # Not through a mapping, where a full disk would end the process without a word.
        try:
            with path.open("r+b" if path.exists() else "wb") as file:
                if file.mode == "wb":
                    file.truncate(count * row_bytes)
                file.seek(start * row_bytes)
                file.write(np.ascontiguousarray(rows, np.float32).data)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise RaygraphError(
                f"The disk of {self._folder.parent} is full, and predicting keeps two layers' "
                "rows there. Free some space, or set RAYGRAPH_CACHE to another folder."
            ) from error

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
