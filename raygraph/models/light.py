"""LightGCN (He et al., SIGIR 2020): the inputs, plus their normalised sums over each hop."""

from itertools import pairwise
from typing import Any

import numpy as np
from torch import Tensor, nn

from raygraph.models.base import Layer, Model, within
from raygraph.models.heads import Head
from raygraph.models.settings import StockSettings
from raygraph.models.signature import Signature
from raygraph.models.sparse import sparse_edges, sums
from raygraph.store.schema import PLAIN_EDGES, PLAIN_NODES


class LightLayer(nn.Module):
    """For exact inference, where a node's row is the sum so far beside the latest term."""

    def __init__(self, width: int, *, is_last: bool) -> None:
        super().__init__()
        self.width, self.is_last = width, is_last


class LightModel(Model):
    def __init__(self, settings: StockSettings, signature: Signature, head: Head) -> None:
        super().__init__(signature, head, settings.hidden)
        self._depth = settings.layers

    @property
    def is_quicker_sparse(self) -> bool:
        return True

    def offered_layers(self) -> list[Layer]:
        width, after = self.signature.num_outputs, nn.Identity()
        convs = (LightLayer(width, is_last=left == 1) for left in range(self._depth, 0, -1))
        return [Layer({}, {PLAIN_EDGES: conv}, {PLAIN_NODES: after}) for conv in convs]

    def embed(self, batch: Any) -> tuple[Tensor, Tensor]:
        term = batch.x[: within(batch, self._depth)]
        total = term[: batch.batch_size]
        for depth in range(self._depth):
            edges = batch.sparse[depth % len(batch.sparse)]
            term = sums(term, edges, edges.weights)
            total = total + term[: batch.batch_size]
        return total, total

    def _sparse_edges(self, batch: Any) -> list[Any]:
        """Where only some neighbours were sampled, each stands for its share of all."""
        (src, dst), degree = batch.edge_index.numpy(), batch.in_degree.numpy()
        weights = np.sqrt(degree[dst] / degree[src]) / np.bincount(dst)[dst]
        sizes = [within(batch, left) for left in range(self._depth, -1, -1)]
        are_alike = sizes[0] == sizes[-1]  # as on a whole graph, where the layers share one
        layouts = []
        for senders, receivers in pairwise(sizes[:2] if are_alike else sizes):
            own = slice(dst.searchsorted(receivers))
            layouts.append(sparse_edges(src[own], dst[own], weights[own], senders, receivers))
        return layouts
