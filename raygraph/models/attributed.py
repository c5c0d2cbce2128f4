"""The general form of the stock convolutions, which can read the edges' weights and kinds.

A weight scales an edge's share of its receiver's mean or attention, and counts in GCN's degrees.
A kind scales each head of the message by a learned factor, and adds a learned vector to it. With
equal weights and no kind, this is PyG's convolution, and plain GCN and GAT train in this form.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, pad
from torch_geometric.nn import GATConv, GCNConv
from torch_geometric.utils import softmax

from raygraph.models.edge_inputs import EdgeValues
from raygraph.models.settings import ATTENTION_HEADS
from raygraph.models.sparse import SparseEdges, sparse_edges, sums, with_loops

# Adam moves a weight by about the learning rate in a step, and a factor may have to change sign.
_PACE_OF_FACTORS = 10.0


class Shares(NamedTuple):
    """For each edge its receiver, its share and its kind; and each receiver's total weight."""

    dst: Tensor
    shares: Tensor
    kinds: Tensor
    totals: Tensor


class AttributedEdges(NamedTuple):
    sparse: SparseEdges
    shares: Shares


class Attributed(nn.Module):
    def __init__(self, conv: Any, num_kinds: int) -> None:
        super().__init__()
        self.conv = conv
        self.attends, self.is_gcn = isinstance(conv, GATConv), isinstance(conv, GCNConv)
        heads = conv.heads if self.attends else math.gcd(conv.out_channels, ATTENTION_HEADS)
        self.heads = heads if self.attends or num_kinds else 1
        self.width = conv.out_channels * (conv.heads if self.attends else 1)
        learns = num_kinds > 0
        self.factors = nn.Parameter(torch.zeros(num_kinds, heads), requires_grad=learns)
        self.offsets = nn.Parameter(torch.zeros(num_kinds, self.width), requires_grad=learns)

    def forward(self, senders: Tensor, receivers: Tensor, edges: AttributedEdges) -> Tensor:
        sparse, shares = edges
        values, scores = self.send(senders, shares.totals)
        scores = None if scores is None else scores.index_select(0, sparse.src)
        heads = zip(values.unbind(1), self.weigh(receivers, shares, scores).unbind(1), strict=True)
        total = torch.cat([sums(rows, sparse, weights) for rows, weights in heads], 1)
        return self.finish(total, receivers, shares)

    def shared(
        self, src: np.ndarray, dst: np.ndarray, values: EdgeValues, receivers: np.ndarray
    ) -> tuple[np.ndarray, Shares]:
        """The senders and their shares. `dst` ascends, and has places in `receivers`."""
        weights, kinds = values
        src, dst, weights, kinds = with_loops(
            self.conv, src, dst, receivers, (weights, 1), (kinds, 0)
        )
        totals = np.bincount(dst, weights, len(receivers))
        shares = weights / np.where(totals > 0, totals, 1)[dst]
        arrays = (
            dst.astype(np.int64),
            shares.astype("f4"),
            kinds.astype(np.int64),
            totals.astype("f4"),
        )
        return src, Shares(*map(torch.from_numpy, arrays))

    def lay_out(
        self, edge_index: Tensor, values: EdgeValues, senders: int, receivers: int
    ) -> AttributedEdges:
        """For the first `receivers` nodes, from edges that are sorted by destination."""
        src, dst = edge_index.numpy()
        end = dst.searchsorted(receivers)
        own = EdgeValues(*(column[:end] for column in values))
        src, shares = self.shared(src[:end], dst[:end], own, np.arange(receivers))
        sparse = sparse_edges(src, shares.dst.numpy(), np.empty(0), senders, receivers)
        return AttributedEdges(sparse, shares)

    def send(self, x: Tensor, totals: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """`[nodes, heads, -1]`, and for attention `[nodes, heads]`. Only GCN reads `totals`."""
        conv, shape = self.conv, (len(x), self.heads, self.width // self.heads)
        if self.attends:
            values = (conv.lin or conv.lin_src)(x).view(shape)
            return values, (values * conv.att_src).sum(2)
        if self.is_gcn and totals is not None:
            return (conv.lin(x) * totals.rsqrt()[:, None]).view(shape), None
        return nn.functional.linear(x, conv.lin_l.weight).view(shape), None

    def weigh(self, receivers: Tensor, edges: Shares, scores: Tensor | None) -> Tensor:
        """`[edges, heads]`: what each message is multiplied by. `scores` are its sender's."""
        conv, shares = self.conv, edges.shares[:, None]
        if scores is not None:
            own = (conv.lin or conv.lin_dst)(receivers).view(-1, self.heads, conv.out_channels)
            scores = scores + (own * conv.att_dst).sum(2).index_select(0, edges.dst)
            scores = leaky_relu(scores, conv.negative_slope) + shares.clamp(min=1e-38).log()
            shares = softmax(scores, edges.dst, num_nodes=len(receivers)) * (shares > 0)
        if not len(self.factors):
            return shares
        factors = 1 + _PACE_OF_FACTORS * pad(self.factors, (0, 0, 1, 0))
        return shares * factors.index_select(0, edges.kinds)

    def finish(self, total: Tensor, receivers: Tensor, edges: Shares) -> Tensor:
        """From the sums of the weighed messages to the output."""
        conv, count = self.conv, len(self.offsets) + 1
        out = total * edges.totals.sqrt()[:, None] if self.is_gcn else total
        if count > 1:
            by_kind = edges.shares.new_zeros(len(receivers) * count)
            by_kind.index_add_(0, edges.dst * count + edges.kinds, edges.shares)
            out = out + by_kind.view(-1, count)[:, 1:] @ self.offsets
        if self.attends or self.is_gcn:
            root, bias = getattr(conv, "res", None), conv.bias
        else:
            root, bias = conv.lin_r if conv.root_weight else None, conv.lin_l.bias
        out = out if root is None else out + root(receivers)
        return out if bias is None else out + bias
