"""A graph as a forward pass reads it: the store, with any changes laid over it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from raygraph.bounded import check_work
from raygraph.importing.additions import Additions
from raygraph.kernels.csr import CSR, offsets_of
from raygraph.models.edge_inputs import EdgeInputs, EdgeValues
from raygraph.runtime.interface import Features
from raygraph.store.graph import GraphStore
from raygraph.store.plan import Arrays
from raygraph.store.schema import FEATURES, EdgeType, NodeType

LAYER_TABLES = "layer"  # The hidden rows of depth 2 are in tables whose names start "layer2-".


@dataclass(frozen=True)
class GraphView:
    """Each method takes ascending, distinct nodes. New ones are numbered on from the stored."""

    store: GraphStore
    features: Features
    additions: Additions = field(default_factory=Additions)

    def incoming(self, edges: EdgeType, nodes: np.ndarray) -> CSR:
        """A row of senders for each node. `indptr` may start anywhere in `indices`."""
        stored = self.store.incoming(edges)
        (places, senders), lengths = self._added(edges, nodes), self._lengths(edges, nodes)
        check_work(int(lengths.sum()))
        is_plain = not len(places) and edges.key not in self.additions.removed
        if is_plain and nodes[-1] < stored.num_rows and len(nodes) == nodes[-1] - nodes[0] + 1:
            return CSR(stored.indptr[nodes[0] : nodes[-1] + 2], stored.indices)
        entries = stored.indices[self._ids(edges, nodes)].astype(np.int64)
        entries = np.insert(entries, offsets_of(lengths)[places], senders)
        return CSR(offsets_of(lengths + np.bincount(places, minlength=len(nodes))), entries)

    def edge_values(self, edges: EdgeType, nodes: np.ndarray, inputs: EdgeInputs) -> EdgeValues:
        """For the edges of `incoming`, in their order."""
        ids, rows = self.stored_edges(edges, nodes, inputs.columns)
        stored = inputs.of(edges.key, rows, len(ids))
        if (pairs := self.additions.edges.get(edges.key)) is None:
            return stored
        added = inputs.of(edges.key, self.additions.edge_columns[edges.key], pairs.shape[1])
        return EdgeValues(*map(partial(self.with_added, edges, nodes), stored, added))

    def stored_edges(
        self, edges: EdgeType, nodes: np.ndarray, columns: Collection[str]
    ) -> tuple[np.ndarray, Arrays]:
        """The ids of the stored edges into the nodes, and those of the columns that they have."""
        ids = self._ids(edges, nodes)
        attributes = [each for each in edges.attributes if each.name in columns]
        return ids, self.features.lookup(edges, attributes, ids).result() if attributes else {}

    def with_added(
        self, edges: EdgeType, nodes: np.ndarray, stored: np.ndarray, added: np.ndarray
    ) -> np.ndarray:
        """A value for each edge of `incoming`, from those of `stored_edges` and the new edges."""
        starts = offsets_of(self._lengths(edges, nodes))
        is_own = np.isin(self.additions.edges[edges.key][1], nodes)
        return np.insert(stored, starts[self._added(edges, nodes)[0]], added[is_own])

    def in_degree(self, edges: EdgeType, nodes: np.ndarray) -> np.ndarray:
        added = np.bincount(self._added(edges, nodes)[0], minlength=len(nodes))
        return added + self._lengths(edges, nodes)

    def loops(self, edges: EdgeType, nodes: np.ndarray) -> np.ndarray:
        stored = self.store.incoming(edges)
        known = nodes[nodes < stored.num_rows]
        places, senders = self._added(edges, nodes)
        count = np.bincount(places[senders == nodes[places]], minlength=len(nodes))
        count[: len(known)] += stored.search(known, known + 1) - stored.search(known, known)
        return count

    def features_of(self, kind: NodeType, nodes: np.ndarray) -> np.ndarray:
        """float32, with a row for each node."""
        from raygraph.tensors import from_stored  # Loads torch, which a driver can spare.

        (attribute,) = (each for each in kind.attributes if each.name == FEATURES)
        known = nodes[nodes < kind.count]
        stored = self.features.lookup(kind, [attribute], known).result()[FEATURES]
        rows = from_stored(stored, attribute.dtype).float().numpy()  # numpy's own is much slower.
        rows = rows.reshape(len(known), attribute.width)
        if kind.name not in self.additions.features:
            return rows
        given, values = self.additions.features[kind.name]
        rows = np.pad(rows, ((0, len(nodes) - len(known)), (0, 0)))
        _, places, among_given = np.intersect1d(
            nodes, given, assume_unique=True, return_indices=True
        )
        rows[places] = values[among_given]
        return rows

    def _ids(self, edges: EdgeType, nodes: np.ndarray) -> np.ndarray:
        stored, removed = self.store.incoming(edges), self.additions.removed.get(edges.key)
        ids = stored.places_of(nodes[nodes < stored.num_rows])
        return ids if removed is None else ids[~np.isin(ids, removed)]

    def _lengths(self, edges: EdgeType, nodes: np.ndarray) -> np.ndarray:
        stored, removed = self.store.incoming(edges), self.additions.removed.get(edges.key)
        if removed is None:
            return stored.lengths_of(nodes)
        ends = stored.indptr.searchsorted(np.unique(removed), "right") - 1
        return stored.lengths_of(nodes) - (
            ends.searchsorted(nodes, "right") - ends.searchsorted(nodes)
        )

    def _added(self, edges: EdgeType, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For the new edges into these nodes: the places among them, ascending, and senders."""
        src, dst = self.additions.edges.get(edges.key, np.empty((2, 0), np.int64))
        places = nodes.searchsorted(dst).clip(max=len(nodes) - 1)
        return places[nodes[places] == dst], src[nodes[places] == dst]
