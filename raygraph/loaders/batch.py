"""The batch contract: from a batch's flat arrays to a PyG `Data`. See docs/pipeline.md."""

import numpy as np
import torch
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
    return data
