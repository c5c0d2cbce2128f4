"""What the network of `--model auto` reads of a node beside its features."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from raygraph.errors import InputError
from raygraph.inference.known import KnownLabels
from raygraph.inference.structure import structure_of
from raygraph.inference.view import GraphView
from raygraph.models.signature import Signature
from raygraph.store.columns import ranges
from raygraph.store.row_files import spilled
from raygraph.store.schema import NodeType

_NODES_PER_BLOCK = 8192


@dataclass(frozen=True)
class Context:
    """A node's row has its edges' counts and statistics, and then any known label."""

    signature: Signature
    graph: GraphView
    known: KnownLabels
    _tables: dict[str, np.ndarray] = field(default_factory=dict)

    def of(self, graph: GraphView, kind: NodeType, nodes: np.ndarray) -> np.ndarray:
        """For ascending nodes of a graph that may have new rows."""
        rows = structure_of(graph, self.signature, kind, nodes)
        return self._with_labels(rows, kind.name, nodes)

    def in_batch(self, name: str, nodes: np.ndarray, num_outputs: int) -> np.ndarray:
        """The batch's outputs come first, and their labels are hidden."""
        if name not in self._tables:  # Batches share most of their nodes, so it is made once.
            kind = self.graph.store.node_type(name)
            blocks = (np.arange(*span) for span in ranges(0, kind.count, _NODES_PER_BLOCK))
            rows = (
                {name: structure_of(self.graph, self.signature, kind, b).ravel()} for b in blocks
            )
            self._tables[name] = spilled(rows)[name].reshape(kind.count, -1)
        visible = np.where(np.arange(len(nodes)) < num_outputs, -1, nodes)
        return self._with_labels(self._tables[name][nodes], name, visible)

    def check_batch(self, name: str, nodes: np.ndarray, marks: np.ndarray) -> None:
        """Refuses the nodes of another graph, by their degrees or the targets' times."""
        store = self.graph.store
        kind = store.node_type(name)
        marks_of = (
            store.times(kind).take if self.signature.history else partial(store.in_degree, kind)
        )
        if nodes.max(initial=-1) >= kind.count or np.any(marks_of(nodes) != marks):
            raise InputError(
                f"The model reads {store.location} beside each batch, and this batch is of another "
                "graph. Get the module for that graph with run.model(graph)."
            )

    def _with_labels(self, rows: np.ndarray, name: str, nodes: np.ndarray) -> np.ndarray:
        if name != self.signature.node_type or not self.signature.label_width:
            return rows
        return np.hstack([rows, self.known.rows(nodes)[0]])
