"""The heads: each kind of label's loss, metrics and predictions.

Metrics come from counts that add up over batches and ranks, so they cover every node once.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from raygraph.metrics import Metrics
from raygraph.models.inputs import as_matrix

_SCORE_BINS = 1 << 14
_POINTS_OF_A_CURVE = 200


class Head(nn.Module):
    """Turns a model's outputs into a loss, metrics and predictions."""

    def __init__(self) -> None:
        super().__init__()
        # No buffer, which DDP would broadcast, and no parameter, which would be stored.
        self.class_weights: Tensor | None = None  # They count only in training.

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        """The mean over the nodes."""
        raise NotImplementedError

    def surprise(self, out: Tensor, y: Tensor) -> Tensor:
        """A node's mean negative log-likelihood, up to a constant."""
        return self.loss(out, y)

    def counts(self, out: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError

    def metrics(self, counts: Tensor) -> Metrics:
        raise NotImplementedError

    def predict(self, out: Tensor) -> Tensor:
        """Probabilities, or quantities."""
        raise NotImplementedError

    def targets(self, y: Tensor, width: int) -> Tensor:
        """What each output should be: 0 or 1, or a standardised quantity. NaN is unknown."""
        return as_matrix(y)

    def target_weights(self, y: Tensor) -> Tensor | None:
        """The class weights, for each of the `targets`."""
        return None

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

    def _weights(self, out: Tensor) -> Tensor | None:
        if self.class_weights is None or not self.training:
            return None
        self.class_weights = self.class_weights.to(out)
        return self.class_weights


class Multiclass(Head):
    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        if (weights := self._weights(out)) is None:
            return cross_entropy(out, y)
        return cross_entropy(out, y, weights, reduction="sum") / max(len(y), 1)

    def targets(self, y: Tensor, width: int) -> Tensor:
        return torch.zeros(len(y), width).scatter_(1, y[:, None], 1)

    def target_weights(self, y: Tensor) -> Tensor | None:
        weights = self.class_weights
        return None if weights is None else weights[y, None].expand(-1, len(weights))

    def decide(self, out: Tensor) -> Tensor:
        return out.argmax(1)

    def counts(self, out: Tensor, y: Tensor) -> Tensor:
        """The right answers and the nodes; a subclass's; and by class, those of `_by_class`."""
        chosen, ones = self.decide(out), y.new_ones(len(y))
        is_right, nothing = (chosen == y).long(), y.new_zeros(out.shape[1])
        # Not `bincount`, which waits for a GPU to learn its size.
        by_class = [
            nothing.index_add(0, *each) for each in ((y, is_right), (y, ones), (chosen, ones))
        ]
        totals = torch.stack([is_right.sum(), y.new_full((), len(y))])
        return torch.cat([totals, *self._more_counts(out, y), *by_class])

    def metrics(self, counts: Tensor) -> Metrics:
        right, true, chosen = self._by_class(counts)
        return {
            "accuracy": float(counts[0] / counts[1]),
            "macro_f1": _macro_f1(right, true + chosen),
        }

    def only_answer(self, sums: Tensor) -> int | None:
        """The class that all nodes were given, although they have several."""
        _, true, chosen = self._by_class(sums[2:])
        return int(chosen.argmax()) if chosen.count_nonzero() == 1 < true.count_nonzero() else None

    def predict(self, out: Tensor) -> Tensor:
        return out.softmax(1)

    def _more_counts(self, out: Tensor, y: Tensor) -> list[Tensor]:
        return []

    def _by_class(self, counts: Tensor) -> Tensor:
        """The right answers, the true members and the predicted members."""
        return counts[2:].view(3, -1)


class Binary(Multiclass):
    """The softmax of two logits is the logistic model. The curves go by fine bins of the score."""

    def __init__(self, rare_class: int = 1, threshold: float | None = None) -> None:
        super().__init__()
        self._rare_class, self._threshold = rare_class, threshold

    def decide(self, out: Tensor) -> Tensor:
        if self._threshold is None:
            return super().decide(out)
        return (self.predict(out)[:, 1] >= self._threshold).long()

    def metrics(self, counts: Tensor) -> Metrics:
        others, rare = self._ranked(counts)
        if not (pairs := others.sum() * rare.sum()):
            return super().metrics(counts)
        in_order = (others * (rare.cumsum(0) - rare / 2)).sum()
        precision = rare.cumsum(0) / (rare + others).cumsum(0).clamp(min=1)
        return {
            "roc_auc": float(in_order / pairs),
            "average_precision": float((precision * rare).sum() / rare.sum()),
        } | super().metrics(counts)

    def curve(self, sums: Tensor) -> list[list[float]]:
        """Thresholds with the rare class's precision and recall, where no other has more of both.

        Each lies midway between the two scores beside it.
        """
        others, rare = self._ranked(sums[2:])
        taken, found = (rare + others).cumsum(0), rare.cumsum(0)
        if not (others.sum() and len(lasts := rare.nonzero()[:, 0])):
            return []
        precisions = (found / taken)[lasts]
        is_best = precisions == precisions.flip(0).cummax(0).values.flip(0)
        lasts, best_f1 = lasts[is_best], (found / (taken + rare.sum())).argmax()
        thinned = lasts[torch.linspace(0, len(lasts) - 1, _POINTS_OF_A_CURVE).round().long()]
        lasts = torch.cat([thinned, best_f1[None]]).unique()
        shares = (lasts + 1 + torch.searchsorted(taken, taken[lasts], right=True)) / 2 / _SCORE_BINS
        angles = math.pi * (0.5 - shares.double() if self._rare_class else shares.double() - 0.5)
        thresholds = angles.tan().float().sigmoid().clamp(1e-30, 1 - 1e-7).double()
        return torch.stack(
            [thresholds, (found / taken)[lasts], found[lasts] / rare.sum()], 1
        ).tolist()

    def _more_counts(self, out: Tensor, y: Tensor) -> list[Tensor]:
        margin = (out[:, 1] - out[:, 0]).nan_to_num()
        bins = ((margin.atan() / torch.pi + 0.5) * _SCORE_BINS).long().clamp(0, _SCORE_BINS - 1)
        return [
            y.new_zeros(2 * _SCORE_BINS).index_add(0, y * _SCORE_BINS + bins, y.new_ones(len(y)))
        ]

    def _by_class(self, counts: Tensor) -> Tensor:
        return counts[2 + 2 * _SCORE_BINS :].view(3, -1)

    def _ranked(self, counts: Tensor) -> Tensor:
        """The other class's nodes and the rare one's in each bin, from the surest of the rare."""
        bins = counts[2 : 2 + 2 * _SCORE_BINS].view(2, -1)
        return bins.flip(1) if self._rare_class else bins.flip(0)


class Multilabel(Head):
    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        known, wanted = ~y.isnan(), y.float().nan_to_num()
        each = binary_cross_entropy_with_logits(
            out, wanted, reduction="none", pos_weight=self._weights(out)
        )
        return (each * known).sum() / max(len(y), 1)

    def target_weights(self, y: Tensor) -> Tensor | None:
        return None if self.class_weights is None else torch.where(y == 1, self.class_weights, 1)

    def counts(self, out: Tensor, y: Tensor) -> Tensor:
        """The right choices, and the choices plus the true labels: in all, and then by label."""
        chosen, true = (out > 0) & ~y.isnan(), y == 1
        by_label = torch.stack([(chosen & true).sum(0), chosen.sum(0) + true.sum(0)])
        return torch.cat([by_label.sum(1), by_label.flatten()])

    def metrics(self, counts: Tensor) -> Metrics:
        return {
            "micro_f1": float(2 * counts[0] / counts[1].clamp(min=1)),
            "macro_f1": _macro_f1(*counts[2:].view(2, -1)),
        }

    def predict(self, out: Tensor) -> Tensor:
        return out.sigmoid()


class Regression(Head):
    """The model learns standardised targets. Metrics and predictions are in the input's units."""

    def __init__(self, width: int, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(width, dtype=dtype), requires_grad=False)
        self.std = nn.Parameter(torch.ones(width), requires_grad=False)

    def standardize(self, mean: Tensor, std: Tensor) -> None:
        self.mean.copy_(mean)
        self.std.copy_(torch.where(std > 0, std, 1))

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return self._errors(out, y).square().sum() / max(out.numel(), 1)

    def surprise(self, out: Tensor, y: Tensor) -> Tensor:
        return (self.loss(out, y) + 1e-12).log() / 2

    def counts(self, out: Tensor, y: Tensor) -> Tensor:
        errors = self._errors(out, y).double() * self.std
        return torch.stack([errors.square().sum(), errors.abs().sum(), (~y.isnan()).sum()])

    def metrics(self, counts: Tensor) -> Metrics:
        return {"rmse": float((counts[0] / counts[2]).sqrt()), "mae": float(counts[1] / counts[2])}

    def predict(self, out: Tensor) -> Tensor:
        return out * self.std + self.mean

    def targets(self, y: Tensor, width: int) -> Tensor:
        return (as_matrix(y, self.mean.dtype) - self.mean).float() / self.std

    def _errors(self, out: Tensor, y: Tensor) -> Tensor:
        wanted = self.targets(y, len(self.std))
        return (out - wanted.nan_to_num()) * ~wanted.isnan()


def _macro_f1(right: Tensor, true_or_chosen: Tensor) -> float:
    """Over the classes that some node has or was given."""
    scores = 2 * right / true_or_chosen.clamp(min=1)
    return float(scores.sum() / true_or_chosen.count_nonzero().clamp(min=1))
