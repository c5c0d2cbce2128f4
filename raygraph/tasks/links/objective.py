"""What a network is trained on when it predicts links."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from raygraph import progress
from raygraph.batching.settings import WholeGraph
from raygraph.runtime.ranks import Place
from raygraph.runtime.workers import Workers
from raygraph.tasks.links.batch import whole_graph
from raygraph.tasks.links.ranker import Ranker, asked_sources

if TYPE_CHECKING:
    from raygraph.tasks.links.prepared import PreparedLinks


@dataclass(frozen=True)
class LinkObjective:
    prepared: "PreparedLinks"
    model: Any  # a `LinkModel`

    @property
    def uses_every_node(self) -> bool:
        return isinstance(self.prepared.task.batching, WholeGraph)

    def __call__(self, batch: Any) -> tuple[Tensor, Tensor]:
        loss = self.model.loss(batch, self._whole_graph if self.uses_every_node else batch)
        count = loss.new_full((), batch.num_links, dtype=torch.float64)
        return loss, torch.stack([loss.detach() * count, count])

    def validation_sums(self, place: Place) -> Tensor | None:
        """Each rank computes all vectors, and ranks for its share of a fixed sample of sources."""
        prepared, (rank, world_size) = self.prepared, place
        stage, settings = prepared.stages["val"], prepared.task.settings
        if not len(sample := asked_sources(stage.get(), sample=True)):
            return None
        self.model.eval()
        ranker = Ranker(settings, prepared.store, prepared.features, stage, self)
        with progress.redirected(lambda _: None, stages=False):
            sums = ranker.sums(Workers.here(), sample[rank::world_size], settings)
        self.model.train()
        return torch.tensor(sums[0].sum(0))

    @cached_property
    def _whole_graph(self) -> Any:
        prepared, device = self.prepared, next(self.model.parameters()).device
        graph = whole_graph(prepared.store, prepared.features, prepared.stages["val"].get())
        return self.model.with_sparse_edges(graph).to(device)
