"""The layers that a user's model offers, by `num_layers` and `inference_per_layer` as in PyG."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import GCN, GCNConv

from raygraph.models.base import Layer
from raygraph.store.schema import PLAIN_EDGES, PLAIN_NODES

_NODES, _EDGES = 24, 72


class OneLayer(nn.Module):
    def __init__(self, net: Any, depth: int) -> None:
        super().__init__()
        self.net, self._depth = net, depth

    def forward(self, x: Tensor, receivers: Tensor, senders: Tensor, owners: Tensor) -> Tensor:
        """Each edge is from row `senders[i]` of `x` into row `receivers[owners[i]]`."""
        place = torch.full((len(x),), -1, device=x.device)
        place[receivers] = torch.arange(len(receivers), device=x.device)
        others = (place < 0).nonzero()[:, 0]
        place[others] = torch.arange(len(receivers), len(x), device=x.device)
        rows, edges = x[torch.cat([receivers, others])], torch.stack([place[senders], owners])
        return self.net.inference_per_layer(self._depth, rows, edges, len(receivers))


@torch.no_grad()
def checked_layers(net: Any, width: int) -> list[Layer] | None:
    """None unless, on a small graph, a few nodes at a time get what the whole forward pass gives.

    They do not where a layer norms over the graph, reads its senders' degrees, or jumps.
    """
    depths = range(getattr(net, "num_layers", 0) if hasattr(net, "inference_per_layer") else 0)
    if not depths or getattr(net, "jk_mode", None) not in (None, "last"):
        return None
    device = next(net.parameters()).device
    inputs, edge_index = small_graph({PLAIN_NODES: width}, [])
    x, (src, dst) = inputs[PLAIN_NODES].to(device), edge_index.to(device)
    expected = net(x.clone(), torch.stack([src, dst])).reshape(_NODES, -1)
    layers = []
    for depth in depths:
        conv, after = _halves_of_gcn(net, depth) or (OneLayer(net, depth), nn.Identity())
        layers.append(Layer({}, {PLAIN_EDGES: conv}, {PLAIN_NODES: after}))
        pieces = []
        for nodes in torch.arange(_NODES, device=device).chunk(3):
            into = torch.isin(dst, nodes)
            if isinstance(conv, OneLayer):
                pieces.append(conv(x, nodes, src[into], dst[into] - nodes[0]))
            else:
                pieces.append(after(conv(x, torch.stack([src, dst]))[nodes]))
        x = torch.cat(pieces).reshape(_NODES, -1)
    is_alike = x.shape == expected.shape and (x - expected).norm() <= 1e-4 * expected.norm()
    return layers if is_alike else None


def small_graph(
    widths: Mapping[str, int], edge_types: Sequence[tuple[str, str, str]], num_nodes: int = _NODES
) -> tuple[dict[str, Tensor], Any]:
    """Rows for each node type, and an `edge_index`, or one for each edge type if there are any."""
    generator = torch.Generator().manual_seed(0)
    x = {name: torch.randn(num_nodes, width, generator=generator) for name, width in widths.items()}
    edges = torch.randint(num_nodes, (2, _EDGES), generator=generator)
    edges = edges[:, edges[1].argsort(stable=True)]
    return x, {key: edges.clone() for key in edge_types} or edges


def _halves_of_gcn(net: Any, depth: int) -> tuple[nn.Module, nn.Module] | None:
    """GCN reads its senders' degrees, so it takes the stock model's convolution."""
    conv = net.convs[depth] if type(net) is GCN else None
    if not isinstance(conv, GCNConv) or conv.improved or conv.aggr != "add" or conv.bias is None:
        return None
    if not (conv.normalize and conv.add_self_loops and conv.flow == "source_to_target"):
        return None
    return conv, _AfterConv(net, depth)


class _AfterConv(nn.Module):
    """The rest of a layer, from a copy of the model whose convolutions do nothing."""

    def __init__(self, net: Any, depth: int) -> None:
        super().__init__()
        self.rest, self._depth = copy.copy(net), depth
        self.rest._modules = net._modules | {"convs": None}
        self.rest.__dict__["convs"] = {depth: lambda x, _: x}

    def forward(self, x: Tensor) -> Tensor:
        return self.rest.inference_per_layer(self._depth, x, None, len(x))
