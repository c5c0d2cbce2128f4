"""Arrow IPC files of one column in one uncompressed record batch, which map without a copy."""

import hashlib
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from raygraph.errors import RaygraphError
from raygraph.store import node_cache
from raygraph.store.location import Location

Content = TypeVar("Content")

_OPTIONS = pa.ipc.IpcWriteOptions(allow_64bit=True)
_ROWS_PER_DIGEST_UPDATE = 1 << 16


def flat_arrow(array: np.ndarray) -> pa.Array:
    """All values in one dimension. Booleans become bytes, since numpy cannot view Arrow's bits."""
    flat = np.ascontiguousarray(array).reshape(-1)
    return pa.array(flat.view(np.uint8) if flat.dtype == bool else flat)


def array_digest(array: np.ndarray) -> str:
    digest = hashlib.sha256(f"{array.dtype.name}{list(array.shape)}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def write_array(path: Path, array: np.ndarray) -> str:
    """Writes a numeric array of any shape, and returns its digest."""
    column, width = flat_arrow(array), math.prod(array.shape[1:])
    if array.ndim > 1:
        column = pa.FixedSizeListArray.from_arrays(column, width)
    metadata = {"dtype": array.dtype.name, "shape": json.dumps(array.shape)}
    return _write(path, column, array_digest(array), metadata)


def read_array(file: Location, digest: str) -> np.ndarray:
    """A read-only view of the file."""
    return _read(file, digest, _as_array, array_digest)


def write_values(path: Path, values: pa.Array) -> str:
    """Writes a user's own values, such as ids or class names, and returns their digest."""
    return _write(path, values, _values_digest(values), {})


def read_values(file: Location, digest: str) -> pa.Array:
    return _read(file, digest, lambda batch: batch.column(0), _values_digest)


def _as_array(batch: pa.RecordBatch) -> np.ndarray:
    column, metadata = batch.column(0), batch.schema.metadata
    shape = json.loads(metadata[b"shape"])
    flat = column.values if len(shape) > 1 else column
    # `to_numpy` would load pandas, which takes most of an actor's start.
    values = np.frombuffer(flat.buffers()[1] or b"", metadata[b"dtype"].decode(), len(flat))
    values.flags.writeable = False
    return values.reshape(shape)


def _values_digest(values: pa.Array) -> str:
    values.validate(full=True)
    digest = hashlib.sha256(str(values.type).encode())
    # Arrow's buffers hold padding and offsets, so equal values need not have equal bytes.
    for start in range(0, len(values), _ROWS_PER_DIGEST_UPDATE):
        piece = values.slice(start, _ROWS_PER_DIGEST_UPDATE)
        digest.update(json.dumps(piece.to_pylist(), default=str).encode())
    return digest.hexdigest()


def _write(path: Path, column: pa.Array, digest: str, metadata: dict[str, str]) -> str:
    batch = pa.record_batch({"values": column}, metadata={**metadata, "digest": digest})
    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.ipc.new_file(str(path), batch.schema, options=_OPTIONS) as writer:
        writer.write_batch(batch)
    return digest


def _read(
    file: Location,
    digest: str,
    convert: Callable[[pa.RecordBatch], Content],
    digest_of: Callable[[Content], str],
) -> Content:
    try:
        with file.on_disk(digest) as path, pa.memory_map(str(path)) as source:
            batch = pa.ipc.open_file(source).get_batch(0)
            batch.validate()
            content = convert(batch)
            if node_cache.check_once(path, digest, lambda: digest_of(content) == digest):
                return content
            node_cache.forget(path)
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise RaygraphError(
            f"Cannot read {file}: {error}. Restore it, or import the graph again."
        ) from error
    raise RaygraphError(
        f"{file} is not the file that its store's manifest lists: it was replaced or altered. Open "
        "the store again if it was replaced; else restore it, or import the graph again."
    )
