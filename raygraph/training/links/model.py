"""A link model: each type's inputs brought to one width, and an encoder over all nodes."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from raygraph.store.schema import PLAIN_NODES
from raygraph.training.links.batch import TypeRows
from raygraph.training.links.task import LinkTask, prior
from raygraph.training.model import Model
from raygraph.training.problem import NodeInput, Problem


class LinkModel(Model):
    """`build` makes the encoder, as a node model whose outputs are as wide as its features."""

    task: LinkTask

    def __init__(self, problem: Problem, build: Callable[[Problem], Model]) -> None:
        width = problem.num_outputs
        super().__init__(problem, width, LinkTask(problem.link_settings))
        self.projections = nn.ModuleList(
            nn.Linear(given.size, width) if given.kind == "features" else nn.Identity()
            for given in problem.inputs
        )
        # Lightning and DDP need a dense weight, which LightGCN on sampled embeddings would lack.
        self.anchor = nn.Parameter(torch.zeros(1))
        united = NodeInput(name=PLAIN_NODES, kind="features", size=width, columns=[])
        rest: dict[str, Any] = {"edge_types": None, "node_type": PLAIN_NODES, "classes": None}
        self.encoder = build(Problem(inputs=[united], task="regression", num_outputs=width, **rest))

    @property
    def is_quicker_sparse(self) -> bool:
        return self.encoder.is_quicker_sparse

    def with_sparse_edges(self, batch: Any) -> Any:
        return self.encoder.with_sparse_edges(batch) if "edge_index" in batch else batch

    def inputs_of(self, rows: Mapping[str, TypeRows]) -> Tensor:
        by_type: dict[str, Tensor] = {}
        for given, layer, project in zip(
            self.problem.inputs, self.inputs, self.projections, strict=True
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
