"""Each kind of target's loss, metrics and predictions.

Metrics come from counts that add up over batches and ranks, so they cover every node once.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from raygraph.training.inputs import as_matrix
from raygraph.training.problem import Problem

Metrics = dict[str, float]

_SCORE_BINS = 1 << 14


class Task(nn.Module):
    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        """The mean over the nodes."""
        raise NotImplementedError

    def counts(self, out: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError

    def metrics(self, counts: Tensor) -> Metrics:
        raise NotImplementedError

    def predict(self, out: Tensor) -> Tensor:
        """Probabilities, or quantities."""
        raise NotImplementedError

    def sums(self, loss: Tensor, out: Tensor, y: Tensor) -> Tensor:
        """The total loss, the number of nodes, and the counts."""
        totals = torch.stack([loss.double() * len(y), loss.new_full((), len(y)).double()])
        return torch.cat([totals, self.counts(out, y).double()])

    def summary(self, split: str, sums: Tensor) -> Metrics:
        """Such as `val_loss`, `val_accuracy` and `val_nodes`."""
        metrics = {
            "loss": float(sums[0] / sums[1]),
            **self.metrics(sums[2:]),
            "nodes": int(sums[1]),
        }
        return {f"{split}_{name}": value for name, value in metrics.items()}


class Multiclass(Task):
    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(out, y)

    def counts(self, out: Tensor, y: Tensor) -> Tensor:
        return torch.stack([(out.argmax(1) == y).sum(), y.new_full((), len(y))])

    def metrics(self, counts: Tensor) -> Metrics:
        return {"accuracy": float(counts[0] / counts[1])}

    def predict(self, out: Tensor) -> Tensor:
        return out.softmax(1)


class Binary(Multiclass):
    """The softmax of two logits is the logistic model. ROC AUC ranks by fine bins of the score."""

    def counts(self, out: Tensor, y: Tensor) -> Tensor:
        margin = (out[:, 1] - out[:, 0]).nan_to_num()
        bins = ((margin.atan() / torch.pi + 0.5) * _SCORE_BINS).long().clamp(0, _SCORE_BINS - 1)
        # Not `bincount`, which waits for a GPU to learn its size.
        by_class = y.new_zeros(2 * _SCORE_BINS).index_add(
            0, y * _SCORE_BINS + bins, y.new_ones(len(y))
        )
        return torch.cat([super().counts(out, y), by_class])

    def metrics(self, counts: Tensor) -> Metrics:
        negatives, positives = counts[2:].view(2, -1)
        if not (pairs := negatives.sum() * positives.sum()):
            return super().metrics(counts)
        in_order = (positives * (negatives.cumsum(0) - negatives / 2)).sum()
        return {"roc_auc": float(in_order / pairs)} | super().metrics(counts)


class Multilabel(Task):
    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        known = ~y.isnan()
        each = binary_cross_entropy_with_logits(out, y.float().nan_to_num(), reduction="none")
        return (each * known).sum() / max(len(y), 1)

    def counts(self, out: Tensor, y: Tensor) -> Tensor:
        chosen, true = (out > 0) & ~y.isnan(), y == 1
        return torch.stack([(chosen & true).sum(), chosen.sum() + true.sum()])

    def metrics(self, counts: Tensor) -> Metrics:
        return {"micro_f1": float(2 * counts[0] / counts[1].clamp(min=1))}

    def predict(self, out: Tensor) -> Tensor:
        return out.sigmoid()


class Regression(Task):
    """The model learns standardised targets. Metrics and predictions are in the input's units."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(width), requires_grad=False)
        self.std = nn.Parameter(torch.ones(width), requires_grad=False)

    def standardize(self, mean: Tensor, std: Tensor) -> None:
        self.mean.copy_(mean)
        self.std.copy_(torch.where(std > 0, std, 1))

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return self._errors(out, y).square().sum() / max(out.numel(), 1)

    def counts(self, out: Tensor, y: Tensor) -> Tensor:
        errors = self._errors(out, y).double() * self.std
        return torch.stack([errors.square().sum(), errors.abs().sum(), (~y.isnan()).sum()])

    def metrics(self, counts: Tensor) -> Metrics:
        return {"rmse": float((counts[0] / counts[2]).sqrt()), "mae": float(counts[1] / counts[2])}

    def predict(self, out: Tensor) -> Tensor:
        return out * self.std + self.mean

    def _errors(self, out: Tensor, y: Tensor) -> Tensor:
        wanted = (as_matrix(y) - self.mean) / self.std
        return (out - wanted.nan_to_num()) * ~wanted.isnan()


def task_for(problem: Problem) -> Task:
    if problem.task == "regression":
        return Regression(problem.num_outputs)
    return {"multiclass": Multiclass, "binary": Binary, "multilabel": Multilabel}[problem.task]()
