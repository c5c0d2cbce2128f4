"""A label task's leaderboard: every contender on the same held-out rows, beside a constant."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from raygraph.leaderboard import CONSTANT, GROUPS, as_leaderboard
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
    constant: Tensor,
    contenders: Mapping[str, Mapping[str, Answered]],
    metrics: Metrics,
    metric: str | None,
) -> Metrics:
    """`metrics` are the last contender's. They say which metrics the held-out rows have."""
    first = next(iter(contenders.values()))
    name = metric or headline(metrics, next(iter(first))) or "loss"
    always = {split: Answered(constant.expand(len(y), -1), y) for split, (_, y) in first.items()}

    def score(sums: np.ndarray) -> float | None:
        return head.summary("", torch.from_numpy(sums)).get(f"_{name}")

    def grouped(outputs: Tensor, labels: Tensor) -> np.ndarray:
        groups = ((outputs[k::GROUPS], labels[k::GROUPS]) for k in range(min(GROUPS, len(labels))))
        return torch.stack([head.sums(head.loss(*group), *group) for group in groups]).numpy()

    sums = {
        title: {split: grouped(*answered) for split, answered in by_split.items()}
        for title, by_split in {CONSTANT: always, **contenders}.items()
    }
    return as_leaderboard(name, sums, score)
