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
from raygraph.kernels.csr import CSR
from raygraph.runtime.interface import Features, HiddenRows
from raygraph.store.graph import GraphStore
from raygraph.store.schema import FEATURES, PLAIN_EDGES, PLAIN_NODES, EdgeType, NodeType
from raygraph.streaming.link_supplier import rows_by_type
from raygraph.training.inference.forward import Forward, layers_of
from raygraph.training.inference.view import GraphView
from raygraph.training.inference.whole import keep_rows
from raygraph.training.links.batch import TypeRows, type_rows, whole_graph
from raygraph.training.links.model import LinkModel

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
    """Fills the hidden rows piece by piece. After the last depth, they hold `VECTORS`."""

    model: LinkModel
    typed: GraphStore
    stage: Stage

    @staticmethod
    def of(model: LinkModel, store: GraphStore, features: Features, stage: Stage) -> "Vectors":
        united: Any = _United(stage.context)
        return Vectors(united, features, model=model, typed=store, stage=stage)

    @torch.inference_mode()
    def fill(self, depth: int, start: int, stop: int, hidden: HiddenRows) -> None:
        kind, encoder = self.store.node_type(PLAIN_NODES), self.model.encoder
        if (layers := layers_of(encoder)) is None:
            graph = whole_graph(self.typed, self.features, self.stage).to(self._device)
            places = torch.from_numpy(self.stage.places).to(self._device)
            self._keep(np.arange(kind.count), self.model(graph)[places], hidden)
            return
        forward = Forward(encoder, layers, self)
        blocks = forward.blocks(depth, kind, np.arange(start, stop), hidden)
        if depth < forward.depth:
            keep_rows(forward, depth, kind, blocks, hidden)
            return
        for block in blocks:
            self._keep(block.nodes, block.values, hidden)

    def features_of(self, kind: NodeType, nodes: np.ndarray) -> np.ndarray:
        rows = type_rows(self.typed.node_types, rows_by_type(self.typed, self.features, nodes))
        moved = {name: TypeRows._make(self._moved(each)) for name, each in rows.items()}
        return self.model.inputs_of(moved).cpu().numpy()

    @property
    def _device(self) -> torch.device:
        return next(self.model.parameters()).device

    def _moved(self, rows: TypeRows) -> Iterator[Tensor | None]:
        return (None if each is None else each.to(self._device) for each in rows)

    def _keep(self, nodes: np.ndarray, values: Tensor, hidden: HiddenRows) -> None:
        """A node with neither edges nor features has nothing to go by, so its vector is 0.

        So is that of a node which has not appeared yet.
        """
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


def depth_of(model: LinkModel) -> int:
    """0 for an encoder that does not offer its layers, and takes the whole graph at once."""
    return len(layers_of(model.encoder) or ())
