"""Knowing a store for the import of some files, without reading those files again."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from raygraph.importing.given import Given
from raygraph.importing.readers.files import files_of
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.manifest import digest_of
from raygraph.store.publish import NotWritableError, publish_json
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


class Stamp(NamedTuple):
    """Changes with the options, and whenever a file may have.

    Tools such as tar and `cp -p` set a local file's mtime, but none can set its inode or its ctime.
    """

    stamp: str  # of the options, and of each file's place, size and mtime
    inodes: str
    latest_ctime_ns: int


def stamp_of(files: Files, options: Mapping[str, Any]) -> Stamp | None:
    if files is None:
        return None
    infos = [(file, file.info()) for file in files]
    states = [[file.address, info.size, info.mtime_ns] for file, info in infos]
    local = [file.local.stat() for file, info in infos if file.local and info.is_file]
    return Stamp(
        digest_of([states, json.dumps(options, sort_keys=True, default=str)]),
        digest_of([[status.st_ino, status.st_ctime_ns] for status in local]),
        max((status.st_ctime_ns for status in local), default=0),
    )


def has_stamp(store: GraphStore, stamp: Stamp | None, *, of_any_version: bool) -> bool:
    """A store of version 2 has no inodes, so there no file may be newer than the stamp."""
    try:
        with (sources := store.location / SOURCES).open() as file:
            stored = dict(json.loads(file.read()))
        if stamp and of_any_version and stamp.latest_ctime_ns < sources.info().mtime_ns:
            stored.setdefault("inodes", stamp.inodes)
    except (OSError, TypeError, ValueError):
        return False
    return stamp is not None and stored == _record(store, stamp)


def write_stamp(store: GraphStore, stamp: Stamp | None) -> None:
    """A store that cannot be written to is only compared again the next time."""
    with suppress(NotWritableError):
        publish_json(store.location / SOURCES, _record(store, stamp))


def _record(store: GraphStore, stamp: Stamp | None) -> dict[str, str | None]:
    digests = {"stamp": stamp.stamp, "inodes": stamp.inodes} if stamp else {"stamp": None}
    return {"fingerprint": store.fingerprint, **digests}
