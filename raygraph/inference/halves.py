"""PyG's convolutions in two halves: what a node sends, and what it makes of what it receives.

Between the two, all nodes' messages are stored. So where a layer narrows, its product comes before
the aggregation, and each edge carries the narrow row.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, linear
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from raygraph.inference.incoming import Incoming, bag_sums
from raygraph.kernels.csr import CSR, offsets_of
from raygraph.models.attributed import Attributed, Shares
from raygraph.models.light import LightLayer
from raygraph.models.own.factory import users_code
from raygraph.models.own.layers import OneLayer
from raygraph.models.readout import Readout

INPUT = "input"  # the column of a convolution that sends its input as it is
_EDGES_PER_CALL = 1 << 17

Loops = Callable[[], tuple[Tensor, Tensor]]  # `[nodes, 1]` each: the edges into them, and the loops


class Halves(Protocol):
    sends_input: bool

    def send(self, x: Tensor, loops: Loops) -> dict[str, Tensor]:
        """Columns with a row for each node. `loops` is only for edges within one node type."""

    def receive(self, x: Tensor, edges: Incoming, loops: Loops) -> Tensor:
        """The convolution's output for the receivers, whose input is `x`."""


class Sage:
    def __init__(self, conv: Any) -> None:
        self._conv = conv
        self._width_out, self._width_in = conv.lin_l.weight.shape
        self.sends_input = self._width_out >= self._width_in

    def send(self, x: Tensor, loops: Loops) -> dict[str, Tensor]:
        return {INPUT: x} if self.sends_input else {"product": linear(x, self._conv.lin_l.weight)}

    def receive(self, x: Tensor, edges: Incoming, loops: Loops) -> Tensor:
        conv, narrows = self._conv, not self.sends_input
        total = edges.total("product" if narrows else INPUT, min(self._width_out, self._width_in))
        mean = total.div_(edges.degree.clamp(min=1))
        out = mean if narrows else linear(mean, conv.lin_l.weight)
        if conv.lin_l.bias is not None:
            out += conv.lin_l.bias
        return out.addmm_(x, conv.lin_r.weight.T) if conv.root_weight else out


class Gcn:
    """As in PyG, each node has exactly one loop, however many the graph gives it."""

    sends_input = False

    def __init__(self, conv: Any) -> None:
        self._conv = conv
        self._width = min(conv.in_channels, conv.out_channels)
        self._narrows = conv.out_channels < conv.in_channels

    def send(self, x: Tensor, loops: Loops) -> dict[str, Tensor]:
        degree, count = loops()
        rows = self._conv.lin(x) if self._narrows else x
        return {"scaled": rows * (degree - count + 1).rsqrt()}

    def receive(self, x: Tensor, edges: Incoming, loops: Loops) -> Tensor:
        degree, count = loops()
        total = edges.total("scaled", self._width)
        total.addcmul_(edges.rows("scaled", edges.receivers), 1 - count)
        out = total.mul_((degree - count + 1).rsqrt())
        return (out if self._narrows else self._conv.lin(out)).add_(self._conv.bias)


class Gat:
    """The softmax is carried from chunk to chunk as a running maximum, sum and weighted sum."""

    sends_input = False

    def __init__(self, conv: Any) -> None:
        self._conv, self._heads, self._width = conv, conv.heads, conv.out_channels
        self._of_senders = conv.lin_src if conv.lin is None else conv.lin
        of_receivers = conv.lin_dst if conv.lin is None else conv.lin
        by_head = of_receivers.weight.view(self._heads, self._width, -1)
        self._receiver_scores = (conv.att_dst[0, :, :, None] * by_head).sum(1).detach()

    def send(self, x: Tensor, loops: Loops) -> dict[str, Tensor]:
        values = self._of_senders(x)
        scores = (values.view(-1, self._heads, self._width) * self._conv.att_src).sum(2)
        return {"values": values, "scores": scores}

    def receive(self, x: Tensor, edges: Incoming, loops: Loops) -> Tensor:
        conv, shape = self._conv, (len(x), self._heads)
        own = linear(x, self._receiver_scores)
        if conv.add_self_loops:
            peak = leaky_relu(edges.rows("scores", edges.receivers) + own, conv.negative_slope)
            mass = x.new_ones(shape)
            total = edges.rows("values", edges.receivers).view(*shape, -1)
        else:
            peak = x.new_full(shape, torch.finfo(torch.float32).min)
            mass = x.new_zeros(shape)
            total = x.new_zeros(*shape, self._width)
        for rows, offsets, senders in edges.chunks():
            owners = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
            dst, starts = edges.on.tensor(owners), edges.on.tensor(offsets)
            scores = leaky_relu(edges.rows("scores", senders) + own[rows][dst], conv.negative_slope)
            if conv.add_self_loops:  # The added loop takes the place of the graph's.
                is_loop = edges.on.tensor(edges.receivers[rows][owners] == senders)
                scores.masked_fill_(is_loop[:, None], -torch.inf)
            higher = peak[rows].scatter_reduce(0, dst[:, None].expand_as(scores), scores, "amax")
            fading, weights = (peak[rows] - higher).exp(), (scores - higher[dst]).exp()
            peak[rows] = higher
            mass[rows].mul_(fading).index_add_(0, dst, weights)
            total[rows] *= fading[:, :, None]
            matrix, places = edges.table("values", senders)
            for head, share in enumerate(weights.T.contiguous()):
                at = places.long() * self._heads + head
                total[rows, head] += bag_sums(matrix.view(-1, self._width), at, starts, share)
        out = total.div_(mass.clamp(min=1e-16)[:, :, None]).view(len(x), -1)
        if conv.res is not None:
            out += conv.res(x)
        return out if conv.bias is None else out.add_(conv.bias)


