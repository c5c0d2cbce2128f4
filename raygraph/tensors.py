"""Between a user's torch and numpy: conversions, checks on ids, and the random state."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raygraph import gpus
from raygraph.errors import InputError, unknown_id

# Where a PyG object may have each split, in the order in which they are looked for.
SPLIT_KEYS = {
    names[0]: [f"{name}_{suffix}" for name in names for suffix in ("mask", "idx", "index")]
    for names in (["train"], ["val", "valid"], ["test"])
}
_NUMPY_FLOATS = torch.float16, torch.float32, torch.float64


def unwrapped(values: Any) -> Tensor:
    """A tensor of no subclass. PyG's `EdgeIndex` wraps one, and in torch 2.7 cannot be cast."""
    tensor = torch.as_tensor(values)
    return tensor.as_tensor() if hasattr(tensor, "as_tensor") else tensor.as_subclass(Tensor)


def as_numpy(values: Any) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return np.asarray(values)
    return unwrapped(values).detach().cpu().numpy()


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def as_stored(tensor: Tensor) -> np.ndarray:
    """A view of the values, or of their bits for a type that numpy lacks, such as bfloat16."""
    tensor = unwrapped(torch.as_tensor(tensor).detach().cpu().to_dense())
    if tensor.is_floating_point() and tensor.dtype not in _NUMPY_FLOATS:
        tensor = tensor.view(torch.uint16 if tensor.itemsize == 2 else torch.uint8)
    return tensor.numpy()


def from_stored(array: np.ndarray, dtype: str) -> Tensor:
    """The inverse of `as_stored`, which shares the array's memory."""
    tensor, wanted = torch.from_numpy(array), getattr(torch, dtype)
    return tensor if tensor.dtype is wanted else tensor.view(wanted)


def for_reading(array: np.ndarray) -> np.ndarray:
    """The same memory without its read-only flag, of which torch would warn. Never write to it.

    Catching that warning is no way out: it is not safe on a loader's thread.
    """
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


@contextmanager
def seeded(seed: int, gpu: torch.device | None = None) -> Iterator[None]:
    """Runs the block on torch's generators as after `manual_seed`, and then restores them."""
    with torch.random.fork_rng([] if gpu is None else [gpu], device_type=gpus.NAME):
        torch.default_generator.manual_seed(seed)
        if gpu is not None:
            gpus.module().manual_seed(seed)
        yield


def integers(name: str, values: Any) -> np.ndarray:
    array = as_numpy(values)
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"{name} must hold integer ids, not {array.dtype} values.")
    return array.astype(np.int64, copy=False)


def id_vector(name: str, values: Any) -> np.ndarray:
    ids = integers(name, values)
    if ids.ndim != 1:
        raise InputError(f"{name} must have one dimension, not shape {list(ids.shape)}.")
    return ids


def edge_pairs(edge_index: Any) -> np.ndarray:
    edges = integers("edge_index", edge_index)
    if edges.ndim != 2 or len(edges) != 2:
        raise InputError(f"edge_index must have shape [2, num_edges], not {list(edges.shape)}.")
    return edges


def check_range(name: str, ids: np.ndarray, num_nodes: int) -> None:
    if (value := unknown_id(ids, num_nodes)) is not None:
        raise InputError(
            f"{name} holds node {value}, but the graph has {num_nodes} nodes, numbered from 0. "
            "Set num_nodes if the last nodes have no edges."
        )


def distinct_nodes(name: str, given: Any, num_nodes: int) -> np.ndarray:
    """Ascending ids, from a boolean mask or from ids that each come once."""
    values = as_numpy(given)
    if values.ndim != 1 or (values.dtype == bool and len(values) != num_nodes):
        raise InputError(
            f"{name} must be a vector of node ids or a mask of length {num_nodes}, not "
            f"{values.dtype} in shape {list(values.shape)}."
        )
    if values.dtype == bool:
        return np.flatnonzero(values)
    nodes = np.sort(integers(name, given))
    check_range(name, nodes, num_nodes)
    if (repeated := nodes[1:][nodes[1:] == nodes[:-1]]).size:
        raise InputError(f"{name} holds node {repeated[0]} more than once.")
    return nodes
