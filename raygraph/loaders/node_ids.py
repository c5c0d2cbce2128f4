"""Checking the node ids that a drop-in is given."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from raygraph.errors import InputError


def as_numpy(values: Any) -> np.ndarray:
    return torch.as_tensor(values).as_subclass(Tensor).detach().cpu().numpy()


def integers(name: str, values: Any) -> np.ndarray:
    array = as_numpy(values)
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"{name} must hold integer node ids, not {array.dtype} values.")
    return array.astype(np.int64, copy=False)


def edge_pairs(edge_index: Any) -> np.ndarray:
    edges = integers("edge_index", edge_index)
    if edges.ndim != 2 or len(edges) != 2:
        raise InputError(f"edge_index must have shape [2, num_edges], not {list(edges.shape)}.")
    return edges


def check_range(name: str, ids: np.ndarray, num_nodes: int) -> None:
    if ids.size and not 0 <= ids.min() <= ids.max() < num_nodes:
        value = ids.min() if ids.min() < 0 else ids.max()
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
