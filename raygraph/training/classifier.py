"""How a stock model is trained and scored."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data

from raygraph.errors import RaygraphError
from raygraph.training.lightning import pl
from raygraph.training.models import StockModel
from raygraph.training.settings import FitSettings

Metrics = dict[str, float]


class NodeClassifier(pl.LightningModule):
    """Keeps the weights of the epoch with the best validation accuracy, or else of the last.

    Metrics are sums over all ranks divided by the number of nodes, so every rank sees the same.
    """

    def __init__(
        self, model: StockModel, settings: FitSettings, on_epoch: Callable[[Metrics], None]
    ) -> None:
        super().__init__()
        self.model = model
        self.history: list[Metrics] = []
        self.best: Metrics = {}
        self.best_weights: dict[str, Tensor] = {}
        self.test_metrics: Metrics = {}
        self._settings, self._on_epoch = settings, on_epoch
        self._sums: dict[str, list[Tensor]] = {}
        self._epoch_start = 0.0

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(
            [parameter for parameter in self.parameters() if parameter.requires_grad],
            lr=self._settings.lr,
            weight_decay=self._settings.weight_decay,
            fused=True,
        )
        steps = int(self.trainer.estimated_stepping_batches)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def training_step(self, batch: Data, batch_idx: int) -> Tensor:
        return self._score("train", batch) * batch.loss_weight

    def validation_step(self, batch: Data, batch_idx: int) -> None:
        self._score("val", batch)

    def test_step(self, batch: Data, batch_idx: int) -> None:
        self._score("test", batch)

    def on_train_epoch_start(self) -> None:
        self._epoch_start = time.perf_counter()

    def on_train_epoch_end(self) -> None:
        """Lightning calls this after the epoch's validation."""
        metrics: Metrics = {"epoch": self.current_epoch + 1}
        for split in list(self._sums):
            metrics |= self._reduce(split)
        metrics["seconds"] = time.perf_counter() - self._epoch_start
        if not all(math.isfinite(value) for value in metrics.values()):
            raise RaygraphError(
                f"The loss is not finite in epoch {metrics['epoch']}, so training has diverged. "
                "Lower --lr."
            )
        self.history.append(metrics)
        if not self.best or _merit(metrics) > _merit(self.best):
            self.best = metrics
            weights = self.model.state_dict()
            self.best_weights = {name: weights[name].to("cpu", copy=True) for name in weights}
        self._on_epoch(metrics)

    def on_test_epoch_end(self) -> None:
        self.test_metrics = self._reduce("test")

    def _score(self, split: str, batch: Data) -> Tensor:
        logits, y = self.model(batch), batch.y[: batch.batch_size]
        loss = cross_entropy(logits, y)
        correct = (logits.argmax(1) == y).sum()
        sums = torch.stack([loss.detach() * len(y), correct, correct.new_tensor(len(y))])
        self._sums.setdefault(split, []).append(sums)
        return loss

    def _reduce(self, split: str) -> Metrics:
        own = torch.stack(self._sums.pop(split)).double().sum(0)
        loss, correct, count = self.trainer.strategy.reduce(own, reduce_op="sum").tolist()
        return {
            f"{split}_loss": loss / count,
            f"{split}_accuracy": correct / count,
            f"{split}_nodes": int(count),
        }


def _merit(metrics: Metrics) -> tuple[float, ...]:
    if "val_accuracy" not in metrics:
        return (metrics["epoch"],)
    return metrics["val_accuracy"], -metrics["val_loss"]
