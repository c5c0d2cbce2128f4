"""The stock models' layers, with quicker forms for the CPU that compute the same functions."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding_bag
from torch_geometric.index import index2ptr
from torch_geometric.nn import SAGEConv

from raygraph.kernels.dropout import relu_dropout
from raygraph.kernels.edges import bucket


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
    edges = edge_index[:, : int(torch.searchsorted(edge_index[1], len(receivers)))]
    if not (isinstance(conv, SAGEConv) and _is_plain(senders) and edges.numel()):
        return conv((senders, receivers), edges)
    root = conv.lin_r.weight if conv.root_weight else None
    return _Sage.apply(senders, conv.lin_l.weight, conv.lin_l.bias, root, edges, len(receivers))


def _is_plain(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and x.numel() > 0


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


class _Sage(torch.autograd.Function):
    """A sparse product in each direction, and dense products that add up in place.

    Autograd would sort the edges to transpose them, and pad the receivers' gradient with zeros.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        root: Tensor | None,
        edges: Tensor,
        rows: int,
    ) -> Tensor:
        indptr = index2ptr(edges[1], rows)
        shares = indptr.diff().reciprocal()  # Where it is infinite, no edge reads it.
        mean = _product(indptr, edges[0], shares.take(edges[1]), x)
        ctx.save_for_backward(x, weight, root, edges, shares, mean)
        out = mean @ weight.T if bias is None else torch.addmm(bias, mean, weight.T)
        return out if root is None else out.addmm_(x[:rows], root.T)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, root, edges, shares, mean = ctx.saved_tensors
        for_x, rows = None, len(mean)
        if ctx.needs_input_grad[0]:
            out_edges = bucket(edges[0].numpy(), edges[1].numpy(), len(x))
            indptr, ends = torch.from_numpy(out_edges.indptr), torch.from_numpy(out_edges.indices)
            for_x = _product(indptr, ends, shares.take(ends), grad @ weight)
            if root is not None:
                for_x[:rows].addmm_(grad, root)
        for_bias = grad.sum(0) if ctx.needs_input_grad[2] else None
        for_root = None if root is None else grad.T @ x[:rows]
        return for_x, grad.T @ mean, for_bias, for_root, None, None


def _product(indptr: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Tensor:
    """A CSR matrix times `x`. On the CPU, this is up to twice as fast as `torch.sparse.mm`."""
    return embedding_bag(
        columns, x.detach(), indptr, mode="sum", per_sample_weights=values, include_last_offset=True
    )
