"""A target's context: the latest edges up to its time, hop by hop, in a tree of its own.

An edge appears at its own time or at its sender's, whichever is later. Nothing is drawn at random,
so a context follows from the earlier rows alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from raygraph import progress
from raygraph.batching.executor import Executor, Shared
from raygraph.batching.neighbors import Relation
from raygraph.batching.schedule import permutation
from raygraph.kernels.csr import CSR, index_dtype, offsets_of
from raygraph.kernels.sampling import Numbering, choose, ends_in_time
from raygraph.store.graph import GraphStore
from raygraph.store.plan import Arrays
from raygraph.store.row_files import spilled
from raygraph.store.schema import TIME, EdgeType
from raygraph.store.tasks import TARGETS

_SECONDS_PER_TARGET, _SECONDS_PER_EDGE = 1e-5, 1e-7
_EDGES_PER_PIECE = 1 << 19


def training_period(store: GraphStore) -> tuple[Any, Any]:
    """The time of the earliest row, and that of the last training target."""
    end = store.times(store.nodes)[store.labelled(store.nodes, "train")].max()
    shards = (
        s for rows in filter(store.is_timed, store.row_types) for s in store.shards(rows, TIME)
    )
    return min(shard.min() for shard in shards if len(shard)), end


class Timeline:
    """A graph's edges in order of time. Workers sort them in pieces, into mapped files.

    Nodes and edges are numbered over all types. A run is one node's incoming edges of one type,
    and the runs of each edge type follow those of the one before.
    """

    def __init__(self, executor: Executor, store: GraphStore) -> None:
        timed = [store.shard(rows, TIME, 0) for rows in filter(store.is_timed, store.row_types)]
        self.dtype = np.int64 if all(t.dtype.kind in "iu" for t in timed) else np.float64
        self._always = np.iinfo(np.int64).min if self.dtype is np.int64 else -np.inf
        self._node_offsets = offsets_of(np.array([nodes.count for nodes in store.node_types]))
        self._node_times = np.full(store.num_nodes, self._always, self.dtype)
        first = {nodes.name: store.offset(nodes) for nodes in store.node_types}
        for nodes in filter(store.is_timed, store.node_types):
            self._node_times[first[nodes.name] :][: nodes.count] = store.times(nodes)
        shifts: dict[str, list[int]] = {name: [] for name in first}
        pieces, num_runs, self._first_runs = [], 0, {}
        for edges in store.edge_types:
            incoming = store.incoming(edges)
            pieces += [(edges, span) for span in incoming.spans(_EDGES_PER_PIECE)]
            shifts[edges.dst].append(num_runs - first[edges.dst])
            self._first_runs[edges.key] = num_runs
            num_runs += incoming.num_rows
        arrays = spilled(executor.map(_sorted, (store, executor.share(self._node_times)), pieces))
        self._indptr, self._senders = offsets_of(arrays["lengths"]), arrays["senders"]
        self._edge_ids, self._edge_times = arrays["ids"], arrays["times"]
        # For each node type, what a node's number is short of each of its runs'.
        sizes = np.array([len(own) for own in shifts.values()])
        self._shifts = CSR(offsets_of(sizes), np.array([*chain(*shifts.values())]))
        (asked,) = (edges for edges in store.edge_types if edges.dst == TARGETS)
        self._asked = store.incoming(asked).indices
        self._first_asked, self._first_target = first[asked.src], first[TARGETS]
        self._first_question = store.offset(asked)

    def of_targets(self, targets: np.ndarray, fanouts: Sequence[int]) -> Arrays:
        """`targets` are numbered within their type."""
        times = self._node_times[self._first_target + targets]
        return self.of_nodes(self._asked[targets], times, fanouts, targets)

    def of_nodes(
        self, nodes: np.ndarray, times: np.ndarray, fanouts: Sequence[int], targets: np.ndarray
    ) -> Arrays:
        """A plan's batch. Its outputs are numbered as `targets`, whatever those ask about."""
        times, nodes = times.astype(self.dtype), self._numbered(nodes.astype(np.int64))
        exists = self._node_times[nodes] <= times
        met = Numbering(len(self._node_times), nodes[exists], np.flatnonzero(exists))
        degrees, places, src, dst, hop_ends = self._grown(met, times, fanouts)
        assert met.trees is not None
        count, roots, now = len(targets), np.arange(hop_ends[0]), times[met.trees]
        sizes = np.append(exists, np.bincount(dst, minlength=len(met.nodes)))
        n_id = np.append(self._first_target + targets, met.nodes)
        e_id = np.append(self._first_question + targets[exists], self._edge_ids[places])
        ages = self._ages(met.nodes, now, places, src)
        return {
            "n_id": n_id.astype(self._senders.dtype),
            "seed_time": np.append(times, now),
            "age": np.concatenate([np.full(count, np.nan), ages], dtype=np.float32),
            "in_degree": np.append(exists, degrees),
            "indptr": offsets_of(sizes),
            "src": (count + np.append(roots, src)).astype(np.int32),
            "e_id": e_id.astype(self._edge_ids.dtype),
            "hop_ends": count + np.array([0, *hop_ends]),
        }

    def _grown(
        self, met: Numbering, times: np.ndarray, fanouts: Sequence[int]
    ) -> tuple[np.ndarray, ...]:
        """Adds each hop's nodes to `met`.

        Returns their degrees; each edge's place, sender and receiver; and where the hops end.
        """
        hop_ends, hops = [0], []
        for fanout in [*fanouts, 0]:  # The last hop's nodes need only their degrees.
            assert met.trees is not None
            first = hop_ends[-1]
            hop_ends.append(len(met.nodes))
            nodes, trees = met.nodes[first:], met.trees[first:]
            kinds = self._kinds(nodes)
            owners = np.arange(len(nodes)).repeat(np.diff(self._shifts.indptr).take(kinds))
            starts, ends = self._spans(
                nodes.take(owners), self._shifts.entries_of(kinds), times.take(trees).take(owners)
            )
            degrees = np.bincount(owners, ends - starts, len(nodes)).astype(np.int32)
            places = src = dst = np.empty(0, np.int64)
            if fanout:
                starts = starts if fanout < 0 else np.maximum(starts, ends - fanout)
                places, run = choose(
                    starts, ends, -1, replace=False, weights=None, key=0, first_row=0
                )
                dst = owners.take(run)
                src = met.number(self._senders.take(places), trees.take(dst), add=True)
            hops.append((degrees, places, src, first + dst))
        return *map(np.concatenate, zip(*hops, strict=True)), np.array(hop_ends[1:])

    def _numbered(self, asked: np.ndarray) -> np.ndarray:
        return asked + self._first_asked

    def _kinds(self, nodes: np.ndarray) -> np.ndarray:
        return self._node_offsets[1:].searchsorted(nodes, "right")

    def _spans(
        self, nodes: np.ndarray, shifts: np.ndarray, latest: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where each node's run of one type starts, and where it ends at that time."""
        starts, ends = self._indptr.take(nodes + shifts), self._indptr[1:].take(nodes + shifts)
        return starts, ends_in_time(self._edge_times, starts, ends, latest)

    def _ages(
        self, nodes: np.ndarray, now: np.ndarray, places: np.ndarray, src: np.ndarray
    ) -> np.ndarray:
        """A node without a time has that of the latest timed edge that it sends along, or NaN."""
        times = self._node_times[nodes]
        lacking = times[src] == self._always
        np.maximum.at(times, src[lacking], self._edge_times[places[lacking]])
        return np.where(times == self._always, np.nan, now - times)


def _sorted(
    _: Any, shared: tuple[GraphStore, Shared[np.ndarray]], piece: tuple[EdgeType, tuple[int, int]]
) -> Arrays:
    """The runs of some nodes."""
    (store, node_times), (edges, span) = shared, piece
    runs = store.incoming(edges).rows_in(*span)
    ids = np.arange(*store.incoming(edges).indptr[list(span)], dtype=index_dtype(store.num_edges))
    senders = runs.indices.astype(index_dtype(store.num_nodes))
    senders += store.offset(store.node_type(edges.src))
    times = node_times.get()[senders]
    if store.is_timed(edges):
        times = np.maximum(times, store.values_at(edges, TIME, ids).astype(times.dtype))
    ordered = Relation(0, 0, CSR(runs.indptr, senders), ids + store.offset(edges)).by_time(times)
    assert ordered.time is not None
    arrays = {"lengths": np.diff(runs.indptr), "senders": ordered.incoming.indices}
    return arrays | {"ids": ordered.ids_at(np.arange(len(ids))), "times": ordered.time}


@dataclass(frozen=True)
class InTimePlanner:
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
        shared = executor.share(Timeline(executor, self.store)), self.num_neighbors
        with progress.stage("Finding contexts", len(targets), "targets") as advance:
            for batch in executor.map(_context, shared, pieces):
                yield batch
                advance(int(batch["hop_ends"][0]))


def _context(_: Any, shared: tuple[Any, Sequence[int]], targets: np.ndarray) -> Arrays:
    timeline, fanouts = shared
    return timeline.get().of_targets(targets, fanouts)
