"""Where the link task's training period will end, so that no later row shapes an encoder."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from raygraph.batching.held_out import named_levels
from raygraph.batching.periods import LinkPeriods, first_times
from raygraph.importing.edges import EdgeInput
from raygraph.importing.meaning.times import possible_times
from raygraph.importing.options import is_split
from raygraph.importing.sorting import Emit, SortedEdges, sort_edges
from raygraph.kernels.edges import starts_of_runs
from raygraph.store.columns import Column, aligned

Span = tuple[int, int]


def last_training_time(
    edge_types: Sequence[EdgeInput],
    of_nodes: Mapping[str, np.ndarray],
    shares: tuple[float, float] | None,
) -> Any:
    """The earliest over all that could be predicted, or None."""
    ends = (end for edges in edge_types for end in _ends_of(edges, of_nodes, shares))
    return min(ends, default=None)


def _ends_of(
    edges: EdgeInput, of_nodes: Mapping[str, np.ndarray], shares: tuple[float, float] | None
) -> Iterator[Any]:
    """For each column that could be the time."""
    if edges.reverse_of is not None or not edges.edges.count:
        return
    columns, workspace = edges.stored().columns, edges.edges.table.workspace
    splits = [c for c in columns if is_split(c.attribute.name) and c.categories is not None]
    possible = possible_times([c.attribute for c in columns], edges.table.get("times", {}))
    own = [
        [column]
        for column in columns
        if column.attribute.name in possible
        and not workspace.run("Checking the times", partial(_has_gaps, column, edges.edges.count))
    ]
    of_ends = {at: of_nodes[kind] for at, kind in enumerate(edges.key[::2]) if kind in of_nodes}
    for timed in own or [[]] * bool(of_ends):
        dtype = np.result_type(*(c.attribute.storage for c in timed), *of_ends.values())
        pairs = _by_pair(edges, splits, timed, of_ends, dtype)
        periods = LinkPeriods.of(partial(_over, pairs, dtype), shares, has_column=bool(splits))
        for start in periods.starts:
            yield np.nextafter(start, -np.inf) if dtype.kind == "f" else start - 1


def _has_gaps(column: Column, count: int) -> bool:
    return any(np.isnan(chunk).any() for chunk in column.read(0, count))


def _by_pair(
    edges: EdgeInput,
    splits: list[Column],
    timed: list[Column],
    of_ends: Mapping[int, np.ndarray],
    dtype: np.dtype,
) -> SortedEdges:
    """Each edge with its level by the `splits` as its tag, and its time as its payload."""
    stored = edges.edges
    levels = [named_levels(c.categories.whole(), c.attribute.name) for c in splits if c.categories]
    readers = [stored.reader("src"), stored.reader("dst"), *(c.read for c in splits + timed)]

    def source(span: Span, emit: Emit) -> None:
        for chunks in aligned(*(read(*span) for read in readers)):
            ends, codes, times = chunks[:2], chunks[2 : 2 + len(splits)], chunks[2 + len(splits) :]
            given = reduce(np.maximum, map(np.take, levels, codes), np.zeros(len(ends[0]), np.int8))
            latest = reduce(np.maximum, [*times, *(own[ends[at]] for at, own in of_ends.items())])
            src, dst = np.sort(ends, 0) if edges.key[0] == edges.key[2] else ends
            emit(src, dst, given, latest.astype(dtype)[:, None].view(np.uint8))

    return sort_edges(
        stored.table.workspace,
        [partial(source, span) for span in stored.table.spans(stored.table.columns)],
        size=stored.size,
        count=stored.count,
        query="FROM edges ORDER BY dst, src",
        payload_bytes=dtype.itemsize,
    )


def _over(pairs: SortedEdges, dtype: np.dtype, ask: Callable[[np.ndarray, Any], Any]) -> list[Any]:
    def asked(span: Span) -> Any:
        chunks = pairs.arrays(pairs.table.columns, *span)
        src, dst, levels, payload = map(np.concatenate, zip(*chunks, strict=True))
        pair_of = starts_of_runs(dst, src).cumsum() - 1
        given = np.zeros(pair_of[-1] + 1, levels.dtype)
        np.maximum.at(given, pair_of, levels)
        return ask(given, first_times(pair_of, payload.view(dtype)[:, 0], len(given)))

    # A part has all edges of its destinations, so no pair is cut.
    return pairs.table.workspace.map("Splitting links", asked, pairs.table.part_spans)
