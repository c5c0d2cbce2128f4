"""The training labels, which a model may read of other nodes than the one that it predicts.

A run stores them with their nodes' ids. So a newer graph needs no labels, and no label of any graph
that is predicted can reach a prediction.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raygraph.batching.schedule import mixed
from raygraph.importing.ids import rows_of
from raygraph.store.graph import GraphStore
from raygraph.store.plan import Arrays
from raygraph.store.schema import EdgeType, NodeType

FOLDS = 4
MOST_LABEL_COLUMNS = 128

_WITNESSES, _LEAST_SHARE_OF_EDGES = 256, 0.25


@dataclass(frozen=True)
class KnownLabels:
    """For the nodes of one graph.

    Attributes:
        nodes: The labelled ones, ascending.
        labels: A class's column or -1, or else `[nodes, width]` numbers.
        folds: Each node's, which is the same on every graph.
        outputs: For each column, the model's output that it is about.
    """

    nodes: np.ndarray
    labels: np.ndarray
    folds: np.ndarray
    outputs: np.ndarray

    @classmethod
    def of(
        cls, nodes: np.ndarray, y: np.ndarray, width: int, *, are_classes: bool
    ) -> "KnownLabels":
        """Of very many classes, only the most common have a column."""
        folds = (mixed(np.arange(1, len(nodes) + 1, dtype=np.uint64)) % FOLDS).astype(np.int8)
        if are_classes:
            common = np.argsort(-np.bincount(y, minlength=width), kind="stable")
            outputs, columns = np.sort(common[:MOST_LABEL_COLUMNS]), np.full(width, -1, np.int16)
            columns[outputs] = np.arange(len(outputs))
            return cls(nodes, columns[y], folds, outputs)
        values = y.reshape(len(y), width)[:, :MOST_LABEL_COLUMNS].astype(np.float64)
        counts = np.isfinite(values).sum(0).clip(1)
        values = np.nan_to_num(values - np.nansum(values, 0) / counts)
        spread = np.sqrt(np.square(values).sum(0) / counts)
        labels = (values / np.where(spread > 0, spread, 1)).astype(np.float32)
        return cls(nodes, labels, folds, np.arange(values.shape[1]))

    def rows(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A row for each node, whose last column is 1 if its label is known; and its fold or -1."""
        rows, folds = (
            np.zeros((len(nodes), len(self.outputs) + 1), np.float32),
            np.full(len(nodes), -1),
        )
        places = self.nodes.searchsorted(nodes)
        own = np.flatnonzero(places < len(self.nodes))
        own = own[self.nodes[places[own]] == nodes[own]]
        labels, folds[own] = self.labels[places[own]], self.folds[places[own]]
        if labels.ndim == 1:
            rows[own, labels] = 1  # -1 is the last column.
        else:
            rows[own, :-1] = labels
        rows[own, -1] = 1
        return rows, folds

    def stored(self, store: GraphStore, kind: NodeType) -> Arrays:
        ids = _as_bytes(id=store.ids(kind).take(self.nodes))
        arrays = {"ids": ids, "witnesses": _witnesses(store, kind)}
        return arrays | {name: np.array(values) for name, values in vars(self).items()}

    @classmethod
    def load(
        cls, arrays: Mapping[str, np.ndarray], store: GraphStore, kind: NodeType, *, is_own: bool
    ) -> "KnownLabels":
        """On another graph, the nodes with the same ids have them, if those are the same nodes."""
        nodes = arrays["nodes"]
        if not is_own:
            nodes = _numbers(store, kind, _from_bytes(arrays["ids"])["id"])
            nodes = nodes if has_the_same_nodes(arrays, store, kind) else np.full(len(nodes), -1)
        order = np.argsort(nodes, kind="stable")[np.count_nonzero(nodes < 0) :]
        return cls(nodes[order], arrays["labels"][order], arrays["folds"][order], arrays["outputs"])


def has_the_same_nodes(arrays: Mapping[str, np.ndarray], store: GraphStore, kind: NodeType) -> bool:
    """Two unrelated graphs can both number their nodes from 0. They then share few edges.

    This looks for a sample of the run's edges, among those whose two ids the graph has.
    """
    if (edges := _witness_type(store, kind)) is None:
        return True
    ends, found = _from_bytes(arrays["witnesses"]), []
    src = _numbers(store, store.node_type(edges.src), ends["src"])
    dst = _numbers(store, kind, ends["dst"])
    for sender, receiver in zip(src, dst, strict=True):
        if sender >= 0 and receiver >= 0:
            found.append(sender in store.incoming(edges).entries_of(np.array([receiver])))
    return _LEAST_SHARE_OF_EDGES * len(found) <= sum(found)


def _witness_type(store: GraphStore, kind: NodeType) -> EdgeType | None:
    into = [edges for edges in store.edge_types if edges.dst == kind.name]
    return min(into, key=lambda edges: edges.key, default=None)


def _witnesses(store: GraphStore, kind: NodeType) -> np.ndarray:
    ends = {"src": pa.nulls(0), "dst": pa.nulls(0)}
    if (edges := _witness_type(store, kind)) is not None:
        incoming = store.incoming(edges)
        ids = np.arange(0, edges.count, max(edges.count // _WITNESSES, 1))
        ends["src"] = store.ids(store.node_type(edges.src)).take(incoming.indices[ids])
        ends["dst"] = store.ids(kind).take(incoming.indptr.searchsorted(ids, "right") - 1)
    return _as_bytes(**ends)


def _numbers(store: GraphStore, kind: NodeType, ids: pa.Array) -> np.ndarray:
    return np.array(rows_of(ids, store.ids(kind)).fill_null(-1), np.int64)


def _as_bytes(**columns: pa.Array) -> np.ndarray:
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8).copy()


def _from_bytes(array: np.ndarray) -> dict[str, pa.Array]:
    (table := pa.ipc.open_stream(pa.py_buffer(array)).read_all()).validate(full=True)
    return {name: table[name].combine_chunks() for name in table.column_names}
