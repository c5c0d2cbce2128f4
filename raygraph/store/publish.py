"""Writing outputs so that they appear whole or not at all, and never over a user's files."""

import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyarrow import fs

from raygraph.errors import RaygraphError
from raygraph.store.location import Location
from raygraph.store.manifest import MANIFEST, Format

_SCRATCH_PREFIX = ".raygraph-partial-"


class NotWritableError(RaygraphError):
    pass


def check_destination(folder: Location, kind: Format, *, overwrite: bool) -> None:
    """Passes a new or empty folder, and with `overwrite` one that holds only a `kind`."""
    if folder.is_file():
        raise RaygraphError(f"{folder} is a file. Choose a new or empty folder.")
    entries = visible_entries(folder)
    if not entries:
        return
    manifest = kind.peek(folder)
    if manifest is None:
        raise RaygraphError(
            f"{folder} holds something else ({_some(entries)}), which raygraph will not touch. "
            "Choose a new or empty folder."
        )
    if not overwrite:
        raise RaygraphError(
            f"{folder} already holds a {kind.noun}. Choose another folder, or pass --overwrite "
            "(overwrite=True in Python) to replace it."
        )
    foreign = [
        name
        for name, info in folder.listing(recursive=True).items()
        if info.is_file
        and name not in (MANIFEST, *manifest["files"])
        and name.partition("/")[0] not in kind.derived
        and not name.startswith(_SCRATCH_PREFIX)
    ]
    if foreign:
        raise RaygraphError(
            f"{folder} holds files that are not part of its {kind.noun} ({_some(foreign)}), so it "
            "was not replaced. Move them away, or choose another folder."
        )


@contextmanager
def publish_folder(folder: Location, kind: Format, *, overwrite: bool = False) -> Iterator[Path]:
    """Yields a local folder to fill. If the block succeeds, its content becomes `folder`'s."""
    check_destination(folder, kind, overwrite=overwrite)
    with _scratch(folder) as scratch:
        staged = scratch / "new"
        staged.mkdir()
        yield staged
        check_destination(folder, kind, overwrite=overwrite)
        if folder.local is None:
            _upload_folder(staged, folder)
        elif scratch.parent != folder.local:
            staged.rename(folder.local)
        else:
            # The folder itself stays: it may be a mount point or somebody's working directory.
            (scratch / "old").mkdir()
            for name in sorted(visible_entries(folder), key=lambda name: name != MANIFEST):
                (folder.local / name).rename(scratch / "old" / name)
            for path in sorted(staged.iterdir(), key=lambda path: path.name == MANIFEST):
                path.rename(folder.local / path.name)


@contextmanager
def publish_file(file: Location) -> Iterator[Path]:
    """Yields a local path to write. If the block succeeds, that file becomes `file`."""
    with _scratch(file) as scratch:
        yield scratch / "new"
        if file.local is None:
            _upload(scratch / "new", file)
        else:
            (scratch / "new").replace(file.local)


def visible_entries(folder: Location) -> list[str]:
    """The names in a folder, without what unfinished writes have left there."""
    return [name for name in folder.listing() if not name.startswith(_SCRATCH_PREFIX)]


@contextmanager
def _scratch(destination: Location) -> Iterator[Path]:
    """A hidden folder on the destination's disk, so that publishing is a rename."""
    target = destination.local
    if target is None:
        parent = Path(tempfile.gettempdir())
    else:
        parent = target if target.is_dir() else target.parent
    scratch = parent / f"{_SCRATCH_PREFIX}{uuid.uuid4().hex}"
    try:
        scratch.mkdir(parents=True)
    except OSError as error:
        raise NotWritableError(f"Cannot write to {destination}: {error.strerror}.") from error
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _upload_folder(staged: Path, folder: Location) -> None:
    if (folder / MANIFEST).is_file():
        folder.filesystem.delete_file((folder / MANIFEST).path)
        folder.filesystem.delete_dir_contents(folder.path)
    files = [path for path in staged.rglob("*") if path.is_file()]
    for path in sorted(files, key=lambda path: path == staged / MANIFEST):
        _upload(path, folder / path.relative_to(staged).as_posix())


def _upload(path: Path, file: Location) -> None:
    file.filesystem.create_dir(file.path.rpartition("/")[0])
    fs.copy_files(
        str(path),
        file.path,
        source_filesystem=fs.LocalFileSystem(),
        destination_filesystem=file.filesystem,
    )


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
