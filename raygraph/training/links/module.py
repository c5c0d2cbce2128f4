"""How a link model is trained, and scored between epochs."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from raygraph import progress
from raygraph.batching.settings import Neighbors
from raygraph.runtime.choice import choose_runtime
from raygraph.streaming.loader import Loader
from raygraph.training.links.batch import whole_graph
from raygraph.training.links.model import LinkModel
from raygraph.training.links.pipeline import LinkPipeline
from raygraph.training.links.ranker import Ranker, asked_sources
from raygraph.training.module import StockModule
from raygraph.training.tasks import Metrics

if TYPE_CHECKING:
    from raygraph.training.job import Job


class LinkModule(StockModule):
    model: LinkModel

    def __init__(
        self,
        model: LinkModel,
        job: "Job",
        loaders: list[Loader],
        on_epoch: Callable[[Metrics], None],
    ) -> None:
        assert isinstance(job.splits, LinkPipeline)
        self._is_sampled = isinstance(job.setup.batching, Neighbors)
        super().__init__(model, job.setup.fit, loaders, on_epoch, by_rows=self._is_sampled)
        self._job, self._stage = job, job.splits.stages["val"]

    def on_train_epoch_end(self) -> None:
        """Each rank computes all vectors, and ranks for its share of a fixed sample of sources."""
        if len(sample := asked_sources(self._stage.get(), sample=True)):
            job, own = self._job, sample[self.trainer.global_rank :: self.trainer.world_size]
            ranker = Ranker(job.setup, job.store, job.features, self._stage, self.model.eval())
            with progress.redirected(lambda _: None, stages=False):
                sums = ranker.sums(choose_runtime("local"), 1, own, job.setup.problem.link_settings)
            self._sums["val"] = torch.tensor(sums[0])
            self.model.train()
        super().on_train_epoch_end()

    def _score(self, split: str, batch: Any) -> Tensor:
        loss = self.model.loss(batch, batch if self._is_sampled else self._whole_graph)
        count = loss.new_full((), batch.num_links, dtype=torch.float64)
        self._add(split, torch.stack([loss.detach() * count, count]))
        return loss

    @cached_property
    def _whole_graph(self) -> Any:
        graph = whole_graph(self._job.store, self._job.features, self._stage.get())
        return self.model.with_sparse_edges(graph).to(self.device)
