"""A local path or a URI, behind one interface."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from raygraph.errors import InputError, RaygraphError
from raygraph.store import node_cache

PathLike = str | os.PathLike[str]

_LOCAL = fs.LocalFileSystem()
_TRIES_OF_A_REQUEST = 11  # The pauses between them double, and add up to about 50 seconds.
_WITHOUT_FOLDERS = ("s3", "gcs", "abfs")


@dataclass(frozen=True)
class Location:
    """`address` is a URI or an absolute path with slashes, and the same in every process.

    In a URI, options follow a "?", and "%3F" is that character in a name. All others are text.
    """

    address: str

    @staticmethod
    def of(given: PathLike) -> "Location":
        text = os.fspath(given)
        if not text:
            raise InputError("A path is empty.")
        if text.startswith("file://"):
            return Location.of(_resolve(text)[1])
        if "://" in text:
            return Location(text)
        path = Path(text).expanduser().absolute()
        # A link keeps its own name, whose ending may tell the file's format.
        keep_name = path.is_symlink() and path.is_file()
        path = path.parent.resolve() / path.name if keep_name else path.resolve()
        return Location(path.as_posix())

    def __str__(self) -> str:
        return self.address

    def __truediv__(self, name: str) -> "Location":
        if self.local:
            return Location(f"{self.address.rstrip('/')}/{name}")
        base, mark, options = self.address.partition("?")
        name = name.replace("%", "%25").replace("?", "%3F")
        return Location(f"{base.rstrip('/')}/{name}{mark}{options}")

    @property
    def parent(self) -> "Location":
        base, mark, options = (self.address, "", "") if self.local else self.address.partition("?")
        return Location(f"{base.rstrip('/').rpartition('/')[0] or '/'}{mark}{options}")

    @property
    def local(self) -> Path | None:
        return None if "://" in self.address else Path(self.address)

    @property
    def filesystem(self) -> fs.FileSystem:
        return _resolve(self.address)[0]

    @property
    def path(self) -> str:
        """The path within `filesystem`."""
        return _resolve(self.address)[1]

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def is_file(self) -> bool:
        return self.info().type == fs.FileType.File

    def is_folder(self) -> bool:
        return self.info().type == fs.FileType.Directory

    def listing(self, *, recursive: bool = False) -> dict[str, fs.FileInfo]:
        """What the folder holds, by relative path. Empty where there is no folder."""
        if not self.is_folder():
            return {}
        root = self.path.strip("/")
        infos = self.filesystem.get_file_info(fs.FileSelector(self.path, recursive=recursive))
        return dict(sorted((info.path.strip("/")[len(root) :].lstrip("/"), info) for info in infos))

    def remove(self) -> None:
        """A file, or a folder with all that it holds. What is not there is no error."""
        with suppress(FileNotFoundError):
            if self.is_file():
                self.filesystem.delete_file(self.path)
            elif self.is_folder():
                self.filesystem.delete_dir(self.path)

    def make_parent(self) -> None:
        """Object storage needs no folder, and making one there takes rights on the whole bucket."""
        if self.filesystem.type_name not in _WITHOUT_FOLDERS:
            self.filesystem.create_dir(self.parent.path)

    def touch(self) -> None:
        """Writes an empty file."""
        self.make_parent()
        self.filesystem.open_output_stream(self.path, compression=None).close()

    def open(self) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path)

    @contextmanager
    def on_disk(self, version: str | None = None) -> Iterator[Path]:
        """The file itself, or this machine's copy of it. A known `version` saves asking for one."""
        if self.local is not None:
            yield self.local
            return

        def size() -> int:
            with self._fetching():
                info = self.info()
            if info.size is None:
                raise FileNotFoundError(f"{self} does not exist")
            return int(info.size)

        def download(path: Path) -> None:
            with self._fetching(), self.open() as source, path.open("r+b") as sink:
                shutil.copyfileobj(source, sink, 16 << 20)
                sink.truncate()

        version = version or "{0.size} {0.mtime_ns}".format(self.info())
        with node_cache.cached(f"{self} {version}", size, download) as path:
            yield path

    @contextmanager
    def _fetching(self) -> Iterator[None]:
        """So that no caller takes an outage for a damaged file."""
        try:
            yield
        except OSError as error:
            if error.errno is not None:  # It is about a file, and not about a request.
                raise
            raise RaygraphError(
                f"Cannot fetch {self}: {error}. Try again once the storage answers."
            ) from error


def _resolve(address: str) -> tuple[fs.FileSystem, str]:
    if "://" not in address:
        return _LOCAL, address
    base, mark, options = address.partition("?")
    scheme, _, rest = base.partition("://")
    authority, _, path = rest.partition("/")
    try:
        filesystem, probe = _connected(f"{scheme}://{authority}/_{mark}{options}")
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot use {address}: {error}") from error
    return filesystem, (probe.removesuffix("_") + unquote(path)).rstrip("/") or "/"


@lru_cache(maxsize=64)
def _connected(uri: str) -> tuple[fs.FileSystem, str]:
    """One client for a bucket. Arrow never sees an object's name as a URI, which it may not be."""
    filesystem, path = fs.FileSystem.from_uri(uri)
    if filesystem.type_name == "s3":  # A URI has no way to say these two.
        options = filesystem.__reduce__()[1][0] | {
            "retry_strategy": fs.AwsDefaultS3RetryStrategy(_TRIES_OF_A_REQUEST),
            "background_writes": False,  # Arrow would queue all of a large file's parts in memory.
        }
        filesystem = fs.S3FileSystem(**options)
    return filesystem, path
