"""Keeping a plan's finished pieces, so that planning resumes after an interruption."""

import hashlib
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from raygraph import progress
from raygraph.batching.executor import Executor, Piece
from raygraph.progress import counted
from raygraph.store.location import Location
from raygraph.store.publish import publish_file

# Work that takes less than this in all is quicker to repeat than to keep.
_SECONDS_BEFORE_KEEPING = 10.0

Flat = list[np.ndarray]


@dataclass
class Journal:
    """For one plan, whose key must decide each piece's result. Keeps nothing without a folder."""

    folder: Location | None = None
    _start: float = field(default_factory=time.monotonic)

    def map(
        self,
        executor: Executor,
        work: Callable[[Any, Any, Piece], Flat],
        shared: Any,
        pieces: Iterable[Piece],
    ) -> Iterator[Flat]:
        """As `executor.map`, for pieces that are arrays or lists of them."""
        keyed = [(self._key(work.__name__, piece), piece) for piece in pieces]
        kept = (
            set() if self.folder is None else self.folder.listing().keys() & {k for k, _ in keyed}
        )
        if kept:
            progress.say(f"Resuming with {counted(len(kept), 'finished piece')} of {len(keyed)}.")
        fresh = executor.map(work, shared, (piece for key, piece in keyed if key not in kept))
        for key, piece in keyed:
            if key not in kept:
                yield self._keep(key, next(fresh))
            else:
                yield self._load(key) or next(executor.map(work, shared, [piece]))

    def once(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        return (self._load(f"{name}.npz") or self._keep(f"{name}.npz", [compute()]))[0]

    def _key(self, name: str, piece: Any) -> str:
        digest = hashlib.sha256()
        for array in piece if isinstance(piece, list) else [piece]:
            digest.update(len(array).to_bytes(8, "little") + array.astype(np.int64).tobytes())
        return f"{name.strip('_')}-{digest.hexdigest()[:32]}.npz"

    def _keep(self, key: str, arrays: Flat) -> Flat:
        if self.folder is not None and time.monotonic() - self._start >= _SECONDS_BEFORE_KEEPING:
            # Another job may finish the plan and remove the folder. The piece is then not needed.
            with (
                suppress(FileNotFoundError),
                publish_file(self.folder / key) as path,
                path.open("wb") as file,
            ):
                np.savez(file, *arrays)
        return arrays

    def _load(self, key: str) -> Flat | None:
        if self.folder is None:
            return None
        try:
            with (self.folder / key).open() as file, np.load(file) as stored:
                return [stored[f"arr_{number}"] for number in range(len(stored.files))]
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None
