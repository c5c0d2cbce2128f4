"""The JSON file that makes a folder a graph store, a plan or a run. It is written last."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raygraph.errors import RaygraphError
from raygraph.store.location import Location

MANIFEST = "manifest.json"
# On object storage, the folder in which one writer's files are. Its manifest names it as `under`.
UPLOAD = re.compile(r"files-[0-9a-f]{32}")
_LARGEST_MANIFEST = 64 << 20


@dataclass(frozen=True)
class Format:
    """A kind of folder. Its manifest has `format`, `version`, and `files` with their sizes."""

    name: str
    version: int  # the one that is written. Whoever reads the manifest migrates earlier ones.
    noun: str
    remedy: str  # what to do about a damaged one
    derived: str = ""  # a pattern of the files that raygraph adds later, unlisted
    unfinished: str | None = None  # a subfolder that is there only until the folder is finished
    is_browsed: bool = False  # whether users open its files by their paths

    def write(
        self, folder: Path, content: dict[str, Any], elsewhere: Mapping[str, int] | None = None
    ) -> None:
        """`elsewhere` has the sizes of files that will join the folder when it is published."""
        paths = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): path.stat().st_size for path in paths}
        files = dict(sorted({**files, **(elsewhere or {})}.items()))
        manifest = self.manifest(content, files)
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=1, default=str) + "\n")

    def manifest(self, content: dict[str, Any], files: dict[str, int]) -> dict[str, Any]:
        return {"format": self.name, "version": self.version, **content, "files": files}

    def peek(self, folder: Location) -> dict[str, Any] | None:
        """The manifest, unchecked, if the folder has one of this format."""
        if not (folder.is_folder() and (folder / MANIFEST).is_file()):
            return None
        try:
            with (folder / MANIFEST).open() as file:
                manifest = json.loads(file.read()) if file.size() <= _LARGEST_MANIFEST else None
        except (ValueError, RecursionError):
            return None
        if not isinstance(manifest, dict) or manifest.get("format") != self.name:
            return None
        return manifest if isinstance(manifest.get("files"), dict) else None

    def read(self, folder: Location) -> dict[str, Any]:
        """The manifest, once its version is known and every file it lists is whole."""
        manifest = self.peek(folder)
        if manifest is None:
            if not folder.is_folder() and not folder.is_file():
                raise RaygraphError(f"There is no {self.noun} at {folder}: it does not exist.")
            raise RaygraphError(
                f"{folder} is not a {self.noun}, or only a half-written one: it has no valid "
                f"{MANIFEST} for one. Check the path, or {self.remedy}."
            )
        if manifest.get("version") not in range(1, self.version + 1):
            raise RaygraphError(
                f"{folder} is a {self.noun} of format version {manifest.get('version')}, and this "
                f"raygraph reads up to version {self.version}. Upgrade raygraph."
            )
        # One listing is much quicker than a request for each file.
        root = root_of(folder, manifest)
        listing = None if folder.local else root.listing(recursive=True)
        for name, size in manifest["files"].items():
            if name.startswith("/") or ".." in name.split("/"):
                raise self.damaged(folder, f"its manifest lists {name[:80]}, which is outside it")
            info = (root / name).info() if listing is None else listing.get(name)
            if (found := info and info.size) != size or found is None:
                fault = "is missing" if found is None else f"has {found:,} bytes and not {size}"
                raise self.damaged(folder, f"{name} {fault}")
        return manifest

    def damaged(self, folder: Location, fault: str) -> RaygraphError:
        return RaygraphError(
            f"The {self.noun} at {folder} is damaged: {fault}. Restore it, or {self.remedy}."
        )


def root_of(folder: Location, manifest: Mapping[str, Any]) -> Location:
    """Where the manifest's files are."""
    under = str(manifest.get("under"))
    return folder / under if UPLOAD.fullmatch(under) else folder


def digest_of(content: Any) -> str:
    """SHA-256 of JSON-like content, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
