"""Where the link task's training period will end, so that no later row shapes an encoder."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from raygraph.batching.held_out import named_levels
from raygraph.batching.periods import first_times, link_shares, link_starts
from raygraph.importing.edges import EdgeInput
from raygraph.importing.meaning.times import possible_times
from raygraph.importing.options import is_split


def last_training_time(
    edge_types: Sequence[EdgeInput],
    of_nodes: Mapping[str, np.ndarray],
    shares: tuple[float, float] | None,
) -> Any:
    """The earliest over all that could be predicted, or None. It holds their edges in memory."""
    ends = (end for edges in edge_types for end in _ends_of(edges, of_nodes, shares))
    return min(ends, default=None)


def _ends_of(
    edges: EdgeInput, of_nodes: Mapping[str, np.ndarray], shares: tuple[float, float] | None
) -> Iterator[Any]:
    """One for each column that could be the time."""
    if edges.reverse_of is not None or not (count := edges.edges.count):
        return
    src, dst = (np.concatenate([*edges.edges.reader(end)(0, count)]) for end in ("src", "dst"))
    sides = zip(edges.key[::2], (src, dst), strict=True)
    of_ends = [of_nodes[kind][nodes] for kind, nodes in sides if kind in of_nodes]
    if edges.key[0] == edges.key[2]:
        src, dst = np.minimum(src, dst), np.maximum(src, dst)
    pairs, pair_of = np.unique(
        src.astype(np.int64) * edges.edges.size[1] + dst, return_inverse=True
    )
    columns, given, has_column = edges.stored().columns, np.zeros(len(pairs), np.int8), False
    for column in columns:
        if is_split(column.attribute.name) and column.categories is not None:
            levels = named_levels(column.categories.whole(), column.attribute.name)
            np.maximum.at(given, pair_of, levels[column.values(count)])
            has_column = True
    possible = possible_times(
        [column.attribute for column in columns], edges.table.get("times", {})
    )
    own = [[column.values(count)] for column in columns if column.attribute.name in possible]
    own = [each for each in own if not np.isnan(each[0]).any()]
    for times in filter(None, [each + of_ends for each in own or [[]]]):
        first = first_times(pair_of, reduce(np.maximum, times), len(pairs))
        for start in link_starts(first, given, *link_shares(given, shares, has_column=has_column)):
            yield np.nextafter(start, -np.inf) if first.dtype.kind == "f" else start - 1
