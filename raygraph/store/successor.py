"""Replacing a folder of several parts, which stay until all of the new ones are there."""

import json
from dataclasses import dataclass

from raygraph.store.location import Location
from raygraph.store.manifest import MANIFEST
from raygraph.store.publish import SCRATCH_PREFIX, copy_file, publish_json, visible_entries

_WHOLE = f"{SCRATCH_PREFIX}whole.json"  # Once this is there, the new parts are the ones.


@dataclass(frozen=True)
class Successor:
    """A hidden folder inside `of`, in which the new parts are made."""

    of: Location

    @property
    def folder(self) -> Location:
        return self.of / f"{SCRATCH_PREFIX}next"

    @property
    def is_whole(self) -> bool:
        return (self.folder / _WHOLE).is_file()

    def take_over(self, outdated: list[str]) -> None:
        """Each part replaces that of its name, and the `outdated` ones go too."""
        publish_json(self.folder / _WHOLE, outdated)
        self.finish()

    def finish(self) -> None:
        """Moves the parts of a whole successor into place. After a kill, the next call goes on."""
        if not self.is_whole:
            return
        with (self.folder / _WHOLE).open() as file:
            outdated = json.loads(file.read())
        for name in visible_entries(self.of):
            if name in outdated:
                (self.of / name).remove()
        for name in visible_entries(self.folder):
            _move(self.folder / name, self.of / name)
        (self.folder / _WHOLE).remove()
        self.folder.remove()


def _move(source: Location, target: Location) -> None:
    if source.local is not None and target.local is not None:
        if target.local.is_dir():
            target.local.rename(source.local.with_name(f"{SCRATCH_PREFIX}{source.name}"))
        source.local.replace(target.local)
    elif source.is_file():
        copy_file(source, target)
    else:  # Object storage has no rename.
        names, earlier = _files_in(source), _files_in(target)
        for name in sorted(names, key=lambda name: name.endswith(MANIFEST)):
            copy_file(source / name, target / name)
        for name in earlier - names:
            (target / name).remove()


def _files_in(folder: Location) -> set[str]:
    return {name for name, info in folder.listing(recursive=True).items() if info.is_file}
