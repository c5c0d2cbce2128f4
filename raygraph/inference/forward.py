"""A model's forward pass for any nodes, one layer at a time.

Depth 0 is the inputs, and depth `d` what layer `d` gives. Between two depths, rows wait in tables.
"""

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raygraph.inference.device_rows import rows_on
from raygraph.inference.halves import HALVES, INPUT, Halves
from raygraph.inference.incoming import Incoming
from raygraph.inference.layered import Block, Tables
from raygraph.inference.view import LAYER_TABLES, GraphView
from raygraph.models.base import Layer, Model
from raygraph.store.schema import EdgeType, NodeType

_NODES_PER_BLOCK = 8192


class Forward:
    """Holds no state that changes, so threads can share one."""

    def __init__(self, model: Model, layers: list[Layer], graph: GraphView) -> None:
        self._model, self._layers, self._graph = model, layers, graph
        self._on = rows_on(next(model.parameters()).device)
        by_key = {edges.key: edges for edges in graph.store.edge_types}
        self._convs: list[list[tuple[EdgeType, Halves]]] = [
            [(by_key[key], HALVES[type(conv)](conv)) for key, conv in layer.convs.items()]
            for layer in layers
        ]

    @classmethod
    def of(cls, model: Model, graph: GraphView) -> "Forward | None":
        """None if the model does not offer its layers, or one of them has no two halves."""
        layers = model.offered_layers() or []
        convs = [conv for layer in layers for conv in layer.convs.values()]
        is_known = all(type(conv) in HALVES for conv in convs)
        return cls(model, layers, graph) if layers and is_known else None

    @property
    def depth(self) -> int:
        return len(self._layers)

    @property
    def types(self) -> list[list[NodeType]]:
        """For each depth, the node types that have values. The last has the predicted one alone."""
        by_depth = self._model.signature.types_at(self.depth)
        return [[self._graph.store.node_type(name) for name in names] for names in by_depth]

    def edges_into(self, depth: int, kind: NodeType) -> list[EdgeType]:
        return [edges for edges, _ in self._convs[depth - 1] if edges.dst == kind.name]

    def blocks(
        self, depth: int, kind: NodeType, nodes: np.ndarray, tables: Tables
    ) -> Iterator[Block]:
        """The nodes' values at that depth. `tables` has what `to_keep` gave at the one before."""
        for start in range(0, len(nodes), _NODES_PER_BLOCK):
            yield self._block(depth, kind, nodes[start : start + _NODES_PER_BLOCK], tables)

    @torch.inference_mode()
    def to_keep(self, depth: int, kind: NodeType, block: Block) -> dict[str, np.ndarray]:
        """By table, the rows that the next layer needs of these nodes."""
        kept = {}
        if depth and kind.name in self._layers[depth].after:  # Inputs are read again instead.
            kept[_table(depth, kind, None, INPUT)] = block.values
        for edges, conv in self._convs[depth]:
            if edges.src == kind.name:
                sent = conv.send(block.values, partial(self._loops, edges, block.nodes))
                kept |= {_table(depth, kind, edges, column): rows for column, rows in sent.items()}
        return {name: rows.cpu().numpy() for name, rows in kept.items()}

    @torch.inference_mode()
    def _block(self, depth: int, kind: NodeType, nodes: np.ndarray, tables: Tables) -> Block:
        if depth == 0 or (depth == 1 and not self._keeps_inputs(kind)):
            x = self._inputs(kind, nodes)
        else:
            matrix, places = self._read(tables, depth - 1, kind, None, INPUT, nodes)
            is_a_run = places[-1] - places[0] + 1 == len(places)
            rows = matrix[places[0] : places[-1] + 1] if is_a_run else matrix.take(places, axis=0)
            x = self._on.tensor(rows)
        if depth == 0:
            return Block(nodes, x, x)
        layer = self._layers[depth - 1]
        terms = [layer.own[kind.name](x)] if kind.name in layer.own else []
        for edges, conv in self._convs[depth - 1]:
            if edges.dst == kind.name:
                senders = self._graph.store.node_type(edges.src)
                read = partial(self._read, tables, depth - 1, senders, edges)
                values = partial(self._graph.edge_values, edges, nodes, self._model.edge_inputs)
                senders_of = self._graph.incoming(edges, nodes)
                incoming = Incoming(nodes, senders_of, read, self._on, values)
                terms.append(conv.receive(x, incoming, partial(self._loops, edges, nodes)))
        return Block(nodes, layer.after[kind.name](sum(terms[1:], terms[0])), x)

    def _keeps_inputs(self, kind: NodeType) -> bool:
        return any(edges.src == kind.name and conv.sends_input for edges, conv in self._convs[0])

    def _inputs(self, kind: NodeType, nodes: np.ndarray) -> Tensor:
        graph, inputs = self._graph, self._model.signature.inputs
        place = [given.name for given in inputs].index(kind.name)
        fields: dict[str, Any] = {"n_id": nodes.copy()}
        if inputs[place].kind == "features":
            fields["x"] = graph.features_of(kind, nodes)
        elif inputs[place].kind == "degree":
            into = [edges for edges in graph.store.edge_types if edges.dst == kind.name]
            fields["in_degree"] = sum((graph.in_degree(e, nodes) for e in into), 0 * nodes)
        if self._model.signature.context_width(kind.name):
            fields["context"] = self._model.context.of(graph, kind, nodes)
        tensors = {name: self._on.tensor(rows) for name, rows in fields.items()}
        return self._model.inputs[place](SimpleNamespace(**tensors), len(nodes))

    def _loops(self, edges: EdgeType, nodes: np.ndarray) -> tuple[Tensor, Tensor]:
        if self._model.signature.edge_weight is None:
            degree, loops = self._graph.in_degree(edges, nodes), self._graph.loops(edges, nodes)
        else:  # Each edge counts by its weight.
            incoming = self._graph.incoming(edges, nodes)
            owners = incoming.row_of_each_entry()
            weights, _ = self._graph.edge_values(edges, nodes, self._model.edge_inputs)
            is_loop = incoming.indices[incoming.indptr[0] : incoming.indptr[-1]] == nodes[owners]
            degree, loops = (
                np.bincount(owners, weights * ~is_loop, len(nodes)),
                np.zeros(len(nodes)),
            )
        return self._on.tensor(degree).float()[:, None], self._on.tensor(loops).float()[:, None]

    @staticmethod
    def _read(
        tables: Tables,
        depth: int,
        kind: NodeType,
        edges: EdgeType | None,
        column: str,
        ids: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        return tables.gather(_table(depth, kind, edges, column), kind.count, ids)


def _table(depth: int, kind: NodeType, edges: EdgeType | None, column: str) -> str:
    """It is also a file's name. The convolutions of a layer share the table of their input."""
    owner = kind if edges is None or column == INPUT else edges
    return f"{LAYER_TABLES}{depth}-{owner.folder.replace('/', '')}-{column}"
