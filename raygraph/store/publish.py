"""Writing outputs so that they appear whole or not at all, and never over a user's files."""

import errno
import json
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pyarrow import fs

from raygraph.errors import RaygraphError
from raygraph.store.location import Location
from raygraph.store.manifest import MANIFEST, Format

SCRATCH_PREFIX = ".raygraph-partial-"
# Lists the files of an upload that is under way, so that what it leaves is known to be ours.
_UPLOADING = f"{SCRATCH_PREFIX}upload.json"
_LARGEST_MOVE = 5 * 10**9  # of S3


class NotWritableError(RaygraphError):
    pass


def check_destination(folder: Location, kind: Format, *, overwrite: bool) -> None:
    """Passes a new or empty folder, and with `overwrite` one that holds only a `kind`."""
    check_lasting(folder)
    if folder.is_file():
        raise RaygraphError(f"{folder} is a file. Choose a new or empty folder.")
    entries = [name for name in visible_entries(folder) if name != kind.unfinished]
    if not entries:
        return
    manifest = kind.peek(folder)
    if manifest is None and (folder / _UPLOADING).is_file():
        with (folder / _UPLOADING).open() as file:
            manifest, overwrite = {"files": json.loads(file.read())}, True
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
        and name.partition("/")[0] not in (*kind.derived, kind.unfinished)
        and not name.startswith(SCRATCH_PREFIX)
    ]
    if foreign:
        raise RaygraphError(
            f"{folder} holds files that are not part of its {kind.noun} ({_some(foreign)}), so it "
            "was not replaced. Move them away, or choose another folder."
        )


@contextmanager
def publish_folder(
    folder: Location, kind: Format, *, overwrite: bool = False, identical: bool = False
) -> Iterator[Path]:
    """Yields a local folder to fill. If the block succeeds, its content becomes `folder`'s.

    `identical` says that any other writer has the same content, so writers may overlap.
    """
    if not identical:
        check_destination(folder, kind, overwrite=overwrite)
    with _scratch(folder) as scratch:
        staged = scratch / "new"
        staged.mkdir()
        yield staged
        if not identical:
            check_destination(folder, kind, overwrite=overwrite)
        if folder.local is None:
            _upload_folder(staged, folder, kind, replace=not identical)
        elif identical and visible_entries(folder):
            return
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
            upload(scratch / "new", file)
        else:
            (scratch / "new").replace(file.local)


def check_writable(file: Location) -> None:
    """Before long work whose result goes there."""
    check_lasting(file)
    with _scratch(file):
        pass


def check_lasting(place: Location) -> None:
    if "/runtime_resources/working_dir_files/" in place.address:
        raise RaygraphError(
            f"{place} is in a Ray job's copy of its working directory, which is deleted with the "
            "job. Give an absolute path or a URI."
        )


def outbox_of(folder: Location, staged: Path) -> Location:
    """Where other nodes put files that are to be published with `staged`."""
    return Location(staged.as_posix()) if folder.local else folder / staged.parent.name


@contextmanager
def outbox_in(folder: Location) -> Iterator[Location]:
    """A hidden folder inside `folder` that any node can write to, and that ends with the block."""
    with _scratch(folder / "new") as scratch:
        outbox = Location(scratch.as_posix()) if folder.local else folder / scratch.name
        try:
            yield outbox
        finally:
            with suppress(OSError):
                outbox.remove()


def visible_entries(folder: Location) -> list[str]:
    """The names in a folder, without what unfinished writes have left there."""
    return [name for name in folder.listing() if not name.startswith(SCRATCH_PREFIX)]


@contextmanager
def _scratch(destination: Location) -> Iterator[Path]:
    """A hidden folder on the destination's disk, so that publishing is a rename."""
    target = destination.local
    if target is None:
        parent = Path(tempfile.gettempdir())
    else:
        parent = target if target.is_dir() else target.parent
    scratch = parent / f"{SCRATCH_PREFIX}{uuid.uuid4().hex}"
    try:
        scratch.mkdir(parents=True)
    except OSError as error:
        raise NotWritableError(f"Cannot write to {destination}: {error.strerror}.") from error
    try:
        yield scratch
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise RaygraphError(
                f"The disk of {parent} is full, so {destination} was not written. Free some "
                f"space, or {'choose another place' if target else 'set TMPDIR'}."
            ) from error
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if target is None:
            with suppress(OSError):
                (destination / scratch.name).remove()


def _upload_folder(staged: Path, folder: Location, kind: Format, *, replace: bool) -> None:
    files = {
        path.relative_to(staged).as_posix(): path for path in staged.rglob("*") if path.is_file()
    }
    outbox = outbox_of(folder, staged)
    moved = [name for name, info in outbox.listing(recursive=True).items() if info.is_file]
    if replace:
        old = [name for name, info in folder.listing(recursive=True).items() if info.is_file]
        (staged.parent / _UPLOADING).write_text(json.dumps([*old, *files, *moved]))
        upload(staged.parent / _UPLOADING, folder / _UPLOADING)
        for name in sorted(visible_entries(folder), key=lambda name: name != MANIFEST):
            if name != kind.unfinished:
                (folder / name).remove()
    for name in moved:
        folder.filesystem.create_dir((folder / name).parent.path)
        ends = (outbox / name).path, (folder / name).path
        if (outbox / name).info().size <= _LARGEST_MOVE:
            folder.filesystem.move(*ends)
        else:
            fs.copy_files(
                *ends, source_filesystem=folder.filesystem, destination_filesystem=folder.filesystem
            )
    for name in sorted(files, key=lambda name: name == MANIFEST):
        upload(files[name], folder / name)
    for name in filter(None, (kind.unfinished, _UPLOADING)):
        (folder / name).remove()


def upload(path: Path, file: Location) -> None:
    file.filesystem.create_dir(file.path.rpartition("/")[0])
    fs.copy_files(
        str(path),
        file.path,
        source_filesystem=fs.LocalFileSystem(),
        destination_filesystem=file.filesystem,
    )


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
