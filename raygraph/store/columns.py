"""Values on their way into a graph store. They come in chunks, and any process can read them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph.store.schema import Attribute

# From a first and an end row to those rows, in consecutive chunks.
Reader = Callable[[int, int], Iterable[np.ndarray]]

ROWS_PER_CHUNK = 1 << 19


@dataclass(frozen=True, kw_only=True)
class Values:
    """A user's own values, such as ids or class names. None of them is null."""

    count: int
    type: pa.DataType
    chunks: Callable[[], Iterable[pa.Array]]

    def whole(self) -> pa.Array:
        return pa.chunked_array(list(self.chunks()), self.type).combine_chunks()

    @staticmethod
    def of(values: pa.Array) -> "Values":
        return Values(count=len(values), type=values.type, chunks=lambda: [values])


@dataclass(frozen=True)
class Column:
    attribute: Attribute
    read: Reader
    categories: Values | None = None

    @staticmethod
    def of(
        name: str,
        source: str,
        read: Reader,
        dtype: Any,
        shape: Sequence[int] = (),
        categories: Values | None = None,
    ) -> "Column":
        attribute = Attribute(
            name=name,
            dtype=np.dtype(dtype).name,
            shape=list(shape),
            columns=[source],
            categorical=categories is not None,
        )
        return Column(attribute, read, categories)

    @staticmethod
    def whole(
        name: str, values: np.ndarray, source: str, categories: Values | None = None
    ) -> "Column":
        def read(start: int, stop: int) -> Iterator[np.ndarray]:
            return (values[low:high] for low, high in ranges(start, stop))

        return Column.of(name, source, read, values.dtype, values.shape[1:], categories)

    def values(self, count: int) -> np.ndarray:
        nothing = np.empty((0, *self.attribute.shape), self.attribute.storage)
        return np.concatenate([nothing, *self.read(0, count)])


def ranges(start: int, stop: int, size: int = ROWS_PER_CHUNK) -> list[tuple[int, int]]:
    """`ranges(0, 5, 2)` is `[(0, 2), (2, 4), (4, 5)]`."""
    return [(low, min(low + size, stop)) for low in range(start, stop, size)]


def row_numbers(start: int, stop: int) -> Iterator[np.ndarray]:
    return (np.arange(low, high) for low, high in ranges(start, stop))


def aligned(*sources: Iterable[Any]) -> Iterator[list[Any]]:
    """Like `zip`, for chunks of the same rows that are cut at different places."""
    streams = [(chunk for chunk in source if len(chunk)) for source in sources]
    ready: list[Any] = [next(stream, None) for stream in streams]
    while ready[0] is not None:
        count = min(map(len, ready))
        yield [chunk[:count] for chunk in ready]
        ready = [
            chunk[count:] if len(chunk) > count else next(stream, None)
            for chunk, stream in zip(ready, streams, strict=True)
        ]
