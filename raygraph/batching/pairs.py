"""The pairs of nodes that edges join, in pieces, and what the edges between them say.

Nodes are numbered over all types. A piece has the pairs of a run of nodes, so each pair comes up
once at either end. Its edges are looked up in the mapped graph, and nothing has to be sorted.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from raygraph.batching.executor import Executor, Result
from raygraph.errors import InputError
from raygraph.kernels.csr import Topology
from raygraph.kernels.edges import find, starts_of_runs
from raygraph.store.graph import GraphStore
from raygraph.store.schema import TIME, EdgeType

PAIRS_PER_PIECE = 1 << 18


class Between(NamedTuple):
    """Some edges of one type, with their ends numbered within their types."""

    ids: np.ndarray
    src: np.ndarray
    dst: np.ndarray
    pairs: np.ndarray  # the place of each one's pair


@dataclass(frozen=True)
class Pairs:
    """Each of `nodes`, which are within `span`, with one of `others`. They ascend in that order."""

    span: tuple[int, int]
    nodes: np.ndarray
    others: np.ndarray

    def __len__(self) -> int:
        return len(self.nodes)

    def once(self) -> "Pairs":
        """Those at their lower end."""
        is_lower = self.nodes <= self.others
        return Pairs(self.span, self.nodes[is_lower], self.others[is_lower])

    def count_by_node(self, is_counted: np.ndarray) -> np.ndarray:
        start, stop = self.span
        return np.bincount(self.nodes[is_counted] - start, minlength=stop - start)

    def edges(self, store: GraphStore, edges: EdgeType) -> tuple[Between, Between]:
        """Those from a node to its other, and those back."""
        outward = _between(store, edges, self.nodes, self.others)
        return outward, _between(store, edges, self.others, self.nodes)

    def are_joined(self, *ways: Between) -> np.ndarray:
        is_joined = np.zeros(len(self), bool)
        for way in ways:
            is_joined[way.pairs] = True
        return is_joined


def map_pairs(
    executor: Executor, store: GraphStore, work: Callable[[Pairs], Result]
) -> Iterator[Result]:
    return executor.map(_on_piece, work, store.topology().symmetric.spans(PAIRS_PER_PIECE))


def _on_piece(topology: Topology, work: Callable[[Pairs], Any], span: tuple[int, int]) -> Any:
    rows = topology.symmetric.rows_in(*span)
    nodes = rows.row_of_each_entry().astype(np.int64) + span[0]
    is_first = starts_of_runs(nodes, rows.indices)
    return work(Pairs(span, nodes[is_first], rows.indices[is_first].astype(np.int64)))


def _between(store: GraphStore, edges: EdgeType, src: np.ndarray, dst: np.ndarray) -> Between:
    senders, receivers = map(store.node_type, edges.key[::2])
    src, dst = src - store.offset(senders), dst - store.offset(receivers)
    own = np.flatnonzero((src >= 0) & (src < senders.count) & (dst >= 0) & (dst < receivers.count))
    found, ids = find(store.incoming(edges), dst[own], src[own])
    pairs = own[found]
    return Between(ids, src[pairs], dst[pairs], pairs)


@dataclass(frozen=True)
class Clock:
    """When a type's edges appear: the latest of their own `column` and their nodes' times."""

    store: GraphStore
    edges: EdgeType
    column: str | None

    @classmethod
    def of(
        cls, store: GraphStore, edges: EdgeType, name: str, *, are_links: bool
    ) -> "Clock | None":
        """None if they have no time. Links must have one, by that name."""
        column = name if edges.attribute(name) else TIME if store.is_timed(edges) else None
        has_timed_end = any(store.is_timed(store.node_type(end)) for end in edges.key[::2])
        if are_links and not (name == TIME and has_timed_end):
            column = name
        if column is not None:
            _check_times(store, edges, column)
        return cls(store, edges, column) if column or has_timed_end else None

    def __call__(self, ids: np.ndarray, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
        store = self.store
        times = [store.values_at(self.edges, self.column, ids)] if self.column else []
        for kind, nodes in zip(map(store.node_type, self.edges.key[::2]), (src, dst), strict=True):
            times += [store.values_at(kind, TIME, nodes)] if store.is_timed(kind) else []
        latest = reduce(np.maximum, times)
        return latest.astype(np.float64 if latest.dtype.kind == "f" else np.int64)


def _check_times(store: GraphStore, edges: EdgeType, name: str) -> None:
    attribute = edges.attribute(name)
    if attribute is None or attribute.categorical or attribute.shape:
        raise InputError(f'The edges have no attribute "{name}" with one number for each.')
    lacking = (shard for shard in store.shards(edges, name) if np.isnan(shard.max(initial=0)))
    if count := sum(np.isnan(shard).sum() for shard in lacking):
        raise InputError(
            f'{count:,} edges lack their "{name}". Fill it in, or pass --edge-time none (in a '
            "pipeline, no time_attr)."
        )
