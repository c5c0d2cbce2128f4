"""Writing outputs so that they appear whole or not at all, and never over a user's files."""

import errno
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pyarrow import fs

from raygraph.errors import RaygraphError
from raygraph.store.location import Location
from raygraph.store.manifest import MANIFEST, UPLOAD, Format
from raygraph.store.scratch import ScratchFolder, remove_abandoned, renamed_when_whole

SCRATCH_PREFIX = ".raygraph-partial-"
# Lists the files that an upload replaces, so that any which it leaves are known to be ours.
_REPLACED = f"{SCRATCH_PREFIX}upload.json"


class NotWritableError(RaygraphError):
    pass


def check_destination(folder: Location, kind: Format, *, overwrite: bool) -> None:
    """Passes a new or empty folder, and with `overwrite` one that holds only a `kind`."""
    check_lasting(folder)
    if folder.is_file():
        raise RaygraphError(f"{folder} is a file. Choose a new or empty folder.")
    entries = [name for name in visible_entries(folder) if not _is_unfinished(name, kind)]
    if not entries:
        return
    manifest, replaced = kind.peek(folder), []
    if (folder / _REPLACED).is_file():
        with (folder / _REPLACED).open() as file:
            replaced = json.loads(file.read())
        if manifest is None:  # as the first release left an upload that was cut short
            manifest, overwrite = {"files": []}, True
    if manifest is None:
        raise RaygraphError(
            f"{folder} holds something else ({_some(entries)}), which raygraph will not touch. "
            "Choose a new or empty folder."
        )
    if not overwrite:
        raise RaygraphError(
            f"{folder} already holds a {kind.noun}. Choose another folder, or pass --overwrite "
            "to replace it."
        )
    own = {MANIFEST, *manifest["files"], *replaced}
    foreign = [
        name
        for name, info in folder.listing(recursive=True).items()
        if info.is_file
        and name not in own
        and not re.fullmatch(kind.derived, name)
        and not (_is_unfinished(name.partition("/")[0], kind) or SCRATCH_PREFIX in name)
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
        if folder.local is None:
            check_writable(folder / MANIFEST)
    with _scratch(folder) as scratch:
        staged = scratch / "new"
        staged.mkdir()
        try:
            yield staged
            if not identical:
                check_destination(folder, kind, overwrite=overwrite)
            if folder.local is None and identical:
                _upload_all(staged, folder)
            elif folder.local is None:
                _replace_remote(staged, folder, kind)
            elif identical and visible_entries(folder):
                return
            elif scratch.parent != folder.local:
                staged.rename(folder.local)
            else:
                _replace_content(staged, folder.local, visible_entries(folder))
        except BaseException:
            with suppress(OSError):
                outbox = outbox_of(folder, staged)
                if not folder.local and (kind.peek(folder) or {}).get("under") != outbox.name:
                    outbox.remove()
            raise


@contextmanager
def publish_file(file: Location) -> Iterator[Path]:
    """Yields a local path to write. If the block succeeds, that file becomes `file`."""
    with _scratch(file) as scratch:
        if file.local is None:
            yield scratch / "new"
            upload(scratch / "new", file)
        else:
            with renamed_when_whole(scratch / "new", file.local) as path:
                yield path


def publish_json(file: Location, content: object) -> None:
    with publish_file(file) as path:
        path.write_text(json.dumps(content, indent=1, default=str) + "\n")


def check_writable(file: Location) -> None:
    """Writes and removes a file beside it. For use before long work whose result goes there."""
    check_lasting(file)
    with _scratch(file) as scratch:
        if file.local is None:
            try:
                (probe := file.parent / scratch.name).touch()
                probe.remove()
            except OSError as error:
                raise NotWritableError(f"Cannot write to {file.parent}: {error}.") from error


def check_lasting(place: Location) -> None:
    if "/runtime_resources/working_dir_files/" in place.address:
        raise RaygraphError(
            f"{place} is in a Ray job's copy of its working directory, which is deleted with the "
            "job. Give an absolute path or a URI."
        )


def outbox_of(folder: Location, staged: Path) -> Location:
    """Where other machines put files that are to be published with `staged`."""
    return (
        Location(staged.as_posix())
        if folder.local
        else folder / f"files-{staged.parent.name.removeprefix(SCRATCH_PREFIX)}"
    )


def visible_entries(folder: Location) -> list[str]:
    """The names in a folder, without what unfinished writes have left there."""
    return [name for name in folder.listing() if not name.startswith(SCRATCH_PREFIX)]


def hidden_folder(parent: Path) -> ScratchFolder:
    """For a write in progress. A killed write to `parent` may have left one beside it, too."""
    remove_abandoned(parent.parent, SCRATCH_PREFIX)
    return ScratchFolder(parent, SCRATCH_PREFIX, 0o777)


@contextmanager
def _scratch(destination: Location) -> Iterator[Path]:
    """A hidden folder on the destination's disk, so that publishing is a rename."""
    target = destination.local
    if target is None:
        parent = Path(tempfile.gettempdir())
    else:
        parent = target if target.is_dir() else target.parent
    try:
        scratch = hidden_folder(parent)
    except OSError as error:
        raise NotWritableError(f"Cannot write to {destination}: {error.strerror}.") from error
    try:
        yield scratch.path
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise RaygraphError(
                f"The disk of {parent} is full, so {destination} was not written. Free some "
                f"space, or {'choose another place' if target else 'set TMPDIR'}."
            ) from error
        raise
    finally:
        scratch.close()


def _is_unfinished(name: str, kind: Format) -> bool:
    return name == kind.unfinished or UPLOAD.fullmatch(name) is not None


def _replace_content(staged: Path, folder: Path, old: list[str]) -> None:
    """The folder itself stays: it may be a mount point or somebody's working directory."""
    (aside := staged.with_name("old")).mkdir()
    moves = [(folder / name, aside / name) for name in sorted(old, key=lambda n: n != MANIFEST)]
    new = sorted(staged.iterdir(), key=lambda path: path.name == MANIFEST)
    moves += [(path, folder / path.name) for path in new]
    try:
        for source, target in moves:
            source.rename(target)
    except BaseException:
        for source, target in reversed(moves):
            if target.exists() and not source.exists():
                target.rename(source)
        raise


def _replace_remote(staged: Path, folder: Location, kind: Format) -> None:
    """The new files go beside the old. Writing the manifest is the one step from those to these."""
    outbox, manifest = outbox_of(folder, staged), json.loads((staged / MANIFEST).read_text())
    for name in _files_in(staged):
        if name != MANIFEST:
            upload(staged / name, outbox / name)
    if manifest["files"].keys() - outbox.listing(recursive=True).keys():
        raise RaygraphError(
            f"Another process has written to {folder}. Try again when it has ended."
        )
    old = [name for name in visible_entries(folder) if name not in (MANIFEST, outbox.name)]
    listed = [name for name, info in folder.listing(recursive=True).items() if info.is_file]
    for name, content in {_REPLACED: listed, MANIFEST: manifest | {"under": outbox.name}}.items():
        (path := staged.with_name(name)).write_text(json.dumps(content, indent=1) + "\n")
        upload(path, folder / name)
    for name in old:
        (folder / name).remove()
    if kind.is_browsed:  # From one whole copy to another.
        _upload_all(staged, folder)
        outbox.remove()
    (folder / _REPLACED).remove()


def _upload_all(staged: Path, folder: Location) -> None:
    for name in sorted(_files_in(staged), key=lambda name: name == MANIFEST):
        upload(staged / name, folder / name)


def _files_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def upload(path: Path, file: Location) -> None:
    copy_file(Location(path.as_posix()), file)


def copy_file(source: Location, target: Location) -> None:
    target.make_parent()
    systems = {"source_filesystem": source.filesystem, "destination_filesystem": target.filesystem}
    fs.copy_files(source.path, target.path, **systems)


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
