"""The stock node classifiers. Each maps a pipeline batch to the logits of its output nodes."""

import warnings
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from raygraph.training.settings import ATTENTION_HEADS, ModelSettings

# Features within this root mean square are left as they are. Standardising costs several points
# on sparse bag-of-words features, while raw quantities such as prices do not train without it.
_LARGEST_UNSCALED = 4.0


class StockModel(nn.Module):
    def __init__(self, settings: ModelSettings, num_features: int, num_classes: int) -> None:
        super().__init__()
        # Not buffers, which DDP would broadcast at every step.
        self.shift = nn.Parameter(torch.zeros(num_features), requires_grad=False)
        self.scale = nn.Parameter(torch.ones(num_features), requires_grad=False)
        widths = [num_features, *[settings.hidden] * (settings.layers - 1), num_classes]
        self.convs = nn.ModuleList(
            self.make_conv(*pair, last=depth == settings.layers)
            for depth, pair in enumerate(pairwise(widths), start=1)
        )
        self.activations = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width) if settings.layer_norm else nn.Identity(),
                nn.ReLU(),
                nn.Dropout(settings.dropout),
            )
            for width in widths[1:-1]
        )

    def make_conv(self, width_in: int, width_out: int, *, last: bool) -> nn.Module:
        raise NotImplementedError

    def convolve(self, conv: nn.Module, x: Tensor, edge_index: Tensor, rows: int) -> Tensor:
        """New values for at least the first `rows` nodes."""
        raise NotImplementedError

    def standardize(self, mean: Tensor, std: Tensor) -> None:
        """Makes the model standardise those features that are far from unit size."""
        large = torch.hypot(mean, std) > _LARGEST_UNSCALED
        spread = torch.where(std > 1e-7 * mean.abs(), std, mean.abs())
        self.shift.copy_(torch.where(large, mean, 0))
        self.scale.copy_(torch.where(large, 1 / spread, 1))

    def forward(self, batch: Data) -> Tensor:
        x = (features_of(batch) - self.shift).mul_(self.scale)
        for depth, conv in enumerate(self.convs):
            # Only nodes within reach of an output in the remaining layers matter from here on.
            hops_left = min(len(self.convs) - 1 - depth, len(batch.hop_ends) - 1)
            x = self.convolve(conv, x, batch.edge_index, batch.hop_ends[hops_left])
            if depth < len(self.activations):
                x = self.activations[depth](x)
        return x[: batch.batch_size]


class GCN(StockModel):
    def make_conv(self, width_in: int, width_out: int, *, last: bool) -> nn.Module:
        return GCNConv(width_in, width_out)

    def convolve(self, conv: nn.Module, x: Tensor, edge_index: Tensor, rows: int) -> Tensor:
        return conv(x, edge_index)  # Its normalisation needs every node's degree.


class GraphSAGE(StockModel):
    def make_conv(self, width_in: int, width_out: int, *, last: bool) -> nn.Module:
        return SAGEConv(width_in, width_out)

    def convolve(self, conv: nn.Module, x: Tensor, edge_index: Tensor, rows: int) -> Tensor:
        edges = _edges_into(edge_index, rows)
        # The CPU's sparse product is much faster than gathering and scattering messages. Unlike
        # cuSPARSE, it takes unsorted and repeated columns.
        if x.is_cpu and edges.numel():
            edges = _adjacency(edges, rows, len(x))
        return conv((x, x[:rows]), edges)


class GAT(StockModel):
    def make_conv(self, width_in: int, width_out: int, *, last: bool) -> nn.Module:
        heads = 1 if last else ATTENTION_HEADS
        return GATConv(width_in, width_out // heads, heads=heads, residual=True)

    def convolve(self, conv: nn.Module, x: Tensor, edge_index: Tensor, rows: int) -> Tensor:
        return conv((x, x[:rows]), _edges_into(edge_index, rows))


def build_model(settings: ModelSettings, num_features: int, num_classes: int) -> StockModel:
    kind = {"gcn": GCN, "sage": GraphSAGE, "gat": GAT}[settings.kind]
    return kind(settings, num_features, num_classes)


def features_of(batch: Data) -> Tensor:
    """float32, `[nodes, features]`."""
    return (batch.x.unsqueeze(1) if batch.x.ndim == 1 else batch.x).float()


def _edges_into(edge_index: Tensor, rows: int) -> Tensor:
    return edge_index[:, : int(torch.searchsorted(edge_index[1], rows))]


def _adjacency(edges: Tensor, rows: int, columns: int) -> Tensor:
    indptr = torch.searchsorted(edges[1], torch.arange(rows + 1))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(
            indptr, edges[0], torch.ones(edges.size(1)), (rows, columns), check_invariants=False
        )
