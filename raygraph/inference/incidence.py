"""Each node's labelled edges in order, with running sums, so that any span of them sums at once.

A *run* has one node's edges in one role: run `2 * node` those that it is the source of, and the
next those that it is the destination of. Nodes are numbered over all types. An edge's *key* is its
time, or without times the fold of its pair. Sums are of integers, so a difference of two holds no
trace of the edges outside its span.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raygraph.inference.view import GraphView
from raygraph.kernels.csr import offsets_of
from raygraph.kernels.sampling import ends_in_time
from raygraph.models.evidence import Evidence
from raygraph.store.columns import ranges
from raygraph.store.graph import GraphStore
from raygraph.store.plan import Arrays
from raygraph.store.row_files import spilled
from raygraph.store.schema import TIME

UNIT = 1 << 10  # what 1 is in a sum
FOLDS = 16

_EDGES_PER_PIECE, _ROWS_PER_LOOKUP = 1 << 18, 1 << 13
_LARGEST_VALUE = 1000


class Span(NamedTuple):
    starts: np.ndarray
    ends: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return self.ends - self.starts


@dataclass(frozen=True)
class Ordered:
    """`sums` has a row before each edge: the known labels, their columns, and the amounts."""

    keys: np.ndarray
    others: np.ndarray  # the node at the other end
    sums: np.ndarray

    def up_to(self, span: Span, keys: np.ndarray) -> Span:
        return Span(span.starts, ends_in_time(self.keys, *span, keys))

    def before(self, span: Span, keys: np.ndarray) -> Span:
        return self.up_to(span, np.nextafter(keys, -np.inf))

    def with_other(self, span: Span, others: np.ndarray) -> Span:
        """For runs that are in the order of their other ends."""
        starts, ends = (ends_in_time(self.others, *span, others + step) for step in (-0.5, 0.0))
        return Span(starts, ends)

    def total(self, span: Span) -> np.ndarray:
        return self.sums[span.ends] - self.sums[span.starts]


@dataclass(frozen=True)
class Incidence:
    indptr: np.ndarray
    values: np.ndarray  # each edge's term of the sums
    by_key: Ordered
    by_other: Ordered

    @classmethod
    def of(cls, graph: GraphView, evidence: Evidence) -> "Incidence":
        """It is made in pieces, into mapped files."""
        store, width = graph.store, 1 + len(evidence.centres) + len(evidence.amounts)
        blocks = (np.arange(*span) for span in ranges(0, store.nodes.count, _ROWS_PER_LOOKUP))
        own = spilled(_terms(GraphView(store, graph.features), evidence, edges) for edges in blocks)
        values = own["values"].reshape(-1, width)
        arrays = spilled(_pieces(store, own["keys"], values))
        by_key, by_other = (
            Ordered(arrays[f"{by} keys"], arrays[f"{by} others"], arrays[by].reshape(-1, width))
            for by in ("key", "other")
        )
        return cls(offsets_of(arrays["lengths"]), values, by_key, by_other)

    def run(self, nodes: np.ndarray, role: int | np.ndarray) -> Span:
        """A node below 0 is new, and has no edges."""
        runs = np.where(nodes < 0, 0, 2 * nodes + role)
        return Span(self.indptr[runs], self.indptr[runs + (nodes >= 0)])


def keys_of(graph: GraphView, edges: np.ndarray) -> np.ndarray:
    """For ascending edges, which may be new."""
    store, additions = graph.store, graph.additions
    asked, count = store.nodes, store.nodes.count
    stored, new = edges[edges < count], edges[edges >= count] - count
    if store.is_timed(asked):
        times = store.values_at(asked, TIME, stored)
        return np.append(times, additions.times[asked.name][new] if len(new) else []).astype(float)
    ids = store.ids(asked).take(stored).to_numpy()
    ids = np.append(ids, additions.new_ids[asked.name].take(new)) if len(new) else ids
    return ((ids >> 1) % FOLDS).astype(float)


def _terms(graph: GraphView, evidence: Evidence, edges: np.ndarray) -> Arrays:
    is_known, labels = evidence.labels_of(graph.store, edges)
    columns = [is_known[:, None], labels]
    if evidence.amounts:
        columns.append(graph.features_of(graph.store.nodes, edges)[:, evidence.amounts])
    values = np.rint(np.hstack(columns, dtype=float).clip(-_LARGEST_VALUE, _LARGEST_VALUE) * UNIT)
    return {"keys": keys_of(graph, edges), "values": values.astype(np.int32).ravel()}


def _pieces(store: GraphStore, keys: np.ndarray, values: np.ndarray) -> Iterator[Arrays]:
    """The store's symmetric graph has each node's labelled edges among its neighbours."""
    first, neighbours = store.offset(store.nodes), store.topology().symmetric
    ends = [
        (store.incoming(edges).indices, store.offset(store.node_type(edges.src)))
        for edges in store.edges_into(store.nodes)
    ]
    total = np.zeros(values.shape[1], np.int64)
    yield {"key": total, "other": total}
    for start, stop in neighbours.spans(_EDGES_PER_PIECE):
        if start >= first:  # The labelled edges are the last type.
            return
        rows = neighbours.rows_in(start, stop := min(stop, first))
        is_edge = rows.indices >= first
        nodes, edges = rows.row_of_each_entry()[is_edge] + start, rows.indices[is_edge] - first
        both = np.stack([indices[edges].astype(np.int64) + offset for indices, offset in ends])
        roles, places = np.nonzero(both == nodes)
        runs, edges = 2 * (nodes[places].astype(np.int64) - start) + roles, edges[places]
        own, others = keys[edges], both[1 - roles, places].astype(float)
        piece = {"lengths": np.bincount(runs, minlength=2 * (stop - start))}
        for by, columns in (("key", (others, own, runs)), ("other", (own, others, runs))):
            order = np.lexsort(columns)
            sums = total + values[edges[order]].cumsum(0, np.int64)
            piece |= {by: sums.ravel(), f"{by} keys": own[order], f"{by} others": others[order]}
        total = sums[-1] if len(sums) else total
        yield piece
