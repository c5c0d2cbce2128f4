"""The batch contract: from a batch's flat arrays to a PyG `Data`. See docs/pipeline.md."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from raygraph.loaders.contents import Contents, column_of
from raygraph.store.plan import Arrays
from raygraph.store.schema import FEATURES, TARGET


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


def filler(contents: Contents) -> Data:
    """The batch of a rank that has none in a step: a graph without nodes.

    Having no rows, it adds nothing to a gradient, a metric or a BatchNorm statistic.
    """
    nothing, zero = np.empty(0, np.int64), np.zeros(1, np.int64)
    arrays = {"n_id": nothing, "src": nothing, "e_id": nothing, "indptr": zero, "hop_ends": zero}
    arrays |= {column_of(each): np.empty(0, each.dtype) for each in contents.attributes}
    data = to_data(arrays, contents, loss_weight=0.0)
    for key in ("output_node_mask", TARGET):
        if key in data:
            data[key] = data[key].as_subclass(NoRows)
    return data


class NoRows(Tensor):
    """An empty tensor over which a mean is 0, where torch would give NaN.

    A filler's mask and labels are of this type, and so is whatever empty tensor is computed from
    them. That keeps any mean loss finite. A result that has values is a plain tensor again, so
    nothing of this outlasts the step.
    """

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **(kwargs or {}))
            if type(result) is not Tensor:
                return result
            if result.numel() == 0:
                return result.as_subclass(cls)
            is_an_argument = any(result is argument for argument in args)
            return result if is_an_argument else result.nan_to_num(0.0, torch.inf, -torch.inf)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()
