"""The means and spreads by which a model scales its inputs and its targets."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from raygraph.batching.in_time import training_period
from raygraph.batching.link_graph import Stage
from raygraph.runtime.interface import Features
from raygraph.runtime.ranks import from_all_ranks, rank_and_world_size
from raygraph.store.graph import GraphStore
from raygraph.store.schema import FEATURES, NodeType
from raygraph.tensors import from_stored
from raygraph.training import inputs
from raygraph.training.model import Model
from raygraph.training.tasks import Regression

_VALUES_PER_CHUNK = 1 << 20
# A type that is not predicted has no training nodes, and may be far larger than what batches use.
_MOST_ROWS_OF_OTHER_TYPES = 1 << 20


def standardize(
    model: Model, store: GraphStore, features: Features, stage: Stage | None = None
) -> None:
    """By the training nodes' own rows, which are a small part of what an epoch reads.

    The link task has none, and gives its training `stage`.
    """
    labelled = None if stage else store.nodes
    training = np.empty(0, np.int64) if labelled is None else store.labelled(labelled, "train")
    for layer, given in zip(model.inputs, model.problem.inputs, strict=True):
        layer = layer.inner if isinstance(layer, inputs.InTime) else layer
        if isinstance(layer, inputs.Features):
            nodes = store.node_type(given.name)
            ids = training if nodes == labelled else _some_rows(store, nodes, stage)
            layer.standardize(*_moments(partial(_features_of, features, nodes), ids, given.size))
    if isinstance(model.task, Regression):
        target = np.asarray(store.target(store.nodes))
        # About one of the labels, since the squares of large ones would swallow their spread.
        origin = np.nan_to_num(target[training[0]]) * model.problem.is_precise
        mean, std = _moments(
            lambda ids: torch.tensor(target[ids] - origin), training, model.problem.num_outputs
        )
        model.task.standardize(mean + torch.tensor(origin), std)


def _some_rows(store: GraphStore, nodes: NodeType, stage: Stage | None) -> np.ndarray:
    """None from after the training period."""
    if store.is_timed(nodes) and stage:
        ids = np.flatnonzero(stage.of_type(store, nodes))
    elif store.is_timed(nodes) and store.has_targets:
        ids = np.flatnonzero(store.times(nodes) <= training_period(store)[1])
    else:
        return np.arange(0, nodes.count, _step_among(nodes.count))
    return ids[:: _step_among(len(ids))]


def _step_among(count: int) -> int:
    return max(-(-count // _MOST_ROWS_OF_OTHER_TYPES), 1)


def _features_of(features: Features, nodes: NodeType, ids: np.ndarray) -> Tensor:
    (attribute,) = (each for each in nodes.attributes if each.name == FEATURES)
    return from_stored(features.lookup(nodes, [attribute], ids).result()[FEATURES], attribute.dtype)


def _moments(
    rows_of: Callable[[np.ndarray], Tensor], ids: np.ndarray, width: int
) -> tuple[Tensor, Tensor]:
    """Each column's mean and standard deviation, without NaN. The ranks share the reading."""
    rank, world_size = rank_and_world_size()
    size = max(_VALUES_PER_CHUNK // width, 1)
    sums = torch.zeros(3, width, dtype=torch.float64)
    for start in range(rank * size, len(ids), world_size * size):
        values = inputs.as_matrix(rows_of(ids[start : start + size])).double()
        sums += torch.stack([(~values.isnan()).sum(0), values.nansum(0), values.square().nansum(0)])
    count, total, squares = torch.stack(from_all_ranks(sums)).sum(0)
    mean = total / count.clamp(min=1)
    return mean, (squares / count.clamp(min=1) - mean.square()).clamp(min=0).sqrt()
