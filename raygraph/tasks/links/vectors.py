"""Every node's vector, by exact inference over a stage's graph."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from raygraph.batching.link_graph import Stage
from raygraph.errors import RaygraphError
from raygraph.inference.forward import Forward
from raygraph.inference.layered import Block
from raygraph.inference.view import GraphView
from raygraph.kernels.csr import CSR
from raygraph.runtime.interface import Features, HiddenRows
from raygraph.store.graph import GraphStore
from raygraph.store.schema import FEATURES, PLAIN_EDGES, EdgeType, NodeType
from raygraph.streaming.link_supplier import rows_by_type
from raygraph.tasks.links.batch import TypeRows, type_rows, whole_graph
from raygraph.tasks.links.model import LinkModel

VECTORS = "vectors"  # the name of their table among the hidden rows

# Two unit vectors on this grid have a dot product that float32 holds exactly, in any order of
# summing. So a score is the same in every block and on every worker, and equal vectors tie.
_STEPS = 1 << 11


@dataclass(frozen=True)
class _United:
    """What `Forward` reads of a store, for one with a single type."""

    context: CSR

    @cached_property
    def edge_types(self) -> list[EdgeType]:
        src, name, dst = PLAIN_EDGES
        return [EdgeType(name=name, src=src, dst=dst, folder="edges", count=0)]

    def node_type(self, name: str) -> NodeType:
        return NodeType(name=name, folder="nodes", count=self.context.num_rows)

    def incoming(self, edges: EdgeType) -> CSR:
        return self.context


@dataclass(frozen=True, kw_only=True)
class Vectors(GraphView):
    """The stage's graph as the encoder reads it: one type, whose features are the inputs."""

    model: LinkModel
    typed: GraphStore
    stage: Stage

    @staticmethod
    def of(model: LinkModel, store: GraphStore, features: Features, stage: Stage) -> "Vectors":
        united: Any = _United(stage.context)
        return Vectors(united, features, model=model, typed=store, stage=stage)

    def forward(self) -> Forward | None:
        return Forward.of(self.model.encoder, self)

    @torch.inference_mode()
    def all_at_once(self) -> Block:
        """For an encoder that does not offer its layers."""
        graph = whole_graph(self.typed, self.features, self.stage).to(self._device)
        values = self.model(graph)[torch.from_numpy(self.stage.places).to(self._device)]
        return Block(np.arange(len(values)), values, values[:, :0])

    def features_of(self, kind: NodeType, nodes: np.ndarray) -> np.ndarray:
        rows = type_rows(self.typed.node_types, rows_by_type(self.typed, self.features, nodes))
        moved = {name: TypeRows._make(self._moved(each)) for name, each in rows.items()}
        return self.model.inputs_of(moved).cpu().numpy()

    @property
    def _device(self) -> torch.device:
        return next(self.model.parameters()).device

    def _moved(self, rows: TypeRows) -> Iterator[Tensor | None]:
        return (None if each is None else each.to(self._device) for each in rows)

    @torch.inference_mode()
    def keep(self, block: Block, hidden: HiddenRows) -> None:
        """Puts the nodes' vectors into the table `VECTORS`.

        A node with neither edges nor features has nothing to go by, so its vector is 0. So is
        that of a node which has not appeared yet.
        """
        nodes, values, _ = block
        if not values.isfinite().all():
            raise RaygraphError(
                "The model's vectors are not finite. Lower --lr, or check the features for "
                "extreme values."
            )
        rows = (normalize(values.float()) * _STEPS).round().div(_STEPS).cpu().numpy()
        rows[~self.stage.is_present[nodes]] = 0
        context = self.stage.context
        is_alone = context.indptr[nodes] == context.indptr[nodes + 1]
        for kind in self.typed.node_types:
            own = nodes - self.typed.offset(kind)
            if kind.attribute(FEATURES) is None:
                rows[is_alone & (own >= 0) & (own < kind.count)] = 0
        hidden.put(VECTORS, context.num_rows, int(nodes[0]), rows)
