"""Which files make a table."""

import fnmatch
import os
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from raygraph.errors import InputError
from raygraph.store.location import Location

Keys = dict[str, str | None]  # the columns that a Hive table keeps in its folders' names

# Their folders also hold the files of deleted rows and of failed writes.
_TABLE_FORMATS = {
    "Delta": ("_delta_log", "*"),
    "Hudi": (".hoodie", "*"),
    "Iceberg": ("metadata", "*.metadata.json"),
}
_HIDDEN = re.compile(r"(^|/)(\.|_(?![^/]*=[^/]*/))")


def files_of(source: Any) -> dict[Location, Keys]:
    """In natural order, without hidden files and those that writers leave beside the data."""
    text = os.fspath(source)
    if (given := Location.of(text)).is_file():
        return {given: {}}
    address, mark, query = text.partition("?") if "://" in text else (text, "", "")
    folder, pattern = given, "*"
    if not given.is_folder():
        if (wild := re.search(r"[^/]*[*?[].*", address)) is None:
            raise InputError(f"{source} does not exist.")
        folder, pattern = Location.of((address[: wild.start()] or ".") + mark + query), wild[0]
    listing = folder.listing(recursive=folder == given or "/" in pattern)
    _require_plain(folder)
    names = [
        name
        for name, info in listing.items()
        if info.is_file and fnmatch.fnmatchcase(name, pattern) and not is_hidden(name)
    ]
    if not names:
        raise InputError(f"There is no file in {source}.")
    return {folder / name: _keys(name) for name in in_natural_order(names)}


def is_hidden(name: str) -> bool:
    return _HIDDEN.search(name) is not None


def in_natural_order(names: list[str]) -> list[str]:
    return sorted(
        names, key=lambda n: [int(s) if s.isdecimal() else s for s in re.split(r"(\d+)", n)]
    )


def _require_plain(folder: Location) -> None:
    is_inside = folder.name == "data" or "=" in folder.name
    for root in (folder, folder.parent) if is_inside else (folder,):
        for name, (log, pattern) in _TABLE_FORMATS.items():
            with suppress(OSError):  # The user's rights may end at their folder.
                if fnmatch.filter((root / log).listing(), pattern):
                    raise InputError(
                        f"{root} is a table of {name}'s, whose files can hold deleted rows. Write "
                        "its current rows as plain Parquet, or in Python pass them as a Ray "
                        "Dataset."
                    )


def _keys(name: str) -> Keys:
    return {
        unquote(key): None if value in ("", "__HIVE_DEFAULT_PARTITION__") else unquote(value)
        for key, value in re.findall(r"([^/=]+)=([^/]*)/", name)
    }
