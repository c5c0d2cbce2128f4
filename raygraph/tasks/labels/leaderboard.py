"""A label task's leaderboard: every contender on the same held-out rows, beside a constant."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from raygraph.leaderboard import GROUPS, as_leaderboard
from raygraph.metrics import Metrics, headline
from raygraph.models.heads import Head, Multiclass, Regression
from raygraph.seams.task import Answered


def constant_outputs(head: Head, labels: np.ndarray, width: int) -> Tensor:
    """The best outputs that are the same for every node, from the training labels."""
    if isinstance(head, Regression):
        return torch.zeros(width)
    if isinstance(head, Multiclass):
        return torch.from_numpy(np.bincount(labels, minlength=width) + 0.5).log().float()
    odds = ((labels == 1).sum(0) + 0.5) / ((labels == 0).sum(0) + 0.5)
    return torch.from_numpy(np.reshape(odds, width)).log().float()


def leaderboard(
    head: Head,
    contenders: Mapping[str, Mapping[str, Answered]],
    metrics: Metrics,
    metric: str | None,
    *,
    are_serial: bool,
) -> Metrics:
    """`metrics` are the last contender's. They say which metrics the held-out rows have.

    Where the rows `are_serial`, the jackknife leaves out stretches of them, as their errors go
    together.
    """
    first = next(iter(contenders.values()))
    name = metric or headline(metrics, next(iter(first))) or "loss"

    def score(sums: np.ndarray) -> float | None:
        return head.summary("", torch.from_numpy(sums)).get(f"_{name}")

    def grouped(outputs: Tensor, labels: Tensor) -> np.ndarray:
        count = min(GROUPS, len(labels))
        groups = [(outputs[k::GROUPS], labels[k::GROUPS]) for k in range(count)]
        if are_serial:
            groups = [*zip(outputs.tensor_split(count), labels.tensor_split(count), strict=True)]
        return torch.stack([head.sums(head.loss(*group), *group) for group in groups]).numpy()

    sums = {
        title: {split: grouped(*answered) for split, answered in by_split.items()}
        for title, by_split in contenders.items()
    }
    return as_leaderboard(name, sums, score)
