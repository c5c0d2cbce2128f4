"""From an edge list to stored edges: repeats merged, reverses added, sorted by destination.

An edge's tag is four times its input row, plus `REVERSED` if it is that row's reverse, plus
`MUTUAL` if the input has it both ways. Its attributes travel as one payload of bytes. Comparing
those lets NaN agree with NaN, and works for any mix of types.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from raygraph.importing.sorting import Emit, SortedEdges, sort_edges
from raygraph.kernels.csr import index_dtype
from raygraph.store.columns import Column, aligned, row_numbers
from raygraph.store.graph_writer import Edges
from raygraph.store.workspace import Workspace

# One task's rows. It passes their `src`, `dst`, row numbers and any payload to its argument.
Rows = Callable[[Emit], Any]

REVERSED, MUTUAL = 1, 2

_ALL = "FROM edges ORDER BY dst, src, tag"
_TAG = "min(tag) + 2 * (bit_or(tag) & ~bit_and(tag) & 1) AS tag"
_MERGED = f"SELECT src, dst, {_TAG} FROM edges GROUP BY ALL ORDER BY dst, src"
_MERGED_IF_ALIKE = f"""
    FROM (SELECT src, dst, {_TAG}, payload FROM edges GROUP BY ALL)
    ORDER BY dst, src, tag & 1, tag
"""


@dataclass(frozen=True, kw_only=True)
class EdgeInput:
    key: tuple[str, str, str]
    edges: SortedEdges
    num_rows: int  # of the input
    attributes: Sequence[Column] = ()  # in the input's order
    reverse_of: str | None = None
    has_reverses: bool = False  # whether each edge is known to have one, in any type
    is_partly_mutual: bool = False  # whether the input has some edges both ways, and others not
    table: Mapping[str, Any] = field(default_factory=dict)  # how it was read, if from a table

    def flipped(self, workspace: Workspace) -> "EdgeInput":
        """The reverses of edges between two types of nodes, as a type of their own."""
        edges, (src, name, dst) = self.edges, self.key

        def flip(span: tuple[int, int], emit: Emit) -> None:
            for sources, destinations, tags, *payload in edges.arrays(edges.table.columns, *span):
                emit(destinations, sources, tags | REVERSED, *payload)

        turned = sort_edges(
            workspace,
            [partial(flip, span) for span in edges.table.spans(edges.table.columns)],
            size=(edges.size[1], edges.size[0]),
            count=self.num_rows,
            query=_ALL,
            payload_bytes=edges.payload_bytes,
        )
        return replace(self, key=(dst, f"rev_{name}", src), edges=turned, reverse_of=name, table={})

    def stored(self) -> Edges:
        tags, payloads = self.edges.reader("tag"), self.edges.reader("payload")

        def origin(start: int, stop: int) -> Iterator[np.ndarray]:
            return (chunk >> 2 for chunk in tags(start, stop))

        def mutual(start: int, stop: int) -> Iterator[np.ndarray]:
            return (chunk & MUTUAL > 0 for chunk in tags(start, stop))

        def unpack(column: Column, offset: int, start: int, stop: int) -> Iterator[np.ndarray]:
            attribute = column.attribute
            for payload in payloads(start, stop):
                own = np.ascontiguousarray(payload[:, offset : offset + attribute.row_bytes])
                yield own.view(attribute.storage).reshape(-1, *attribute.shape)

        offsets = np.cumsum([0, *(column.attribute.row_bytes for column in self.attributes)])
        return Edges(
            key=self.key,
            reverse_of=self.reverse_of,
            incoming=self.edges.adjacency,
            origin=Column.of("origin", "", origin, index_dtype(self.num_rows)),
            reversed=lambda start, stop: (chunk & REVERSED for chunk in tags(start, stop)),
            mutual=mutual if self.is_partly_mutual else None,
            columns=[
                replace(column, read=partial(unpack, column, offset))
                for column, offset in zip(self.attributes, offsets.tolist(), strict=False)
            ],
            table=self.table,
        )


def payload_bytes(attributes: Sequence[Column]) -> int:
    return sum(column.attribute.row_bytes for column in attributes)


def payloads(attributes: Sequence[Column], start: int, stop: int) -> list[Iterator[np.ndarray]]:
    """The chunks of those rows' payload in a list, or an empty list if there is none."""

    def pack(chunks: list[np.ndarray]) -> np.ndarray:
        typed = (
            np.ascontiguousarray(chunk, column.attribute.storage)
            for chunk, column in zip(chunks, attributes, strict=True)
        )
        return np.hstack([chunk.reshape(len(chunk), -1).view(np.uint8) for chunk in typed])

    chunks = [column.read(start, stop) for column in attributes]
    return [map(pack, aligned(*chunks))] if attributes else []


def merged_edges(
    workspace: Workspace,
    tasks: Sequence[Rows],
    *,
    size: tuple[int, int],
    num_rows: int,
    attributes: Sequence[Column],
    add_reverses: bool,
    check: Callable[[list[Any]], None],
) -> SortedEdges:
    """Of the rows that agree in their ends and attributes, the first. A loop is its own reverse."""

    def tagged(rows: Rows, emit: Emit) -> Any:
        def take(src: np.ndarray, dst: np.ndarray, row: np.ndarray, *payload: np.ndarray) -> None:
            tag = 4 * row.astype(np.int64)
            emit(src, dst, tag, *payload)
            if add_reverses:
                other = src != dst
                emit(*(column[other] for column in (dst, src, tag | REVERSED, *payload)))

        return rows(take)

    return sort_edges(
        workspace,
        [partial(tagged, rows) for rows in tasks],
        size=size,
        count=num_rows * (1 + add_reverses),
        query=_MERGED_IF_ALIKE if attributes else _MERGED,
        payload_bytes=payload_bytes(attributes),
        check=check,
    )


def edges_as_given(
    workspace: Workspace,
    key: tuple[str, str, str],
    pairs: np.ndarray,
    size: tuple[int, int],
    attributes: Sequence[Column] = (),
) -> EdgeInput:
    """For `[2, edges]` node numbers in memory. Nothing is added or merged."""
    count = pairs.shape[1]

    def source(emit: Emit) -> None:
        for rows, *payload in aligned(row_numbers(0, count), *payloads(attributes, 0, count)):
            emit(pairs[0, rows], pairs[1, rows], 4 * rows, *payload)

    edges = sort_edges(
        workspace,
        [source],
        size=size,
        count=count,
        query=_ALL,
        payload_bytes=payload_bytes(attributes),
    )
    return EdgeInput(key=key, edges=edges, num_rows=count, attributes=attributes)
