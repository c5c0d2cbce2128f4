"""A link model: each type's inputs brought to one width, and an encoder over all nodes."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from raygraph.models.base import Model
from raygraph.models.heads import Regression
from raygraph.models.signature import NodeInput, Signature
from raygraph.seams.task import Encoder
from raygraph.store.schema import PLAIN_NODES
from raygraph.tasks.links.batch import TypeRows
from raygraph.tasks.links.head import LinkHead, prior

_EMBEDDING_STD = 0.01  # Links reach all embeddings, and need them to differ from the start.


class LinkModel(Model):
    """The encoder is built as a node model whose outputs are as wide as its features."""

    task: LinkHead

    def __init__(self, signature: Signature, head: LinkHead, encoder: Encoder) -> None:
        width = signature.num_outputs
        super().__init__(signature, head, width, _EMBEDDING_STD)
        self.projections = nn.ModuleList(
            nn.Linear(given.size, width) if given.kind == "features" else nn.Identity()
            for given in signature.inputs
        )
        # Lightning and DDP need a dense weight, which LightGCN on sampled embeddings would lack.
        self.anchor = nn.Parameter(torch.zeros(1))
        united = NodeInput(name=PLAIN_NODES, kind="features", size=width, columns=[])
        plain = Signature(
            inputs=[united], edge_types=None, node_type=PLAIN_NODES, num_outputs=width
        )
        self.encoder = encoder(plain, Regression(width))  # Stored weights have that unused head.

    @property
    def is_quicker_sparse(self) -> bool:
        return self.encoder.is_quicker_sparse

    def with_sparse_edges(self, batch: Any) -> Any:
        return self.encoder.with_sparse_edges(batch) if "edge_index" in batch else batch

    def inputs_of(self, rows: Mapping[str, TypeRows]) -> Tensor:
        by_type: dict[str, Tensor] = {}
        for given, layer, project in zip(
            self.signature.inputs, self.inputs, self.projections, strict=True
        ):
            own = project(layer(rows[given.name], len(rows[given.name].n_id))).float()
            by_type[given.name] = own + by_type[given.name] if given.name in by_type else own
        x = torch.cat(list(by_type.values()))
        places = torch.cat([rows[name].places for name in by_type])
        return torch.empty_like(x).index_copy(0, places, x)

    def embed(self, batch: Any) -> tuple[Tensor, Tensor]:
        """The vectors of a graph's first nodes."""
        graph = copy.copy(batch)
        graph.x = self.inputs_of(graph.rows)
        return self.encoder.embed(graph)

    def loss(self, batch: Any, graph: Any) -> Tensor:
        if not batch.num_links:  # DDP needs a gradient for each weight.
            weights = (each.flatten()[:1] for each in self.parameters() if each.requires_grad)
            return 0 * torch.cat(list(weights)).sum()
        vectors, offsets = self(graph), prior(batch.popularity) - batch.log_chance
        ends = (vectors.index_select(0, nodes) for nodes in (batch.src, batch.dst))
        return self.task.softmax_loss(next(ends), next(ends), offsets) + 0 * self.anchor[0]
