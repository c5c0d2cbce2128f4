"""A target's context: the latest edges up to its time, hop by hop, in a tree of its own.

An edge appears at its own time or at its sender's, whichever is later. Nothing is drawn at random,
so a context follows from the earlier rows alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from raygraph import progress
from raygraph.batching.executor import Executor
from raygraph.batching.neighbors import Relation, Sample, Sampling
from raygraph.batching.schedule import permutation
from raygraph.kernels.csr import CSR, index_dtype, offsets_of
from raygraph.kernels.sampling import ends_in_time
from raygraph.store.graph import GraphStore
from raygraph.store.plan import Arrays
from raygraph.store.schema import TARGETS

_SECONDS_PER_TARGET, _SECONDS_PER_EDGE = 3e-5, 2e-7


def training_period(store: GraphStore) -> tuple[Any, Any]:
    """The time of the earliest row, and that of the last training target."""
    end = store.times(store.nodes)[store.labelled(store.nodes, "train")].max()
    timed = [rows for rows in store.row_types if store.is_timed(rows) and rows.count]
    return min(store.times(rows).min() for rows in timed), end


class Timeline:
    """A graph's edges in order of time. Making one sorts them all in memory."""

    def __init__(self, store: GraphStore) -> None:
        timed = {rows.folder: store.times(rows) for rows in store.row_types if store.is_timed(rows)}
        self.dtype = np.int64 if all(t.dtype.kind in "iu" for t in timed.values()) else np.float64
        self._always = np.iinfo(np.int64).min if self.dtype is np.int64 else -np.inf
        self._counts = [nodes.count for nodes in store.node_types]
        self._node_offsets = offsets_of(np.array(self._counts))
        self._edge_offsets = offsets_of(np.array([edges.count for edges in store.edge_types]))
        names = [nodes.name for nodes in store.node_types]
        self._targets = names.index(TARGETS)
        self._of_nodes = [self._timed(timed.get(nodes.folder)) for nodes in store.node_types]
        self._relations, self._has_own_times = [], []
        for edges in store.edge_types:
            src, dst, incoming = (
                names.index(edges.src),
                names.index(edges.dst),
                store.incoming(edges),
            )
            own, senders = self._timed(timed.get(edges.folder)), self._of_nodes[src]
            time = np.full(edges.count, self._always) if own is None else own
            time = time if senders is None else np.maximum(time, senders[incoming.indices])
            self._relations.append(Relation(src, dst, incoming).by_time(time))
            self._has_own_times.append(own is not None)
        (self._asked,) = (n for n, each in enumerate(self._relations) if each.dst == self._targets)

    def of_targets(self, targets: np.ndarray, fanouts: Sequence[int]) -> Arrays:
        """`targets` are numbered within their type."""
        times = self._of_nodes[self._targets]
        assert times is not None
        nodes = self._relations[self._asked].incoming.indices[targets]
        return self.of_nodes(nodes, times[targets], fanouts, targets)

    def of_nodes(
        self, nodes: np.ndarray, times: np.ndarray, fanouts: Sequence[int], targets: np.ndarray
    ) -> Arrays:
        """A plan's batch. Its outputs are numbered as `targets`, whatever those ask about."""
        asked, count, times = self._relations[self._asked], len(nodes), times.astype(self.dtype)
        born = self._of_nodes[asked.src]
        since = np.full(count, self._always) if born is None else born[nodes]
        relations = list(self._relations)
        incoming = CSR(np.arange(count + 1), nodes)
        relations[self._asked] = replace(asked, incoming=incoming, edge_ids=targets, time=since)
        counts = [count if kind == self._targets else n for kind, n in enumerate(self._counts)]
        sampling = Sampling(fanouts=[[1, *fanouts]] * len(relations), disjoint=True, latest=True)
        sample = sampling(counts, relations, {self._targets: np.arange(count)}, times, (0,))
        seed_times = [times[trees] for trees in sample.trees]
        columns = {
            "n_id": [
                self._node_offsets[kind] + (targets if kind == self._targets else own)
                for kind, own in enumerate(sample.nodes)
            ],
            "seed_time": seed_times,
            "age": self._ages(sample, relations, seed_times),
            "in_degree": self._degrees(sample, relations, seed_times),
        }
        return self._united(sample, relations, columns)

    def _timed(self, times: np.ndarray | None) -> np.ndarray | None:
        return None if times is None else times.astype(self.dtype)

    def _ages(
        self, sample: Sample, relations: list[Relation], seed_times: list[np.ndarray]
    ) -> list[np.ndarray]:
        """A node without a time has that of the latest timed edge that it sends along, or NaN."""
        ages = [
            np.full(len(now), np.nan) if own is None or kind == self._targets else now - own[nodes]
            for kind, (own, nodes, now) in enumerate(
                zip(self._of_nodes, sample.nodes, seed_times, strict=True)
            )
        ]
        for each, edges, is_timed in zip(relations, sample.edges, self._has_own_times, strict=True):
            if is_timed and each.time is not None and self._of_nodes[each.src] is None:
                own = seed_times[each.src][edges.src] - each.time[edges.places]
                np.fmin.at(ages[each.src], edges.src, own)
        return [each.astype(np.float32) for each in ages]

    def _degrees(
        self, sample: Sample, relations: list[Relation], seed_times: list[np.ndarray]
    ) -> list[np.ndarray]:
        degrees = [np.zeros(len(nodes), np.int64) for nodes in sample.nodes]
        for each in relations:
            assert each.time is not None
            nodes, indptr = sample.nodes[each.dst], each.incoming.indptr
            starts, now = indptr[nodes], seed_times[each.dst]
            degrees[each.dst] += ends_in_time(each.time, starts, indptr[nodes + 1], now) - starts
        return degrees

    def _united(
        self, sample: Sample, relations: list[Relation], columns: dict[str, list[np.ndarray]]
    ) -> Arrays:
        """All types together, in order of hops."""
        hops = np.concatenate([np.repeat(np.arange(len(n)), n) for n in sample.nodes_by_hop])
        order, place = hops.argsort(kind="stable"), np.empty(len(hops), np.int32)
        place[order] = np.arange(len(hops))
        starts = offsets_of(np.array([len(nodes) for nodes in sample.nodes]))
        found = list(zip(relations, sample.edges, self._edge_offsets, strict=False))
        src = np.concatenate([place[starts[r.src] + edges.src] for r, edges, _ in found])
        dst = np.concatenate([place[starts[r.dst] + edges.dst] for r, edges, _ in found])
        ids = np.concatenate([r.ids_at(edges.places) + offset for r, edges, offset in found])
        by_dst = dst.argsort(kind="stable")
        arrays = {name: np.concatenate(parts)[order] for name, parts in columns.items()}
        return arrays | {
            "n_id": arrays["n_id"].astype(index_dtype(self._node_offsets[-1])),
            "indptr": offsets_of(np.bincount(dst, minlength=len(hops))),
            "src": src[by_dst],
            "e_id": ids[by_dst].astype(index_dtype(self._edge_offsets[-1])),
            "hop_ends": np.sum(sample.nodes_by_hop, 0).cumsum(),
        }