class WithAttributes:
    """Any of the three with weights or kinds. It holds a few numbers for each edge of a block."""

    sends_input = False

    def __init__(self, conv: Attributed) -> None:
        self._conv = conv

    def send(self, x: Tensor, loops: Loops) -> dict[str, Tensor]:
        totals = torch.sub(*loops())[:, 0] + 1 if self._conv.is_gcn else None
        values, scores = self._conv.send(x, totals)
        return {"values": values.flatten(1)} | ({} if scores is None else {"scores": scores})

    def receive(self, x: Tensor, edges: Incoming, loops: Loops) -> Tensor:
        assert edges.values is not None
        conv, given = self._conv, edges.edges
        ends = given.indices[given.indptr[0] : given.indptr[-1]], given.row_of_each_entry()
        src, on_host = conv.shared(*ends, edges.values(), edges.receivers)
        indptr = offsets_of(np.bincount(on_host.dst.numpy(), minlength=len(x)))
        shares = Shares(*(each.to(x.device) for each in on_host))
        total, start = x.new_zeros(len(x), conv.heads, conv.width // conv.heads), 0
        if len(src):
            weights = conv.weigh(x, shares, edges.rows("scores", src) if conv.attends else None)
        for rows, offsets, senders in replace(edges, edges=CSR(indptr, src)).chunks():
            matrix, places = edges.table("values", senders)
            own, start = weights[start : start + len(senders)], start + len(senders)
            for head, share in enumerate(own.T.contiguous()):
                at, table = places.long() * conv.heads + head, matrix.view(-1, total.shape[2])
                total[rows, head] += bag_sums(table, at, edges.on.tensor(offsets), share)
        return conv.finish(total.flatten(1), x, shares)


class Light:
    sends_input = False

    def __init__(self, layer: LightLayer) -> None:
        self._width, self._is_last = layer.width, layer.is_last

    def send(self, x: Tensor, loops: Loops) -> dict[str, Tensor]:
        return {"scaled": x[:, -self._width :] * loops()[0].clamp(min=1).rsqrt()}

    def receive(self, x: Tensor, edges: Incoming, loops: Loops) -> Tensor:
        term = edges.total("scaled", self._width).mul_(edges.degree.clamp(min=1).rsqrt())
        total = x[:, : self._width] + term
        return total if self._is_last else torch.cat([total, term], 1)


class Pooling:
    sends_input = True

    def __init__(self, readout: Readout) -> None:
        self._readout = readout

    def send(self, x: Tensor, loops: Loops) -> dict[str, Tensor]:
        return {INPUT: x}

    def receive(self, x: Tensor, edges: Incoming, loops: Loops) -> Tensor:
        means = edges.total(INPUT, self._readout.width_in).div_(edges.degree.clamp(min=1))
        return self._readout.of_means(means, edges.degree)


class Whole:
    """A user's layer, which has no halves. It gets some receivers at a time, with all senders."""

    sends_input = True

    def __init__(self, layer: OneLayer) -> None:
        self._layer = layer

    def send(self, x: Tensor, loops: Loops) -> dict[str, Tensor]:
        return {INPUT: x}

    def receive(self, x: Tensor, edges: Incoming, loops: Loops) -> Tensor:
        indptr, pieces = edges.edges.indptr, []
        cuts = np.flatnonzero(np.diff((indptr[:-1] - indptr[0]) // _EDGES_PER_CALL)) + 1
        for low, high in pairwise([0, *cuts, len(x)]):
            ends = edges.receivers[low:high], edges.edges.indices[indptr[low] : indptr[high]]
            nodes, places = np.unique(np.concatenate(ends), return_inverse=True)
            owners = np.repeat(np.arange(high - low), np.diff(indptr[low : high + 1]))
            local = map(edges.on.tensor, (places[: high - low], places[high - low :], owners))
            with users_code("The model's inference_per_layer failed"):
                pieces.append(self._layer(edges.rows(INPUT, nodes), *local).reshape(high - low, -1))
        return torch.cat(pieces)


# As the stock models set them up.
HALVES: dict[type[nn.Module], Callable[[Any], Halves]] = {
    SAGEConv: Sage,
    GCNConv: Gcn,
    GATConv: Gat,
    Attributed: WithAttributes,
    LightLayer: Light,
    Readout: Pooling,
    OneLayer: Whole,
}
