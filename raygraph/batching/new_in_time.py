"""A timeline with a few new rows, which come after all stored ones in their tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from raygraph.batching.in_time import Timeline
from raygraph.bounded import check_work
from raygraph.kernels.csr import offsets_of
from raygraph.kernels.sampling import ends_in_time
from raygraph.store.graph import GraphStore
from raygraph.store.schema import EdgeKey


class _Joined:
    """Two arrays that are read as one, without a copy of the first."""

    def __init__(self, stored: np.ndarray, new: np.ndarray) -> None:
        self._stored, self._new, self.dtype = stored, new, np.result_type(stored, new)

    def __len__(self) -> int:
        return len(self._stored) + len(self._new)

    def take(self, places: np.ndarray) -> np.ndarray:
        values, is_new = np.empty(len(places), self.dtype), places >= len(self._stored)
        values[~is_new] = self._stored[places[~is_new]]
        values[is_new] = self._new[places[is_new] - len(self._stored)]
        return values

    __getitem__ = take


class GrownTimeline(Timeline):
    """New nodes are numbered on from all stored ones. A run that changes is laid out anew.

    A new edge has the id of its type's first.
    """

    def __init__(
        self,
        stored: Timeline,
        store: GraphStore,
        new_nodes: Mapping[str, tuple[int, np.ndarray | None]],
        new_edges: Mapping[EdgeKey, tuple[np.ndarray, np.ndarray | None]],
        removed: Mapping[EdgeKey, np.ndarray],
    ) -> None:
        """By type: new nodes' number or new edges' pairs, with any times; and stored edges' ids."""
        vars(self).update(vars(stored))
        self._stored, self._store = stored, store
        given = [new_nodes.get(kind.name, (0, None)) for kind in store.node_types]
        self._first_new = store.num_nodes + offsets_of(np.array([count for count, _ in given]))
        times = [self._as_times(*each) for each in given]
        self._node_times: Any = _Joined(stored._node_times, np.concatenate(times))
        self._places: dict[tuple[int, int], int] = {}  # of the new runs, by node and shift
        runs = [np.empty((3, 0), self.dtype)]
        for edges in (e for e in store.edge_types if e.key in new_edges or e.key in removed):
            (src, dst), own = new_edges.get(edges.key, (np.empty((2, 0), np.int64), None))
            gone = removed.get(edges.key, src[:0])
            losing = store.incoming(edges).indptr.searchsorted(gone, "right") - 1
            src, receivers = self._among_all(edges.src, src), self._among_all(edges.dst, dst)
            own = np.maximum(self._as_times(len(src), own), self._node_times[src])
            shift = self._first_runs[edges.key] - store.offset(store.node_type(edges.dst))
            added = np.stack([src, np.full(len(src), store.offset(edges)), own], dtype=self.dtype)
            for node in np.union1d(receivers, self._among_all(edges.dst, losing)).tolist():
                span = (
                    slice(*self._indptr[node + shift :][:2]) if node < store.num_nodes else slice(0)
                )
                before = stored._senders[span], stored._edge_ids[span], stored._edge_times[span]
                check_work(len(before[0]))
                kept = np.stack(before, dtype=self.dtype)[
                    :, ~np.isin(before[1], gone + store.offset(edges))
                ]
                run = np.hstack([kept, added[:, receivers == node]])
                self._places[node, shift] = len(runs) - 1
                runs.append(run[:, np.lexsort(run[[0, 2]])])
        self._new_indptr = offsets_of(np.array([run.shape[1] for run in runs[1:]], np.int64))
        senders, ids, self._new_times = np.hstack(runs)
        self._senders: Any = _Joined(stored._senders, senders.astype(np.int64))
        self._edge_ids: Any = _Joined(stored._edge_ids, ids.astype(np.int64))
        self._edge_times: Any = _Joined(stored._edge_times, self._new_times)

    def within_types(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each node's type, and its number in that."""
        kinds, counts = self._kinds(nodes), np.diff(self._node_offsets)
        is_new = nodes >= self._store.num_nodes
        return kinds, nodes - np.where(
            is_new, (self._first_new[:-1] - counts)[kinds], self._node_offsets[kinds]
        )

    def _as_times(self, count: int, times: np.ndarray | None) -> np.ndarray:
        if times is None:
            return np.full(count, self._always, self.dtype)
        return (
            np.ceil(times) if self.dtype is np.int64 and times.dtype.kind == "f" else times
        ).astype(self.dtype)

    def _among_all(self, name: str, nodes: np.ndarray) -> np.ndarray:
        kind = self._store.node_type(name)
        first_new = self._first_new[self._store.node_types.index(kind)] - kind.count
        return nodes + np.where(nodes < kind.count, self._store.offset(kind), first_new)

    def _numbered(self, asked: np.ndarray) -> np.ndarray:
        return self._among_all(self._store.edges_into(self._store.nodes)[0].src, asked)

    def _kinds(self, nodes: np.ndarray) -> np.ndarray:
        of_new = self._first_new[1:].searchsorted(nodes, "right")
        return np.where(nodes < self._store.num_nodes, super()._kinds(nodes), of_new)

    def _spans(
        self, nodes: np.ndarray, shifts: np.ndarray, latest: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        is_stored, (starts, ends) = (
            nodes < self._store.num_nodes,
            np.zeros((2, len(nodes)), np.int64),
        )
        own = nodes[is_stored], shifts[is_stored], latest[is_stored]
        starts[is_stored], ends[is_stored] = self._stored._spans(*own)
        if self._places:
            pairs = zip(nodes.tolist(), shifts.tolist(), strict=True)
            runs = np.array([self._places.get(pair, -1) for pair in pairs], np.int64)
            anew, first = runs >= 0, len(self._stored._senders)
            lows, highs = self._new_indptr[runs[anew]], self._new_indptr[runs[anew] + 1]
            starts[anew] = first + lows
            ends[anew] = first + ends_in_time(self._new_times, lows, highs, latest[anew])
        return starts, ends
