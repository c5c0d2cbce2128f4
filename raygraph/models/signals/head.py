"""The head of a forecast, whose outputs are changes from each sensor's last value."""

import torch
from torch import Tensor

from raygraph.metrics import Metrics
from raygraph.models.heads import Regression

UNIT, WEIGHT, LAST = -3, -2, -1  # the columns of a label after its changes, which are in that unit


class Changes(Regression):
    """Sensors count by the squares of their units, as they do in the RMSE."""

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return (self._errors(out, y).square() * y[:, WEIGHT, None]).sum() / max(out.numel(), 1)

    def counts(self, out: Tensor, y: Tensor) -> Tensor:
        """For each horizon."""
        errors, known = self._errors(out, y).double() * y[:, UNIT, None], ~y[:, :UNIT].isnan()
        return torch.cat([errors.square().sum(0), errors.abs().sum(0), known.sum(0)])

    def metrics(self, counts: Tensor) -> Metrics:
        squares, sizes, known = counts.view(3, -1).sum(1)
        return super().metrics(torch.stack([squares, sizes, known.clamp(min=1)]))

    def by_horizon(self, sums: Tensor) -> list[float | None]:
        squares, _, known = sums[2:].view(3, -1).tolist()
        return [(s / n) ** 0.5 if n else None for s, n in zip(squares, known, strict=True)]

    def targets(self, y: Tensor, width: int) -> Tensor:
        return y[:, :UNIT]

    def target_weights(self, y: Tensor) -> Tensor:
        return y[:, WEIGHT, None].expand(-1, len(self.std))
