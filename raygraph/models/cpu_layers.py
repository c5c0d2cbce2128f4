"""The stock models' layers, with quicker forms for the CPU that compute the same functions."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, dropout, embedding_bag
from torch_geometric.nn import SAGEConv

from raygraph.kernels.aggregation import Weighted, mean_matrix, transposed
from raygraph.kernels.dropout import relu_dropout

_ROWS_PER_BLOCK = 256


class ReluDropout(nn.Module):
    """May overwrite its input. torch's own mask would take a third of a step on the CPU."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        if self.training and _is_plain(x):
            return _ReluDropout.apply(x.contiguous(), self.p)
        return dropout(x.relu_(), self.p, self.training)


def convolve(conv: nn.Module, senders: Tensor, receivers: Tensor, edge_index: Tensor) -> Tensor:
    """New values for the receivers, which are the first nodes of their type.

    The edges are sorted by destination. A `SAGEConv` with a root weight joins nodes of one type.
    """
    if (gathered := gather(conv, senders, len(receivers), edge_index)) is not None:
        return combine(conv, gathered, len(receivers))
    return conv((senders, receivers), _edges_into(edge_index, len(receivers)))


def gather(conv: nn.Module, senders: Tensor, rows: int, edge_index: Tensor) -> Tensor | None:
    """The half of a `SAGEConv` that has no weights, or None where there is no quick form.

    For each of the first `rows` nodes: its senders' mean, and with a root weight its own value.
    Rows of zeros follow, up to a whole block.
    """
    if not (isinstance(conv, SAGEConv) and _is_plain(senders) and rows):
        return None
    return _Gather.apply(senders, _edges_into(edge_index, rows), rows, conv.root_weight)


def combine(conv: Any, gathered: Tensor, rows: int) -> Tensor:
    """The other half."""
    weight = conv.lin_l.weight
    if conv.root_weight:
        weight = torch.cat([weight, conv.lin_r.weight], 1)
    return _Linear.apply(gathered, weight, conv.lin_l.bias, rows)


def _edges_into(edge_index: Tensor, rows: int) -> Tensor:
    return edge_index[:, : int(torch.searchsorted(edge_index[1], rows))]


def _is_plain(x: Tensor) -> bool:
    is_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return x.is_cpu and is_float32 and x.numel() > 0


class _ReluDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, p: float) -> Tensor:
        relu_dropout(x.detach().numpy(), p, int(torch.randint(1 << 62, ())))
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        ctx.scale = 1 / (1 - p)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return torch.ops.aten.threshold_backward(grad, *ctx.saved_tensors, 0).mul_(ctx.scale), None


class _Gather(torch.autograd.Function):
    """A sparse product in each direction. Autograd would sort the edges to transpose them."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, edges: Tensor, rows: int, root: bool) -> Tensor:
        padded = rows + -rows % _ROWS_PER_BLOCK
        src, dst = edges.numpy()
        ctx.matrix = mean_matrix(src, dst, rows, padded, root=root)
        ctx.shape = x.shape
        return _sparse_product(ctx.matrix, x).view(padded, -1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        count, width = ctx.shape
        return (
            _sparse_product(transposed(ctx.matrix, count), grad.view(-1, width)),
            None,
            None,
            None,
        )


class _Linear(torch.autograd.Function):
    """`linear` on the first `rows`, as a convolution of size one, which torch gives to oneDNN.

    That is a third quicker than MKL on AMD's processors. oneDNN compiles for each shape, so `x`
    comes in whole blocks of rows.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, rows: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        blocks = x.view(-1, 1, _ROWS_PER_BLOCK, x.shape[1]).permute(0, 3, 1, 2)
        out = conv2d(blocks, weight[:, :, None, None], bias)
        return out.permute(0, 2, 3, 1).reshape(len(x), -1)[:rows].detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        rows, for_x = len(grad), None
        if ctx.needs_input_grad[0]:
            for_x = torch.empty_like(x)
            torch.mm(grad, weight, out=for_x[:rows])
            for_x[rows:] = 0
        for_bias = grad.sum(0) if ctx.needs_input_grad[2] else None
        return for_x, grad.T @ x[:rows], for_bias, None


def _sparse_product(matrix: Weighted, x: Tensor) -> Tensor:
    """On the CPU, this is up to twice as fast as `torch.sparse.mm`."""
    indptr, columns, values = map(torch.from_numpy, matrix)
    return embedding_bag(
        columns, x.detach(), indptr, mode="sum", per_sample_weights=values, include_last_offset=True
    )
