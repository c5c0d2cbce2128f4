"""The means and spreads by which a model scales its inputs and its targets."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from raygraph.models.base import Model
from raygraph.models.inputs import Standardized, WithAge, WithContext, as_matrix
from raygraph.runtime.interface import Features
from raygraph.runtime.ranks import from_all_ranks, rank_and_world_size
from raygraph.store.graph import GraphStore
from raygraph.store.schema import FEATURES, NodeType
from raygraph.tensors import from_stored

_VALUES_PER_CHUNK = 1 << 20


def scale_inputs(
    model: Model, store: GraphStore, features: Features, rows_of: Callable[[NodeType], np.ndarray]
) -> None:
    """`rows_of` gives the nodes of a type whose features count. Every rank has to call this."""
    for layer, given in zip(model.inputs, model.signature.inputs, strict=True):
        nodes = store.node_type(given.name)
        if isinstance(layer, WithContext):
            width = len(model.signature.structure_columns(given.name))
            of_edges = partial(_structure_of, model, nodes, width)
            layer.standardize(*moments(of_edges, rows_of(nodes), width), len(rows_of(store.nodes)))
        layer = layer.inner if isinstance(layer, WithAge | WithContext) else layer
        if isinstance(layer, Standardized):
            read = partial(_features_of, features, nodes)
            layer.standardize(*moments(read, rows_of(nodes), given.size))


def _structure_of(model: Model, nodes: NodeType, width: int, ids: np.ndarray) -> Tensor:
    return torch.from_numpy(model.context.in_batch(nodes.name, ids, len(ids))[:, :width])


def _features_of(features: Features, nodes: NodeType, ids: np.ndarray) -> Tensor:
    (attribute,) = (each for each in nodes.attributes if each.name == FEATURES)
    return from_stored(features.lookup(nodes, [attribute], ids).result()[FEATURES], attribute.dtype)


def moments(
    rows_of: Callable[[np.ndarray], Tensor], ids: np.ndarray, width: int
) -> tuple[Tensor, Tensor]:
    """Each column's mean and standard deviation, without NaN. The ranks share the reading."""
    rank, world_size = rank_and_world_size()
    size = max(_VALUES_PER_CHUNK // max(width, 1), 1)
    sums = torch.zeros(3, width, dtype=torch.float64)
    for start in range(rank * size, len(ids), world_size * size):
        values = as_matrix(rows_of(ids[start : start + size])).double()
        sums += torch.stack([(~values.isnan()).sum(0), values.nansum(0), values.square().nansum(0)])
    count, total, squares = torch.stack(from_all_ranks(sums)).sum(0)
    mean = total / count.clamp(min=1)
    return mean, (squares / count.clamp(min=1) - mean.square()).clamp(min=0).sqrt()
