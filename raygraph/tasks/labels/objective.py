"""What a network is trained on when it predicts labels."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from raygraph.models.base import Model
from raygraph.models.heads import Head, Regression
from raygraph.models.statistics import moments
from raygraph.runtime.ranks import Place
from raygraph.store.graph import GraphStore

if TYPE_CHECKING:
    from raygraph.tasks.labels.task import NodeTask


@dataclass(frozen=True)
class LabelObjective:
    model: Model
    uses_every_node = False

    def __call__(self, batch: Any) -> tuple[Tensor, Tensor]:
        out, y = self.model(batch).float(), self.model.nodes_of(batch).y[: batch.batch_size]
        loss = self.model.head.loss(out, y)
        with torch.no_grad():
            return loss, self.model.head.sums(loss, out, y)

    def validation_sums(self, place: Place) -> None:
        """Validation has batches of its own."""


def fit_head(head: Head, task: "NodeTask", store: GraphStore, *, is_new: bool) -> None:
    """Sets its class weights, and the scales of a new one. Every rank has to call this."""
    if is_new and isinstance(head, Regression):
        target, training = (
            np.asarray(store.target(store.nodes)),
            store.labelled(store.nodes, "train"),
        )
        # About one of the labels, since the squares of large ones would swallow their spread.
        origin = np.nan_to_num(target[training[0]]) * task.labels.is_precise
        mean, std = moments(
            lambda ids: torch.tensor(target[ids] - origin), training, task.labels.width
        )
        head.standardize(mean + torch.tensor(origin), std)
    if task.settings.class_weight is not None:
        head.class_weights = torch.tensor(task.labels.balanced_weights(store))
