"""A user's node model under a head for whole graphs, or for edges."""

import copy
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from raygraph.errors import InputError
from raygraph.models.base import Layer, Model
from raygraph.models.heads import Head, Regression
from raygraph.models.own.settings import OwnSettings
from raygraph.models.own.wrapper import OwnModel
from raygraph.models.readout import Readout
from raygraph.models.signature import NodeInput, Signature
from raygraph.models.sparse import mean_edges
from raygraph.store.schema import PLAIN_EDGES, PLAIN_NODES

_WIDTH = 64


class PooledModel(Model):
    """The user's `net` gives a vector for each node, as for a graph with one type."""

    def __init__(self, settings: OwnSettings, signature: Signature, head: Head) -> None:
        super().__init__(signature, head, _WIDTH)
        self._nodes, self._asked = (given.name for given in signature.inputs)
        widths: list[Any] = [layer.width for layer in self.inputs]
        self._within = [key for key in signature.edge_keys if key[2] == self._nodes]
        self._parts = [key for key in signature.edge_keys if key[2] == self._asked]
        given = NodeInput(name=PLAIN_NODES, kind="features", size=widths[0], columns=[])
        plain = Signature(
            inputs=[given], edge_types=None, node_type=PLAIN_NODES, num_outputs=_WIDTH
        )
        self.encoder = OwnModel(settings, plain, Regression(_WIDTH))
        size = signature.graph_size or 1
        self.readouts = nn.ModuleList(Readout(_WIDTH, _WIDTH, size) for _ in self._parts)
        self.own = nn.Linear(widths[1], _WIDTH)
        self.last = nn.Sequential(nn.ReLU(), nn.Linear(_WIDTH, signature.num_outputs))

    @staticmethod
    def suits(signature: Signature) -> bool:
        """With more types than that, the user's model gets them all."""
        within = [key for key in signature.edge_keys if key[2] != signature.node_type]
        return signature.has_parts and len(signature.inputs) == 2 and len(within) <= 1

    @property
    def net(self) -> nn.Module:
        return self.encoder.net

    def embed(self, batch: Any) -> tuple[Tensor, Tensor]:
        batch = self.with_context(copy.copy(batch))
        nodes, asked = batch[self._nodes], batch[self._asked]
        x, own = self.inputs[0](nodes, nodes.num_nodes), self.inputs[1](asked, batch.batch_size)
        edges = batch[self._within[0]].edge_index if self._within else None
        vectors, total = _Vectors(self.encoder)(x, edges), self.own(own)
        for key, readout in zip(self._parts, self.readouts, strict=True):
            members = batch[key].edge_index.as_subclass(Tensor).cpu()
            total = total + readout(vectors, mean_edges(members, len(x), batch.batch_size))
        return self.last(total), own[:, :0]

    def offered_layers(self) -> list[Layer] | None:
        return self._layers

    def check_embeddings(self, *, is_exact: bool) -> None:
        raise InputError("For graphs and edges, --embeddings needs a stock model.")

    @cached_property
    def _layers(self) -> list[Layer] | None:
        if (inner := self.encoder.offered_layers()) is None:
            return None
        waits = {self._asked: nn.Identity()}
        layers = [
            Layer(
                {**waits},
                {self._within[0]: layer.convs[PLAIN_EDGES]},
                {self._nodes: layer.after[PLAIN_NODES], **waits},
            )
            for layer in inner
            if self._within
        ] or [
            Layer(
                {self._nodes: _Vectors(self.encoder), **waits},
                {},
                {self._nodes: nn.Identity(), **waits},
            )
        ]
        readouts = dict(zip(self._parts, self.readouts, strict=True))
        return [*layers, Layer({self._asked: self.own}, readouts, {self._asked: self.last})]


class _Vectors(nn.Module):
    def __init__(self, encoder: OwnModel) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, x: Tensor, edges: Tensor | None = None) -> Tensor:
        """Timed edges pass no messages, so the user's model then gets none."""
        edges = x.new_zeros(2, 0).long() if edges is None else edges
        return self.encoder(
            SimpleNamespace(x=x, edge_index=edges, num_nodes=len(x), batch_size=len(x))
        )
