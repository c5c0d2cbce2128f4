"""Sorting any number of edges by destination.

Tasks deal the edges into ranges of destinations. Then each range is one task for the engine.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph.importing.engine import engine
from raygraph.importing.ids import index_type
from raygraph.importing.readers.parts import Part, stage
from raygraph.importing.readers.table import Table
from raygraph.store.columns import Reader
from raygraph.store.graph_writer import Adjacency
from raygraph.store.location import Location
from raygraph.store.workspace import Workspace, deliver

# Takes some edges' `src`, `dst` and `tag`, and if they have any, their `[edges, bytes]` payload.
Emit = Callable[..., None]
Source = Callable[[Emit], Any]  # one task's edges

_BYTES_PER_RANGE = 64 << 20
_MOST_RANGES = 1 << 15


@dataclass(frozen=True)
class SortedEdges:
    """A table of `src`, `dst`, `tag` and maybe `payload`."""

    table: Table
    size: tuple[int, int]

    @property
    def count(self) -> int:
        return self.table.num_rows

    @property
    def adjacency(self) -> Adjacency:
        return Adjacency(
            count=self.count, size=self.size, src=self.reader("src"), dst=self.reader("dst")
        )

    @property
    def payload_bytes(self) -> int:
        return self.table.type("payload").byte_width if "payload" in self.table.columns else 0

    def reader(self, column: str) -> Reader:
        return lambda start, stop: (arrays[0] for arrays in self.arrays([column], start, stop))

    def arrays(self, columns: Sequence[str], start: int, stop: int) -> Iterator[list[np.ndarray]]:
        for chunk in self.table.chunks(columns, start, stop):
            yield [as_numpy(column) for column in chunk.columns]


def sort_edges(
    workspace: Workspace,
    sources: Sequence[Source],
    *,
    size: tuple[int, int],
    count: int,
    query: str,
    payload_bytes: int = 0,
    check: Callable[[list[Any]], None] = lambda results: None,
) -> SortedEdges:
    """About `count` edges between `size` sources and destinations, with tags below 4 times that.

    Args:
        query: Selects the columns from `edges`, in an order that starts with `dst`.
        check: Gets what the sources have returned, before anything is sorted.
    """
    types = {"src": index_type(size[0]), "dst": index_type(size[1]), "tag": index_type(4 * count)}
    schema = pa.schema(types | ({"payload": pa.binary(payload_bytes)} if payload_bytes else {}))
    row_bytes = sum(kind.byte_width for kind in schema.types)
    num_ranges = min(count * row_bytes // _BYTES_PER_RANGE + 1, _MOST_RANGES)
    folder = workspace.new_place()
    deal = partial(_deal, workspace, schema, -(-size[1] // num_ranges))
    tasks = [(source, folder / str(number)) for number, source in enumerate(sources)]
    dealt = workspace.map("Reading edges", deal, tasks)
    check([result for result, _ in dealt])
    files = defaultdict(list)
    for (_, place), (_, ranges) in zip(tasks, dealt, strict=True):
        for number in ranges:
            files[number].append(place / str(number))
    sort = partial(_sort, workspace, schema, query)
    parts = workspace.map("Sorting edges", sort, [files[number] for number in sorted(files)])
    folder.remove()
    return SortedEdges(Table(workspace, "the edges", parts or [Part(schema=schema)]), size)


def as_numpy(values: pa.Array) -> np.ndarray:
    """A payload becomes `[rows, bytes]`."""
    if not pa.types.is_fixed_size_binary(values.type):
        return values.to_numpy()
    width = values.type.byte_width
    flat = np.frombuffer(values.buffers()[1], np.uint8, len(values) * width, values.offset * width)
    return flat.reshape(-1, width)


def as_arrow(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    dtype = np.uint8 if pa.types.is_fixed_size_binary(kind) else kind.to_pandas_dtype()
    data = pa.py_buffer(np.ascontiguousarray(values, dtype))
    return pa.Array.from_buffers(kind, len(values), [None, data])


def _deal(
    workspace: Workspace, schema: pa.Schema, width: int, task: tuple[Source, Location]
) -> tuple[Any, list[int]]:
    """Returns the source's result, and the ranges of `width` destinations that got any edge."""
    source, place = task
    files: dict[int, Path] = {}

    def emit(*columns: np.ndarray) -> None:
        ranges = (columns[1] // width).astype(np.uint16)
        order, sizes = ranges.argsort(kind="stable"), np.bincount(ranges)
        arrays = [as_arrow(c.take(order, 0), t) for c, t in zip(columns, schema.types, strict=True)]
        edges, ends = pa.record_batch(arrays, schema), sizes.cumsum()
        for number in np.flatnonzero(sizes).tolist():
            # There may be more ranges than a process can have open files.
            with files.setdefault(number, folder / str(number)).open("ab") as file:
                if not file.tell():
                    file.write(schema.serialize())
                file.write(edges[ends[number] - sizes[number] : ends[number]].serialize())

    with workspace.scratch() as folder:
        result = source(emit)
        for number, path in files.items():
            deliver(path, place / str(number))
    return result, list(files)


def _sort(workspace: Workspace, schema: pa.Schema, query: str, files: list[Location]) -> Part:
    def chunks() -> Iterable[pa.RecordBatch]:
        for file in files:
            with file.open() as source:
                yield from pa.ipc.open_stream(source)

    with engine(workspace) as database:
        database.load("edges", schema, chunks())
        rows = database.chunks(query, row_bytes=sum(kind.byte_width for kind in schema.types))
        return stage(workspace, schema, (chunk.cast(schema) for chunk in rows))
