"""Where the drop-ins' batches get their rows: from a graph in memory, or from a feature store."""

import weakref
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info
from torch_geometric.data import Data, FeatureStore, HeteroData
from torch_geometric.loader.utils import index_select

from raygraph.dropins.sampling_graph import stored_rows
from raygraph.store.schema import Group
from raygraph.streaming.assembly import PLAIN_EDGES, PLAIN_NODES, store_of
from raygraph.streaming.contents import edge_field
from raygraph.tensors import dtype_name, from_stored

_LEAST_ROW_BYTES = 64
_MOST_SPARE_BLOCKS = 2


@dataclass(frozen=True)
class StoreRows:
    """Every attribute that a feature store has."""

    features: FeatureStore

    def __call__(self, ids: Mapping[Group, Tensor]) -> Iterator[tuple[Group, str, Any]]:
        attrs = [attr for attr in self.features.get_all_tensor_attrs() if attr.group_name in ids]
        values = stored_rows(self.features, [(attr, ids[attr.group_name]) for attr in attrs])
        of_nodes = [attr.attr_name for attr in attrs if attr.group_name == PLAIN_NODES]
        for attr, rows in zip(attrs, values, strict=True):
            name = attr.attr_name
            if attr.group_name == PLAIN_EDGES:
                name = edge_field(name, of_nodes)
            yield attr.group_name, name, rows


class MemoryRows:
    """Copies of rows of a graph's attributes. Wide ones go into memory that is used again."""

    def __init__(self) -> None:
        self._memory: dict[tuple[Group, str], _Memory] = defaultdict(_Memory)

    def __call__(
        self, data: Data | HeteroData, names: list[tuple[Group, str]], ids: Mapping[Group, Tensor]
    ) -> Iterator[tuple[Group, str, Any]]:
        for group, name in names:
            store = store_of(data, group)
            values, index = store[name], ids[group]
            dim = data.__cat_dim__(name, values, store)
            if is_wide(values) and dim == 0 and get_worker_info() is None:
                yield group, name, self._memory[group, name].gather(values, index)
            elif isinstance(values, list | tuple):
                yield group, name, [values[row] for row in index.tolist()]
            else:  # In a loader's worker, PyG gathers straight into shared memory.
                yield group, name, index_select(values, index.to(values.device), dim)


def is_wide(values: Any) -> bool:
    if type(values) is not Tensor or values.layout != torch.strided or values.requires_grad:
        return False
    return values.is_cpu and values.ndim > 1 and values[:1].nbytes >= _LEAST_ROW_BYTES


class _Memory:
    """Lends out memory and takes it back when its tensor is gone.

    The system has to clear fresh pages, which takes as long as gathering features into them.
    """

    def __init__(self) -> None:
        self._spare: deque[np.ndarray] = deque(maxlen=_MOST_SPARE_BLOCKS)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def gather(self, values: Tensor, ids: Tensor) -> Tensor:
        if not (size := len(ids) * values[:1].nbytes):
            return values[:0].clone()
        try:
            block = self._spare.pop()
        except IndexError:
            block = np.empty(0, np.uint8)
        if not size <= len(block) <= 2 * size:
            block = np.empty(size + size // 8, np.uint8)
        weakref.finalize(lent := block[:size], self._spare.append, block)
        out = from_stored(lent, dtype_name(values)).view(len(ids), *values.shape[1:])
        return torch.index_select(values, 0, ids, out=out)
