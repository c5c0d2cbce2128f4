"""The batch of a rank that has none in a step, but must take the step for DDP's sake."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data.data import BaseData
from torch_geometric.typing import SparseTensor

from raygraph.tensors import unwrapped

_RESHAPES = (torch.reshape, Tensor.reshape, Tensor.view)
# Such as `_base`, which torch.compile follows until a tensor has none.
_AS_THEY_ARE = torch.overrides.get_default_nowrap_functions()
_COUNTS = frozenset({"num_nodes", "batch_size", "num_sampled_nodes", "num_sampled_edges"})


def emptied(batch: Any) -> Any:
    """The same fields without rows: they add nothing to a gradient, a metric or a BatchNorm."""
    if isinstance(batch, Tensor):
        return _no_rows(batch, 0)
    if isinstance(batch, Mapping):
        return {name: emptied(value) for name, value in batch.items()}
    if isinstance(batch, list | tuple):
        return [emptied(value) for value in batch if not isinstance(value, str)]
    if not isinstance(batch, BaseData):
        return batch
    batch = copy.copy(batch)
    for store in batch.stores:
        for name, value in list(store.items()):
            if name == "ptr":
                store[name] = value[:1]
            elif isinstance(value, Tensor):
                has_pairs = value.ndim == 2 and name.endswith(("edge_index", "label_index", "face"))
                store[name] = _no_rows(value, int(has_pairs))
            elif isinstance(value, SparseTensor):
                store[name] = value[:0, :0]
            elif name in _COUNTS:
                store[name] = [0] * len(value) if isinstance(value, list) else 0
    if hasattr(batch, "_num_graphs"):
        batch._num_graphs = 0
    return batch


def _no_rows(tensor: Tensor, dim: int) -> Tensor:
    if tensor.layout != torch.strided:
        return torch.zeros(0, 0, dtype=tensor.dtype).to_sparse(layout=tensor.layout)
    if tensor.ndim == 0:
        return tensor
    empty = unwrapped(tensor).narrow(dim, 0, 0).clone()
    return empty if dim else empty.as_subclass(NoRows)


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
        if torch.compiler.is_compiling():
            torch._dynamo.graph_break()  # A compiled graph refuses a subclass among its inputs.
        with torch._C.DisableTorchFunctionSubclass():
            if func in _RESHAPES and len(args) > 1:
                args = (args[0], *_unambiguous(args[1:]))
            result = func(*args, **(kwargs or {}))
            if func in _AS_THEY_ARE or type(result) is not Tensor or result.layout != torch.strided:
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