@dataclass(frozen=True)
class InTimeRecipe:
    """Training batches are a fixed random mix of targets, and others keep the table's order."""

    store: GraphStore
    num_neighbors: Sequence[int]
    batch_size: int
    mixes: bool

    def key(self) -> dict[str, Any]:
        return {
            "num_neighbors": list(self.num_neighbors),
            "batch_size": self.batch_size,
            "mixes": self.mixes,
            "times": self.store.times_digest,
        }

    def seconds(self, num_outputs: int, num_edges: int) -> float:
        return num_outputs * _SECONDS_PER_TARGET + num_edges * _SECONDS_PER_EDGE

    def batches(self, executor: Executor, outputs: np.ndarray) -> Iterator[Arrays]:
        targets = outputs - self.store.offset(self.store.nodes)
        targets = targets[permutation(len(targets), 0)] if self.mixes else targets
        pieces = map(np.sort, np.array_split(targets, -(-len(targets) // self.batch_size)))
        shared = executor.share(Timeline(self.store)), self.num_neighbors
        with progress.stage("Finding contexts", len(targets), "targets") as advance:
            for batch in executor.map(_context, shared, pieces):
                yield batch
                advance(int(batch["hop_ends"][0]))


def _context(_: Any, shared: tuple[Any, Sequence[int]], targets: np.ndarray) -> Arrays:
    timeline, fanouts = shared
    return timeline.get().of_targets(targets, fanouts)
