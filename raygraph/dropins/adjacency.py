"""Graphs whose edges are a torch sparse `adj_t`, as `ToSparseTensor` gives without torch_sparse.

PyG's own batching takes only torch_sparse's matrices, so these are sampled as an `edge_index`.
"""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import is_torch_sparse_tensor, to_torch_coo_tensor


def has_torch_adjacency(store: Any) -> bool:
    return "adj_t" in store and is_torch_sparse_tensor(store.adj_t)


class TransposedAdjacency:
    """One edge type's matrix, with a row for each destination."""

    def __init__(self, adj_t: Tensor) -> None:
        entries = adj_t.to_sparse_coo().coalesce()
        self.edge_index = entries.indices().flip(0)
        self._layout, self._values, self._num_src = adj_t.layout, entries.values(), adj_t.size(1)
        self._keys = self._keys_of(*self.edge_index)

    def cut(self, edge_index: Tensor, src_ids: Tensor, dst_ids: Tensor) -> Tensor:
        """The matrix of a batch's edges. One that the graph lacks, an added reverse, counts 1."""
        src, dst = edge_index.unique(dim=1)
        wanted = self._keys_of(src_ids.to(src.device)[src], dst_ids.to(dst.device)[dst])
        places = torch.searchsorted(self._keys, wanted).clamp(max=len(self._keys) - 1)
        values = self._values[places]
        values[self._keys[places] != wanted] = 1
        matrix = to_torch_coo_tensor(torch.stack([dst, src]), values, (len(dst_ids), len(src_ids)))
        return matrix.to_sparse(layout=self._layout)

    def _keys_of(self, src: Tensor, dst: Tensor) -> Tensor:
        return dst * self._num_src + src


def in_matrix_order(row: Tensor, col: Tensor, edge: Tensor | None) -> tuple[Any, Any, Any]:
    """Sampled edges by destination and then source, so that attributes follow the matrix."""
    order = row.argsort(stable=True)
    order = order[col[order].argsort(stable=True)]
    return row[order], col[order], None if edge is None else edge[order]
