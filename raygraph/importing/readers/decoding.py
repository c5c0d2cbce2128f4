"""From a file's bytes to its text."""

import codecs
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

import pyarrow as pa

from raygraph.errors import InputError
from raygraph.importing.readers.files import in_natural_order, is_hidden
from raygraph.store.location import Location

LONGEST_ROW = 4 << 20

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": partial(pa.CompressedInputStream, compression="gzip"),
    b"BZh": partial(pa.CompressedInputStream, compression="bz2"),
    b"\x28\xb5\x2f\xfd": partial(pa.CompressedInputStream, compression="zstd"),
    b"\xfd7zXZ": lzma.open,
}
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_UTF_8_LETTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}")


def streams_of(file: Location) -> Iterator[tuple[str, IO[bytes]]]:
    """The file's content under its name, or that of each file in a zip archive."""
    with file.open() as source:
        start = source.read(8)
        source.seek(0)
        if not start.startswith(b"PK\x03\x04"):
            opened = (
                opens(source) for sign, opens in _DECOMPRESSORS.items() if start.startswith(sign)
            )
            yield file.name, next(opened, source)
            return
        archive = zipfile.ZipFile(source)
        if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
            raise InputError(f"{file.name} is a spreadsheet. Save its sheet as CSV.")
        for name in in_natural_order(archive.namelist()):
            if not name.endswith("/") and not is_hidden(name):
                yield f"{name} in {file.name}", archive.open(name)


class Text:
    """A stream as blocks of whole lines, each of which ends with "\\n"."""

    def __init__(self, name: str, stream: IO[bytes], encoding: str | None) -> None:
        self.name, self._stream, self.encoding = name, stream, encoding
        self._is_judged = encoding is None

    def __iter__(self) -> Iterator[str]:
        rest = ""
        for number, text in enumerate(self._decoded()):
            text = rest + (text if number else text.removeprefix("\ufeff"))
            if "\0" in text and not number:
                raise self._no_text()
            end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
            block, rest = text[:end], text[end:]
            if len(rest) > LONGEST_ROW:
                raise too_long(self.name)
            if block:
                yield block.replace("\r\n", "\n").replace("\r", "\n") if "\r" in block else block
        if rest := rest.rstrip("\r\x1a"):
            yield rest + "\n"

    def _decoded(self) -> Iterator[str]:
        decoder = None
        while raw := self._stream.read(LONGEST_ROW // 4):
            if self.encoding is None and raw.isascii() and b"\0" not in raw:
                yield raw.decode()  # ASCII says nothing about the encoding.
                continue
            if decoder is None:
                raw += self._stream.read(1 << 12)
                self.encoding = self.encoding or self._encoding_of(raw)
                decoder = codecs.getincrementaldecoder(self.encoding)()
            if self._is_judged and self.encoding == "windows-1252" and _UTF_8_LETTER.search(raw):
                raise InputError(
                    f"{self.name} is only partly UTF-8. Mend it, or name its --encoding."
                )
            yield decoder.decode(raw)
        yield decoder.decode(b"", final=True) if decoder else ""

    def _encoding_of(self, raw: bytes) -> str:
        import chardet

        encoding = chardet.detect(raw, max_bytes=len(raw), include_encodings=_ENCODINGS)["encoding"]
        if encoding is None and b"\0" in raw:
            raise self._no_text()
        return (encoding or "utf-8").lower()

    def _no_text(self) -> InputError:
        return InputError(
            f"Cannot read {self.name}: it is neither Parquet nor text, as it holds NUL bytes. "
            "Export the table as Parquet, CSV or JSON lines."
        )


def too_long(name: str) -> InputError:
    return InputError(
        f"{name} has a row of more than {LONGEST_ROW >> 20} MiB, or a quote that is never closed. "
        "For so wide a table, use Parquet or .npy features."
    )
