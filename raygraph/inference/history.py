"""Aggregates in time: what all of a node's rows up to a target's time add up to.

A piece of the work has some nodes' rows, in the order of time and with running sums. The sums are
of integers, so a target's numbers hold no trace of a later row, or of the piece that it is in.
"""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from raygraph.inference.view import GraphView
from raygraph.kernels.csr import CSR, offsets_of
from raygraph.kernels.sampling import ends_in_time
from raygraph.models.history import History, Key, Way, asked_type, encoders_by_column
from raygraph.store.columns import ranges
from raygraph.store.row_files import spilled
from raygraph.store.schema import FEATURES, TIME, EdgeType, NodeType

_UNIT, _LARGEST = 1 << 16, 1e9  # what 1 is in a sum, and the most that a row adds
_LATEST_ROWS = 8
_LEAST_LENGTH = 1 / 8  # of the longest span, or a first row would be an endless rate
_ROWS_PER_PIECE, _TARGETS_AT_ONCE, _VALUES_PER_LOOKUP = 1 << 17, 1 << 14, 1 << 22

_Part = tuple[np.ndarray, np.ndarray]  # a matrix, and each target's row in it
_latest: list[tuple[str, History, list[_Part]]] = []  # of the latest graph in this process
_making = threading.Lock()


class _Rows(NamedTuple):
    owners: np.ndarray  # places among the nodes that they lead from
    times: np.ndarray
    values: np.ndarray  # those that are summed, and then those that are averaged


def history_of(graph: GraphView, history: History, targets: np.ndarray) -> np.ndarray:
    """`history.width` numbers for each of the ascending stored targets."""
    store = graph.store
    with _making:
        if not _latest or _latest[0][:2] != (store.fingerprint, history):
            nodes = store.incoming(store.edges_into(store.nodes)[0]).indices.astype(np.int64)
            parts = _Reading(graph, history).parts(nodes, store.times(store.nodes), _in_a_file)
            _latest[:] = [(store.fingerprint, history, parts)]
        parts = _latest[0][2]
    return np.hstack([matrix[places[targets]] for matrix, places in parts])


