"""The link task's graphs: which links are held out, and what is left to score them with.

A link is a pair of nodes, however many edges repeat it. Messages pass along one graph of all node
and edge types, in both directions.
"""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from raygraph.batching.held_out import HeldOut, given_levels
from raygraph.batching.periods import TRAIN, first_times, levels_at, link_shares, link_starts
from raygraph.batching.schedule import mixed
from raygraph.kernels.csr import CSR, index_dtype, offsets_of
from raygraph.kernels.edges import bucket, symmetrize
from raygraph.store.graph import GraphStore
from raygraph.store.schema import EdgeType, NodeType

STAGES = ("val", "test", "all")  # Each sees the splits before it. Training has the first's graph.


@dataclass(frozen=True)
class Stage:
    """`known` and `wanted` have a row of destinations for each source, numbered in their types.

    Attributes:
        context: The neighbours of all nodes, which are numbered one type after another.
        is_present: For each of those, whether it has appeared yet. One that has not has no edges.
        popularity: For each destination, its known links.
        ages: With times, for each known link the share of edges that are later than its last.
    """

    context: CSR
    is_present: np.ndarray
    known: CSR
    wanted: CSR
    popularity: np.ndarray
    ages: np.ndarray | None = None

    @cached_property
    def places(self) -> np.ndarray:
        """Each present node's number among those."""
        return (self.is_present.cumsum() - 1).astype(self.context.indices.dtype)

    def whole(self) -> tuple[np.ndarray, CSR]:
        """The present nodes, and the context in their numbering."""
        nodes, context = np.flatnonzero(self.is_present), self.context
        if len(nodes) == context.num_rows:
            return nodes, context
        indptr = np.append(context.indptr[nodes], context.indptr[-1])
        return nodes, CSR(indptr, self.places[context.indices])

    def of_type(self, store: GraphStore, nodes: NodeType) -> np.ndarray:
        """That type's part of `is_present`."""
        return self.is_present[store.offset(nodes) :][: nodes.count]

    def recent_popularity(self, half_life: float | None) -> np.ndarray:
        """With the same total, but a link counts half for each `half_life` of its age."""
        if half_life is None or self.ages is None or not len(self.ages):
            return self.popularity
        weights = 0.5 ** (self.ages / half_life)
        return np.bincount(self.known.indices, weights / weights.mean(), len(self.popularity))


class HeldOutPairs(HeldOut):
    """The link task's split: by `column`, else by `time`, else by a hash of each pair's ids.

    A pair that a column puts in two splits is in the later one. By time, a pair is in that of its
    first edge, so a held-out link is always new.

    Attributes:
        starts: The times at which validation and testing begin, as far as they are the latest.
    """

    def __init__(
        self,
        store: GraphStore,
        edges: EdgeType,
        column: str | None,
        time: str | None,
        shares: tuple[float, float] | None,
    ) -> None:
        super().__init__(store, edges, time, by_moment=False)
        given = self._latest(given_levels(store, edges, column) if column else np.zeros(1, np.int8))
        val, test = link_shares(given, shares, has_column=column is not None)
        self.starts: list[Any] = []
        self._times = self.times_of(edges)
        if self._times is not None:
            first = first_times(self.event_of, self._times, len(self.events))
            self.starts = link_starts(first, given, val, test)
            drawn = levels_at(first, self.starts)
        else:
            drawn = self._by_hash(val, test) if val or test else given
        self.levels = np.where(given > TRAIN, given, drawn)
        self._by_type = {other.key: self._hidden_until(other) for other in store.edge_types}

    def stage(self, name: str) -> Stage:
        store, edges, level = self.store, self.edges, STAGES.index(name)
        ends = []
        for other in store.edge_types:
            src, dst = _ends(store, other, self._by_type[other.key] <= level)
            offsets = (store.offset(store.node_type(each)) for each in (other.src, other.dst))
            ends.append(np.stack([src, dst]) + np.array([*offsets])[:, None])
        src, dst = np.concatenate(ends, 1).astype(index_dtype(store.num_nodes))
        context = symmetrize(bucket(dst[src != dst], src[src != dst], store.num_nodes))
        is_present = np.concatenate([self._is_there(nodes, level) for nodes in store.node_types])
        is_present[src] = is_present[dst] = True
        own = self._by_type[edges.key]
        known, ages = self._links(own <= level)
        wanted, _ = self._links((own == level + 1) & (self.levels_of(edges) == level + 1))
        popularity = np.bincount(known.indices, minlength=store.node_type(edges.dst).count)
        return Stage(context, is_present, known, wanted, popularity, ages)

    def _is_there(self, nodes: NodeType, level: int) -> np.ndarray:
        """Without regard to edges. A node that is known only from those appears with its first."""
        if self.store.is_timed(nodes):
            return levels_at(self.store.times(nodes), self.starts) <= level
        is_bare = self.store.roles(nodes).get("from_edges")
        return np.full(nodes.count, not (is_bare and level < len(self.starts)))

    def _links(self, is_chosen: np.ndarray) -> tuple[CSR, np.ndarray | None]:
        """Each pair once, and none of a node with itself; and their ages."""
        store, edges = self.store, self.edges
        src, dst = _ends(store, edges, is_chosen)
        count, is_link = store.node_type(edges.dst).count, (src != dst) | (edges.src != edges.dst)
        pairs, pair_of = np.unique((src * count + dst)[is_link], return_inverse=True)
        src, dst = np.divmod(pairs, count)
        links = CSR(offsets_of(np.bincount(src, minlength=store.node_type(edges.src).count)), dst)
        if self._times is None:
            return links, None
        times, ages = self._times[is_chosen][is_link], np.ones(len(pairs))
        np.minimum.at(ages, pair_of, 1 - np.sort(times).searchsorted(times, "right") / len(times))
        return links, ages

    def _hidden_until(self, edges: EdgeType) -> np.ndarray:
        """For each edge of any type, the last split that must not see it."""
        levels, times = self.levels_of(edges), self.times_of(edges) if self.starts else None
        return levels if times is None else np.maximum(levels, levels_at(times, self.starts))

    def _by_hash(self, val: float, test: float) -> np.ndarray:
        """So neither the order of the rows nor a seed changes a pair's split."""
        store, edges = self.store, self.edges
        kinds = store.node_type(edges.src), store.node_type(edges.dst)
        ends = np.divmod(self.events, kinds[1].count)
        a, b = (_hashed_ids(store, kind)[nodes] for kind, nodes in zip(kinds, ends, strict=True))
        if edges.src == edges.dst:
            a, b = np.minimum(a, b), np.maximum(a, b)
        drawn = mixed(mixed(a) + b) / 2.0**64
        return (drawn < val + test).astype(np.int8) + (drawn < test)


def _ends(
    store: GraphStore, edges: EdgeType, kept: np.ndarray | slice
) -> tuple[np.ndarray, np.ndarray]:
    incoming = store.incoming(edges)
    src, dst = incoming.indices[kept], incoming.row_of_each_entry()[kept]
    return src.astype(np.int64), dst.astype(np.int64)


def _hashed_ids(store: GraphStore, nodes: NodeType) -> np.ndarray:
    ids = store.ids(nodes).to_pylist()
    digests = (hashlib.blake2b(str(id).encode(), digest_size=8).digest() for id in ids)
    return np.frombuffer(b"".join(digests), "<u8")
