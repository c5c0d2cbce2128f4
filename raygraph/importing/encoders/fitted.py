"""A fitted encoder, and its stored form: one row of an Arrow table. See docs/formats.md."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph.errors import RaygraphError

_SCHEMA = pa.schema(
    {
        "column": pa.string(),
        "kind": pa.string(),
        "width": pa.int64(),
        "settings": pa.string(),
        "terms": pa.large_list(pa.int64()),
        "vectors": pa.large_list(pa.float16()),
    }
)


@dataclass(frozen=True, eq=False)
class Encoder:
    """`terms` are hashes, ascending, and `vectors` has a row for each."""

    column: str
    kind: str
    width: int
    settings: dict[str, Any] = field(default_factory=dict)
    terms: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    vectors: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float16))


def to_bytes(encoders: Sequence[Encoder]) -> bytes:
    rows = [
        vars(each) | {"settings": json.dumps(each.settings), "vectors": each.vectors.ravel()}
        for each in encoders
    ]
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, _SCHEMA) as writer:
        writer.write_table(pa.Table.from_pylist(rows, _SCHEMA))
    return sink.getvalue().to_pybytes()


def from_bytes(content: bytes) -> list[Encoder]:
    try:
        table = pa.ipc.open_file(content).read_all()
        table.validate(full=True)
        return [_encoder(table, row) for row in range(len(table))]
    except (pa.ArrowException, KeyError, ValueError) as error:
        raise RaygraphError(f"Cannot read the stored encoders: {error}. Restore them.") from error


def _encoder(table: pa.Table, row: int) -> Encoder:
    column, kind, width, settings = (table[name][row].as_py() for name in _SCHEMA.names[:4])
    terms, vectors = (table[name][row].values.to_numpy() for name in ("terms", "vectors"))
    return Encoder(
        column, kind, width, json.loads(settings), terms, vectors.reshape(len(terms), width)
    )
