"""Sums over edges as sparse products, for a GPU, mixed precision, and training GCN and GAT.

The host lays out a batch's edges before its step. The step then needs no value from the device,
and makes no tensor with a row of features for each edge. Sums are in float32.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from raygraph.kernels.csr import offsets_of
from raygraph.kernels.edges import bucket


class SparseEdges(NamedTuple):
    """The edges into some receivers, by receiver. Those named `back` are the same by sender."""

    indptr: Tensor
    src: Tensor
    dst: Tensor
    weights: Tensor
    back_indptr: Tensor
    back_order: Tensor  # places in `src`
    back_dst: Tensor


def mean_edges(edge_index: Tensor, senders: int, receivers: int) -> SparseEdges:
    """For the first `receivers` nodes, from edges that are sorted by destination."""
    src, dst = edge_index.numpy()[:, : edge_index[1].numpy().searchsorted(receivers)]
    return sparse_edges(src, dst, 1 / np.bincount(dst)[dst], senders, receivers)


def sparse_sage(conv: Any, senders: Tensor, receivers: Tensor, edges: SparseEdges) -> Tensor:
    """Unlike the general form, it sums first, so that the product is for the receivers alone."""
    out = conv.lin_l(sums(senders, edges, edges.weights))
    return out + conv.lin_r(receivers) if conv.root_weight else out


def with_loops(
    conv: nn.Module, src: np.ndarray, dst: np.ndarray, receivers: np.ndarray, *columns: Any
) -> list[np.ndarray]:
    """Where `conv` adds loops, one takes the place of each receiver's own.

    `dst` ascends, and has places in `receivers`. A column is the edges' values and a loop's.
    """
    own = np.arange(len(receivers))
    pairs = (src, receivers), (dst, own), *columns
    if not getattr(conv, "add_self_loops", False):
        return [values for values, _ in pairs]
    is_kept = src != receivers[dst]
    places = dst[is_kept].searchsorted(own)
    return [np.insert(values[is_kept], places, of_loops) for values, of_loops in pairs]


def sparse_edges(
    src: np.ndarray, dst: np.ndarray, weights: np.ndarray, senders: int, receivers: int
) -> SparseEdges:
    back = bucket(src, np.arange(len(src)), senders)
    indptr = offsets_of(np.bincount(dst, minlength=receivers))
    arrays = indptr, src, dst, weights, back.indptr, back.indices, dst[back.indices]
    return SparseEdges(
        *(torch.from_numpy(a.astype(np.float32 if a is weights else np.int64)) for a in arrays)
    )


def sums(x: Tensor, edges: SparseEdges, weights: Tensor) -> Tensor:
    x, weights = x.float().contiguous(), weights.float().contiguous()
    total = _product(edges.indptr, edges.src, weights, x.detach())
    return _BackToSenders.apply(total, x, edges, weights.detach())


class _BackToSenders(torch.autograd.Function):
    """Gives `x` its gradient of `sums`. For that, autograd would sort the edges in each step."""

    @staticmethod
    def forward(ctx: Any, sums: Tensor, x: Tensor, edges: SparseEdges, weights: Tensor) -> Tensor:
        ctx.edges, ctx.weights = edges, weights
        return sums.view_as(sums)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        edges, for_x = ctx.edges, None
        if ctx.needs_input_grad[1]:
            weights = ctx.weights.index_select(0, edges.back_order)
            for_x = _product(edges.back_indptr, edges.back_dst, weights, grad.contiguous())
        return grad, for_x, None, None


def _product(indptr: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Tensor:
    return embedding_bag(
        columns, x, indptr, mode="sum", per_sample_weights=values, include_last_offset=True
    )