def history_at(
    graph: GraphView, history: History, nodes: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """The same for any nodes at any times, also with new rows."""
    parts = _Reading(graph, history).parts(nodes, times, lambda blocks: np.vstack([*blocks]))
    return np.hstack([matrix[places] for matrix, places in parts])


def _in_a_file(blocks: Iterator[np.ndarray]) -> np.ndarray:
    arrays = spilled({"": block.ravel(), "rows": np.array([len(block)])} for block in blocks)
    return arrays[""].reshape(arrays["rows"].sum(), -1)


@dataclass(frozen=True)
class _Reading:
    graph: GraphView
    history: History

    def parts(
        self,
        nodes: np.ndarray,
        times: np.ndarray,
        kept: Callable[[Iterator[np.ndarray]], np.ndarray],
    ) -> list[_Part]:
        history, times, kind = self.history, times.astype(np.float64), asked_type(self.graph.store)
        spans = ranges(0, len(nodes), _TARGETS_AT_ONCE)
        own = (self._own(kind, nodes[low:high], times[low:high]) for low, high in spans)
        parts, exists = [(kept(own), np.arange(len(nodes)))], self._times(kind, nodes) <= times
        for way in history.ways:
            owners = np.where(exists, nodes, -1)
            owners = owners if way.up is None else self._parents(way.up, owners, times)
            order = owners.argsort(kind="stable")
            sizes, rows = partial(self._sizes, way), partial(self._rows, way)
            blocks = self._blocks(owners[order], times[order], sizes, rows, way.num_sums)
            parts.append((kept(blocks), order.argsort()))
        if history.labels is not None:
            order, earlier = nodes.argsort(kind="stable"), self._earlier_targets()
            labels = partial(self._labels, earlier)
            blocks = self._blocks(
                nodes[order], times[order], earlier.lengths_of, labels, 0, history.delay
            )
            parts.append((kept(blocks), order.argsort()))
        return parts

    def _own(self, kind: NodeType, nodes: np.ndarray, times: np.ndarray) -> np.ndarray:
        ages = times - self._times(kind, nodes)
        nodes = np.where(ages >= 0, nodes, -1)
        columns = [self._features(kind, nodes, self.history.own), self._as_ages(ages)[:, None]]
        for key, places in self.history.parents:
            parents = self._parents(key, nodes, times)
            columns.append(self._features(self.graph.store.node_type(key[0]), parents, places))
        return np.hstack(columns, dtype=np.float32)

    def _blocks(
        self,
        owners: np.ndarray,
        times: np.ndarray,
        sizes_of: Callable[[np.ndarray], np.ndarray],
        rows_of: Callable[[np.ndarray], _Rows],
        num_sums: int,
        delay: float | None = None,
    ) -> Iterator[np.ndarray]:
        """For targets in the order of their `owners`, where -1 has no rows."""
        distinct = np.unique(owners.clip(0))
        if delay is not None:  # Without any, a target would see its own label.
            times = times - delay if delay else np.nextafter(times, -np.inf)
        for low, high in CSR(offsets_of(sizes_of(distinct) + 1), distinct).spans(_ROWS_PER_PIECE):
            running = _Running(rows_of(own := distinct[low:high]), len(own), self.history.day)
            first, end = owners.searchsorted([own[0] if low else -1, own[-1] + 1])
            for start, stop in ranges(first, end, _TARGETS_AT_ONCE):
                asking = owners[start:stop]
                places = np.where(asking < 0, len(own), own.searchsorted(asking))
                yield self._aggregates(running, places, times[start:stop], num_sums)

    def _aggregates(
        self, running: "_Running", places: np.ndarray, times: np.ndarray, num_sums: int
    ) -> np.ndarray:
        starts, sums, days = running.indptr[places], running.sums, running.days
        ends = ends_in_time(running.times, starts, running.indptr[places + 1], times)
        columns, recent = [], (times - span for span in self.history.spans)
        for first in (
            *(ends_in_time(running.times, starts, ends, each) for each in recent),
            starts,
        ):
            # The first row in a span begins a day there, also if it has not in its run.
            active = np.where(first < ends, 1 + days[ends] - days.take(first + 1, mode="clip"), 0)
            columns += [
                ends - first,
                active,
                (sums[ends, :num_sums] - sums[first, :num_sums]) / _UNIT,
            ]
        # Those of all time again, as rates since the first row.
        lengths = np.where(starts < ends, times - running.times[starts], 0) / self.history.spans[-1]
        columns.append(np.column_stack(columns[-3:]) / (lengths + _LEAST_LENGTH)[:, None])
        # Rows of one time count together, so that their order does not matter.
        since = (running.times[np.maximum(starts, ends - count)] for count in (1, _LATEST_ROWS))
        befores = (np.nextafter(each, -np.inf) for each in since)
        for first in (*(ends_in_time(running.times, starts, ends, t) for t in befores), starts):
            columns.append((sums[ends] - sums[first]) / _UNIT / (ends - first).clip(1)[:, None])
        day_before = days.searchsorted(days[ends]) - 2  # the last row before the latest day
        for place in (starts, ends - 1, day_before):
            ages = times - running.times.take(place, mode="clip")
            columns.append(self._as_ages(np.where((starts <= place) & (place < ends), ages, -1)))
        return np.column_stack(columns).astype(np.float32)

    def _as_ages(self, ages: np.ndarray) -> np.ndarray:
        """In hundredths of the shortest span. -1 for what has no time, or is not there yet."""
        return np.where((ages >= 0) & np.isfinite(ages), 100 * ages / self.history.spans[0], -1)

    def _sizes(self, way: Way, nodes: np.ndarray) -> np.ndarray:
        """About how many rows each has."""
        first, *others = map(self._edges, way.down)
        each = [1 + edges.count // self.graph.store.node_type(edges.dst).count for edges in others]
        return self.graph.in_degree(first, nodes) * int(np.prod(each))

    def _rows(self, way: Way, nodes: np.ndarray) -> _Rows:
        graph, owners, times = self.graph, np.arange(len(nodes)), np.full(len(nodes), -np.inf)
        for edges in map(self._edges, way.down):  # Each row of a first step has one owner.
            order, kind = nodes.argsort(), graph.store.node_type(edges.src)
            receivers = nodes[order]
            incoming = (
                graph.incoming(edges, receivers) if len(nodes) else CSR(np.zeros(1, int), nodes)
            )
            incoming = incoming.rows_in(0, len(nodes))
            places, nodes = order[incoming.row_of_each_entry()], incoming.indices.astype(np.int64)
            owners, times = owners[places], np.maximum(times[places], self._times(kind, nodes))
            if graph.store.is_timed(edges):
                times = np.maximum(times, self._of_edges(edges, receivers, TIME))
        x, encoders = (
            self._features(kind, nodes, way.numbers + way.shares),
            encoders_by_column(graph.store, kind),
        )
        for place, column in enumerate(way.numbers):
            if (encoder := encoders.get(column)) is not None and encoder.kind == "number":
                knots, gaps = np.array(encoder.settings["knots"]), encoder.settings["gaps"]
                scale = np.median(np.abs(knots[knots != 0])) if knots.any() else 1
                x[:, place] = np.interp(x[:, place], encoder.settings["scores"], knots / scale)
                x[:, place] *= 1 - self._features(kind, nodes, [column + 1])[:, 0] if gaps else 1
        columns = [*(self._of_edges(edges, receivers, name) for name in way.edge_numbers), x]
        for key, looked in way.looks:
            parent = graph.store.node_type(key[0])
            columns.append(self._features(parent, self._parents(key, nodes, times), looked))
        return _Rows(owners, times, np.column_stack(columns))

    def _earlier_targets(self) -> CSR:
        store = self.graph.store
        nodes = store.incoming(store.edges_into(store.nodes)[0]).indices
        return CSR(offsets_of(np.bincount(nodes)), nodes.argsort(kind="stable"))

    def _labels(self, earlier: CSR, nodes: np.ndarray) -> _Rows:
        assert self.history.labels is not None
        store, targets = self.graph.store, earlier.entries_of(nodes[nodes < earlier.num_rows])
        owners = np.arange(len(nodes)).repeat(earlier.lengths_of(nodes))
        is_known = ~np.isnan(y := self.history.labels.values(store, targets)).all(1)
        times = store.times(store.nodes)[targets].astype(np.float64)
        return _Rows(owners[is_known], times[is_known], y[is_known])

    def _parents(self, key: Key, nodes: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The row that each node refers to, if that is there by its time, or else -1."""
        edges, (distinct, places) = self._edges(key), np.unique(nodes.clip(0), return_inverse=True)
        if not len(nodes):
            return nodes
        incoming, found = self.graph.incoming(edges, distinct), np.full(len(distinct), -1)
        has_one = np.diff(incoming.indptr) > 0
        found[has_one] = incoming.indices[incoming.indptr[:-1][has_one]]
        since = self._times(self.graph.store.node_type(edges.src), found.clip(0))
        return np.where((nodes >= 0) & (since[places] <= times), found[places], -1)

    def _times(self, kind: NodeType, nodes: np.ndarray) -> np.ndarray:
        times, is_new = np.full(len(nodes), -np.inf), nodes >= kind.count
        if self.graph.store.is_timed(kind):
            times[~is_new] = self.graph.store.values_at(kind, TIME, nodes[~is_new])
            if is_new.any():
                times[is_new] = self.graph.additions.times[kind.name][nodes[is_new] - kind.count]
        return times

    def _features(self, kind: NodeType, nodes: np.ndarray, columns: list[int]) -> np.ndarray:
        """Zeros for the node -1."""
        if not (columns and len(nodes)) or (features := kind.attribute(FEATURES)) is None:
            return np.zeros((len(nodes), len(columns)))
        distinct, places = np.unique(nodes.clip(0), return_inverse=True)
        spans = ranges(0, len(distinct), _VALUES_PER_LOOKUP // features.width + 1)
        rows = [self.graph.features_of(kind, distinct[low:high])[:, columns] for low, high in spans]
        return np.where(nodes[:, None] < 0, 0, np.vstack(rows, dtype=np.float64)[places])

    def _of_edges(self, edges: EdgeType, nodes: np.ndarray, name: str) -> np.ndarray:
        graph = self.graph
        values = graph.stored_edges(edges, nodes, [name])[1][name].astype(np.float64)
        if (pairs := graph.additions.edges.get(edges.key)) is None:
            return values
        added = graph.additions.edge_columns[edges.key].get(name, np.full(pairs.shape[1], np.nan))
        return graph.with_added(edges, nodes, values, np.asarray(added, np.float64))

    def _edges(self, key: Key) -> EdgeType:
        return next(edges for edges in self.graph.store.edge_types if list(edges.key) == list(key))


class _Running:
    """Some nodes' rows in the order of time, and then a node without any.

    Before each row, `sums` has those of all earlier rows, and `days` how many of them began a day.
    """

    def __init__(self, rows: _Rows, count: int, day: float | None) -> None:
        order = np.lexsort((rows.times, rows.owners))
        owners, times = rows.owners[order], rows.times[order]
        self.indptr, self.times = (
            offsets_of(np.bincount(owners, minlength=count + 1)),
            np.append(times, np.inf),
        )
        terms = np.rint(np.nan_to_num(rows.values[order]).clip(-_LARGEST, _LARGEST) * _UNIT)
        self.sums = np.zeros((len(order) + 1, terms.shape[1]), np.int64)
        terms.astype(np.int64).cumsum(0, out=self.sums[1:])
        days, begins = np.floor(times / day) if day else times, np.ones(len(order), bool)
        begins[1:] = (days[1:] != days[:-1]) | (owners[1:] != owners[:-1])
        self.days = offsets_of(begins)
