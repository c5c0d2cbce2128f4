"""The batch contract: from a batch's flat arrays to a PyG `Data`. See docs/pipeline.md."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from raygraph.loaders.contents import Contents, column_of
from raygraph.store.plan import Arrays
from raygraph.store.schema import FEATURES


def to_data(arrays: Arrays, contents: Contents, loss_weight: float) -> Data:
    """Copies every array, since an in-place operation must never reach the shared originals."""
    num_nodes, hop_ends = len(arrays["n_id"]), arrays["hop_ends"].tolist()
    dst = np.repeat(np.arange(num_nodes), np.diff(arrays["indptr"]))
    data = Data(
        edge_index=torch.from_numpy(np.stack([arrays["src"], dst], dtype=np.int64)),
        n_id=torch.from_numpy(arrays["n_id"].astype(np.int64)),
        e_id=torch.from_numpy(arrays["e_id"].astype(np.int64)),
        output_node_mask=torch.arange(num_nodes) < hop_ends[0],
        loss_weight=loss_weight,
        batch_size=hop_ends[0],
        hop_ends=hop_ends,
        num_nodes=num_nodes,
    )
    for attribute in contents.attributes:
        values = arrays[column_of(attribute)].view(attribute.dtype).reshape(-1, *attribute.shape)
        tensor = torch.from_numpy(values.copy())
        widen = attribute.name == FEATURES and tensor.dtype == torch.float16
        data[attribute.name] = tensor.float() if widen else tensor
    if contents.gcn_norm:
        normalised = _gcn_edges(data.edge_index, torch.tensor(arrays["degree"]))
        data.gcn_edge_index, data.gcn_edge_weight = normalised
    return data


def _gcn_edges(edge_index: Tensor, in_degree: Tensor) -> tuple[Tensor, Tensor]:
    """What PyG's `gcn_norm` gives these edges in the whole graph, with one loop for each node."""
    is_loop = edge_index[0] == edge_index[1]
    # An induced subgraph has all of its nodes' loops.
    degree = in_degree + 1 - torch.bincount(edge_index[0, is_loop], minlength=len(in_degree))
    edges = torch.cat([edge_index[:, ~is_loop], torch.arange(len(degree)).expand(2, -1)], 1)
    return edges, degree.float().rsqrt()[edges].prod(0)
