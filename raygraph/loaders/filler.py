"""The batch of a rank that has none in a step, but must take the step for DDP's sake."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from raygraph.loaders.batch import to_data
from raygraph.loaders.contents import Contents, column_of

_RESHAPES = (torch.reshape, Tensor.reshape, Tensor.view)


def filler(contents: Contents) -> Data:
    """A graph without nodes: it adds nothing to a gradient, a metric or a BatchNorm statistic."""
    nothing, zero = np.empty(0, np.int64), np.zeros(1, np.int64)
    arrays = {"n_id": nothing, "src": nothing, "e_id": nothing, "indptr": zero, "hop_ends": zero}
    arrays |= {column_of(each): np.empty(0, each.dtype) for each in contents.attributes}
    data = to_data(arrays | {"degree": nothing}, contents, loss_weight=0.0)
    for key in ("output_node_mask", *(attribute.name for attribute in contents.attributes)):
        data[key] = data[key].as_subclass(NoRows)
    return data


class NoRows(Tensor):
    """An empty tensor that code written for full batches can work on.

    A mean over it is 0 where torch gives NaN, and `reshape(0, -1)`, which torchmetrics calls,
    takes 1 for the free size where torch raises. Empty tensors computed from it are of this type
    too. A result that has values is a plain tensor, so none of this outlasts the step.
    """

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if func in _RESHAPES and len(args) > 1:
                args = (args[0], *_unambiguous(args[1:]))
            result = func(*args, **(kwargs or {}))
            if type(result) is not Tensor or result.layout != torch.strided:
                return result
            if result.numel() == 0:
                return result.as_subclass(cls)
            reduces_nothing = args and isinstance(args[0], Tensor) and args[0].numel() == 0
            return result.nan_to_num(0.0, torch.inf, -torch.inf) if reduces_nothing else result

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()


def _unambiguous(given: Any) -> Any:
    shape = given[0] if isinstance(given[0], list | tuple) else given
    if 0 in shape and -1 in shape:
        return [[1 if size == -1 else size for size in shape]]
    return given
