"""The first layer of a stock model: from a batch's nodes of one type to their vectors."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from raygraph.models.signature import NodeInput

# Features within this root mean square are left as they are. Standardising costs several points
# on sparse bag-of-words features, while raw quantities such as prices do not train without it.
_LARGEST_UNSCALED = 4.0
# Types are summed, so one with short rows, such as word shares, would be drowned out by the others.
_SHORTEST_ROW_AMONG_TYPES = 4.0
# Rows that all lie this close to their mean barely move a layer's output. Word shares do not.
_LEAST_SPREAD = 0.2
_HALVINGS_OF_AGE = 16
_SIZE_OF_A_CONTEXT_COLUMN, _LENGTH_OF_A_CONTEXT = 0.3, 2.0
_LABELS_FOR_A_FULL_CONTEXT = 1000


class Standardized(nn.Module):
    def __init__(self, width: int, *, among_types: bool = False) -> None:
        super().__init__()
        self.width, self._among_types = width, among_types
        # Not buffers, which DDP would broadcast at every step.
        self.shift = nn.Parameter(torch.zeros(width), requires_grad=False)
        self.scale = nn.Parameter(torch.ones(width), requires_grad=False)

    def standardize(self, mean: Tensor, std: Tensor) -> None:
        """Makes the model standardise those features that are far from unit size."""
        large = torch.hypot(mean, std) > _LARGEST_UNSCALED
        if not self._among_types and std.norm() < _LEAST_SPREAD:
            large = large | (std > 0)
        spread = torch.where(std > 1e-7 * mean.abs(), std, mean.abs())
        self.shift.copy_(torch.where(large, mean, 0))
        self.scale.copy_(torch.where(large, 1 / spread, 1))
        length = (torch.hypot(mean - self.shift, std) * self.scale).norm()
        if self._among_types and 0 < length < _SHORTEST_ROW_AMONG_TYPES:
            self.scale.mul_(_SHORTEST_ROW_AMONG_TYPES / length)

    def forward(self, nodes: Any, rows: int) -> Tensor:
        x = as_matrix(nodes.x[:rows])
        # Asking a GPU whether this is needed would take longer than doing it.
        if not x.is_cpu or self.shift.any() or self.scale.ne(1).any():
            return (x - self.shift).mul_(self.scale)
        return x


class Degree(nn.Module):
    """One bucket for each doubling of the degree in the whole graph."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, nodes: Any, rows: int) -> Tensor:
        degree = nodes.in_degree[:rows].as_subclass(Tensor)
        return one_hot((degree + 1).log2().long().clamp(max=self.width - 1), self.width).float()


class Embedding(nn.Module):
    def __init__(self, num_nodes: int, width: int, std: float = 0.01) -> None:
        super().__init__()
        self.width, self.table = width, nn.Embedding(num_nodes, width)
        nn.init.normal_(self.table.weight, std=std)
        self.used: list[tuple[Tensor, Tensor]] | None = None  # ids and rows, for `SparseUpdates`

    def forward(self, nodes: Any, rows: int) -> Tensor:
        return self.rows(nodes.n_id[:rows].as_subclass(Tensor))

    def rows(self, ids: Tensor) -> Tensor:
        rows = self.table(ids)
        if self.used is not None and self.training and torch.is_grad_enabled():
            self.used.append((ids, rows.requires_grad_()))
        return rows


class WithAge(nn.Module):
    """Another input, with each row's age and its degree at its target's time."""

    def __init__(self, inner: Standardized | Degree | Embedding, scale: float) -> None:
        super().__init__()
        self.inner, self.width, self._scale = inner, inner.width + _HALVINGS_OF_AGE + 1, scale

    def forward(self, nodes: Any, rows: int) -> Tensor:
        """An age lies between two knots, each half the one before. NaN is at none."""
        age, degree = (
            each[:rows, None].as_subclass(Tensor) for each in (nodes.age, nodes.in_degree)
        )
        place = (self._scale / age).log2().clamp(0, _HALVINGS_OF_AGE - 1)
        knots = torch.arange(_HALVINGS_OF_AGE, device=age.device)
        shares = (1 - (place - knots).abs()).clamp(min=0).nan_to_num()
        return torch.cat([self.inner(nodes, rows), 2 * shares, degree.log1p() / 2], 1)


class WithContext(nn.Module):
    """Another input, beside what a node's edges and its known label say of it."""

    def __init__(self, inner: Standardized | Degree | Embedding, extra: int) -> None:
        super().__init__()
        self.inner, self.width = inner, inner.width + extra
        self.shift = nn.Parameter(torch.zeros(extra), requires_grad=False)
        self.scale = nn.Parameter(torch.ones(extra), requires_grad=False)

    def standardize(self, mean: Tensor, std: Tensor, num_labels: int) -> None:
        """For the first columns. Together they get no longer than a row of features usually is.

        With few labels they start smaller, or the network would tell its nodes apart by them.
        """
        size = min(_SIZE_OF_A_CONTEXT_COLUMN, _LENGTH_OF_A_CONTEXT / max(len(mean), 1) ** 0.5)
        size *= min(max(num_labels / _LABELS_FOR_A_FULL_CONTEXT, 0.1), 1)
        self.shift[: len(mean)] = mean
        self.scale[: len(mean)] = size / std.clamp(min=_LEAST_SPREAD)

    def forward(self, nodes: Any, rows: int) -> Tensor:
        context = (nodes.context[:rows].as_subclass(Tensor) - self.shift) * self.scale
        return torch.cat([self.inner(nodes, rows), context], 1)


def input_layer(
    given: NodeInput, embedding_width: int, embedding_std: float, *, among_types: bool
) -> Standardized | Degree | Embedding:
    if given.kind == "embedding":
        return Embedding(given.size, embedding_width, embedding_std)
    if given.kind == "degree":
        return Degree(given.size)
    return Standardized(given.size, among_types=among_types)


def as_matrix(values: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """With a row for each node."""
    return (values.unsqueeze(1) if values.ndim == 1 else values).to(dtype)
