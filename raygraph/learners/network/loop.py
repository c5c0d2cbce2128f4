"""The training loop, as a Lightning module."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from raygraph.errors import RaygraphError
from raygraph.learners.network.embeddings import SparseUpdates
from raygraph.learners.network.patience import cool_down, learning_rate
from raygraph.learners.network.settings import FitSettings
from raygraph.learners.network.version_1 import add_earlier
from raygraph.metrics import Metrics, merit
from raygraph.models.base import Model
from raygraph.seams.task import Objective
from raygraph.streaming.lightning.package import pl
from raygraph.streaming.loader import Loader


class TrainingLoop(pl.LightningModule):
    """Keeps the weights of the epoch with the best validation score, or else of the last.

    Metrics come from sums over all ranks, so every rank sees the same.
    """

    def __init__(
        self,
        model: Model,
        objective: Objective,
        settings: FitSettings,
        loaders: list[Loader],
        on_epoch: Callable[[Metrics], None],
    ) -> None:
        super().__init__()
        self.model, self._objective = model, objective
        self.history: list[Metrics] = []
        self.best: Metrics = {}
        self.best_weights: dict[str, Tensor] = {}
        self._settings, self._loaders, self._on_epoch = settings, loaders, on_epoch
        self._sums: dict[str, Tensor] = {}
        self._mark = 0.0, 0.0
        self._cooling: tuple[int, int] | None = None
        # Where each step uses all embeddings, they are trained like any other weights.
        by_rows = torch.nn.Module() if objective.uses_every_node else model
        self._embeddings = SparseUpdates(by_rows, settings.weight_decay)

    def configure_optimizers(self) -> Any:
        return torch.optim.Adam(
            [parameter for parameter in self.parameters() if parameter.requires_grad],
            weight_decay=self._settings.weight_decay,
            fused=True,
        )

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        # From the place in the run and not from a count of steps, which depends on the workers.
        epochs_done = self.current_epoch + batch_idx / self.trainer.num_training_batches
        rate = learning_rate(self._settings, epochs_done, self._cooling)
        self.trainer.optimizers[0].param_groups[0]["lr"] = rate
        return self._score("train", batch) * batch.loss_weight

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        self._embeddings.step(optimizer.param_groups[0]["lr"], self.trainer.world_size)

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self._score("val", batch)

    def on_train_start(self) -> None:
        self._embeddings.follow_the_tables()
        self._check_patience()  # of a run that is resumed
        self._lap()

    def on_train_epoch_end(self) -> None:
        """Lightning calls this after the epoch's validation."""
        place = self.trainer.global_rank, self.trainer.world_size
        if (sums := self._objective.validation_sums(place)) is not None:
            self._sums["val"] = sums
        metrics: Metrics = {"epoch": self.current_epoch + 1}
        for split in list(self._sums):
            metrics |= self._metrics(split)
        if not all(math.isfinite(value) for value in metrics.values()):
            raise RaygraphError(
                f"The loss is not finite in epoch {metrics['epoch']}, so training has diverged. "
                "Lower --lr."
            )
        seconds, waited = self._lap()
        longest = max(
            self.trainer.strategy.all_gather(torch.tensor([waited], device=self.device)).view(-1)
        )
        metrics |= {"seconds": seconds, "data_wait_share": float(longest) / seconds}
        self.history.append(metrics)
        metric = self._settings.metric
        if merit(metrics, metric) > (merit(self.best, metric) if self.best else ()):
            self.best = metrics
            weights = self.model.state_dict()
            self.best_weights = {name: weights[name].to("cpu", copy=True) for name in weights}
        self._on_epoch(metrics)
        self._check_patience()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        sums = {split: self._total(own).cpu() for split, own in self._sums.items()}
        checkpoint["progress"] = [self.history, self.best, self.best_weights, sums]
        self._embeddings.save(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self.best, self.best_weights, sums = checkpoint["progress"]
        self._sums = {split: total * self.trainer.is_global_zero for split, total in sums.items()}
        self._embeddings.load(checkpoint)

    def _check_patience(self) -> None:
        patience, metric = self._settings.patience, self._settings.metric
        self._cooling = self._cooling or cool_down(self.history, patience, metric)
        if self._cooling is not None and len(self.history) >= self._cooling[1]:
            self.trainer.should_stop = True

    def _score(self, split: str, batch: Any) -> Tensor:
        loss, sums = self._objective(batch)
        if (before := self._sums.get(split)) is not None:
            add_earlier(sums, before)
        self._sums[split] = sums
        return loss

    def _total(self, own: Tensor) -> Tensor:
        return self.trainer.strategy.reduce(own.to(self.device, copy=True), reduce_op="sum")

    def _metrics(self, split: str) -> Metrics:
        return self.model.head.summary(split, self._total(self._sums.pop(split)).cpu())

    def _lap(self) -> tuple[float, float]:
        """The seconds since the last call, and how many of them went to waiting for batches."""
        before = self._mark
        self._mark = time.perf_counter(), sum(loader.seconds_waited for loader in self._loaders)
        return self._mark[0] - before[0], self._mark[1] - before[1]
