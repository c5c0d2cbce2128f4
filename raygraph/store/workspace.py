"""Where an import's tasks run, and where they keep what they hand to one another."""

import errno
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from raygraph import progress
from raygraph.errors import RaygraphError
from raygraph.spelling import spelled
from raygraph.store import node_cache
from raygraph.store.location import Location
from raygraph.store.publish import SCRATCH_PREFIX, upload
from raygraph.store.scratch import ScratchFolder, renamed_when_whole

Task = TypeVar("Task")
Result = TypeVar("Result")

_LARGEST_CHUNK = 32 << 20
_CHUNKS_IN_MEMORY = 64  # Converting a chunk makes many copies, and the engine needs its share.


@dataclass(frozen=True)
class Workspace:
    """A pickled one runs its tasks in the process that loads it.

    Attributes:
        folder: For the files that tasks share.
        spill: For the files of a single task, on its machine's disk. None is the machine's cache.
        memory: The bytes that one process may use.
        workers: Yields each task's result in order, from other processes.
    """

    folder: Location
    spill: Path | None = None
    memory: int = 2 * 10**9
    workers: Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]] | None = field(
        default=None, repr=False
    )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder, self.spill, self.memory)

    @property
    def chunk_bytes(self) -> int:
        """How much of a table is read at once."""
        return min(self.memory // _CHUNKS_IN_MEMORY, _LARGEST_CHUNK)

    def map(self, name: str, work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        """After a worker is lost, a task may run twice, also at once."""
        results = []
        with progress.stage(name, len(tasks), "tasks") as advance:
            for result in (self.workers or map)(work, tasks):
                results.append(result)
                advance(1)
        return results

    def run(self, name: str, work: Callable[[], Result]) -> Result:
        return self.map(name, lambda _: work(), [None])[0]

    def new_place(self) -> Location:
        return self.folder / uuid.uuid4().hex

    def reachable(self, file: Location) -> Location:
        """The file, or a copy of it for workers that share only object storage."""
        if file.local is None or self.folder.local is not None:
            return file
        upload(file.local, copy := self.new_place() / file.name)
        return copy

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder on this machine's disk that ends with the block."""
        root = self.spill or node_cache.folder_for("spill")
        with closing(ScratchFolder(root)) as scratch:
            try:
                yield scratch.path
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                raise DiskFullError(root) from error


class DiskFullError(RaygraphError):
    def __str__(self) -> str:
        disk = next(path for path in (self.args[0], *self.args[0].parents) if path.exists())
        return spelled(
            f"The disk of {disk} is full, so the graph was not imported. Free some space, "
            "or choose another disk with --spill or --out."
        )


@contextmanager
def temporary_workspace() -> Iterator[Workspace]:
    """For small tables. Nothing is written unless a table needs it."""
    folder = Path(tempfile.gettempdir(), f"raygraph-{uuid.uuid4().hex}")
    try:
        yield Workspace(Location(folder.as_posix()), folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def deliver(path: Path, file: Location) -> None:
    """Moves a task's finished file to where the others read it."""
    if file.local is None:
        upload(path, file)
        path.unlink()
        return
    try:
        file.local.parent.mkdir(parents=True, exist_ok=True)
        # Between disks this is a copy, and a second run of the task may be making one too.
        partial = file.local.with_name(f"{SCRATCH_PREFIX}{uuid.uuid4().hex}")
        with renamed_when_whole(partial, file.local):
            shutil.move(path, partial)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFullError(file.local.parent) from error
        raise
