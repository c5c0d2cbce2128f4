"""Knowing a store for the import of some files, without reading those files again."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from raygraph.importing.given import Given
from raygraph.importing.readers.files import files_of
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.manifest import digest_of
from raygraph.store.publish import NotWritableError, publish_file
from raygraph.store.schema import SOURCES

Files = Sequence[Location] | None  # None where some input is not a file


def files_of_tables(tables: Iterable[Given]) -> Files:
    files: list[Location] = []
    for table in tables:
        if table.source is not None:
            if not isinstance(table.source, str | os.PathLike):
                return None
            files += files_of(table.source)
        files += [Location.of(n) for n in table.options.features or () if n.endswith(".npy")]
    return files


def files_under(folder: Location) -> list[Location]:
    return [folder / name for name, info in folder.listing(recursive=True).items() if info.is_file]


def stamp_of(files: Files, options: Mapping[str, Any]) -> str | None:
    """Changes with the options, and whenever a file may have."""
    if files is None:
        return None
    return digest_of([[*map(_state_of, files)], json.dumps(options, sort_keys=True, default=str)])


def _state_of(file: Location) -> list[Any]:
    """Tools such as tar and `cp -p` set a local file's mtime, but none can set its ctime."""
    info = file.info()
    state = [file.address, info.size, info.mtime_ns]
    if file.local is not None and info.is_file:
        status = file.local.stat()
        state += [status.st_ino, status.st_ctime_ns]
    return state


def has_stamp(store: GraphStore, stamp: str | None) -> bool:
    try:
        with (store.location / SOURCES).open() as file:
            return stamp is not None and json.loads(file.read()) == _record(store, stamp)
    except (OSError, ValueError):
        return False


def write_stamp(store: GraphStore, stamp: str | None) -> None:
    """A store that cannot be written to is only compared again the next time."""
    with suppress(NotWritableError), publish_file(store.location / SOURCES) as path:
        path.write_text(json.dumps(_record(store, stamp)) + "\n")


def _record(store: GraphStore, stamp: str | None) -> dict[str, str | None]:
    return {"fingerprint": store.fingerprint, "stamp": stamp}
