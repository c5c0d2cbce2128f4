"""Filling sampled batches with attributes: faster than PyG from tensors, and fully from stores."""

import copy
import weakref
from collections import defaultdict, deque
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info
from torch_geometric.data import Data, FeatureStore, HeteroData

from raygraph.dropins.sampling_graph import count_nodes, edge_types, is_stores, stored_rows
from raygraph.tensors import dtype_name, from_stored, seeded

_LEAST_ROW_BYTES = 64
_MOST_SPARE_BLOCKS = 2


class Gathering:
    """Goes before PyG's `NodeLoader` or `LinkLoader` among a loader's bases."""

    data: Any
    generator: torch.Generator | None
    transform: Any
    transform_sampler_output: Any
    custom_cls: Any

    @cached_property
    def _memory(self) -> dict[tuple[Any, str], "_Memory"]:
        return defaultdict(_Memory)

    def collate_fn(self, index: Any) -> Any:
        collate = super().collate_fn  # type: ignore[misc]
        if self.generator is None or get_worker_info() is not None:
            return collate(index)
        with seeded(int(torch.randint(1 << 62, (), generator=self.generator))):
            return collate(index)

    def filter_fn(self, out: Any) -> Any:
        if self.transform_sampler_output is not None:
            out = self.transform_sampler_output(out)
        wide: list[tuple[Any, str, Tensor]] = []
        if is_stores(self.data):
            bare = skeleton(self.data, self.custom_cls)
        else:
            bare, wide = _without_wide(self.data)
        # PyG's own code builds the batch, on a stand-in for this loader that has the bare graph.
        plain = copy.copy(self)
        plain.data, plain.transform, plain.transform_sampler_output = bare, None, None
        batch = super(Gathering, plain).filter_fn(out)  # type: ignore[misc]
        for kind, name, values in wide:
            store, nodes = (batch, out.node) if kind is None else (batch[kind], out.node[kind])
            store[name] = self._memory[kind, name].gather(values, nodes)
        if is_stores(self.data):
            attach(self.data[0], batch)
        return batch if self.transform is None else self.transform(batch)


def skeleton(stores: Any, custom_cls: Any = None) -> Data | HeteroData:
    """The types and the numbers of nodes, without edges or attributes."""
    counts = count_nodes(stores)
    bare = (custom_cls or (Data if None in counts else HeteroData))()
    for kind, count in counts.items():
        (bare if kind is None else bare[kind]).num_nodes = count
    for key in edge_types(stores):
        (bare if key is None else bare[key]).edge_index = torch.empty(2, 0, dtype=torch.int64)
    return bare


def attach(features: FeatureStore, batch: Data | HeteroData) -> Data | HeteroData:
    """Adds every stored attribute of the batch's `n_id` and `e_id`."""
    places, wanted = [], []
    for attr in features.get_all_tensor_attrs():
        group, ids = attr.group_name, "e_id" if isinstance(attr.group_name, tuple) else "n_id"
        if isinstance(batch, HeteroData) and group not in batch.node_types + batch.edge_types:
            continue
        if ids in (store := batch[group] if isinstance(batch, HeteroData) else batch):
            places.append(store)
            wanted.append((attr, store[ids]))
    for store, (attr, _), rows in zip(places, wanted, stored_rows(features, wanted), strict=True):
        store[attr.attr_name] = rows
    return batch


def _without_wide(data: Data | HeteroData) -> tuple[Any, list[tuple[Any, str, Tensor]]]:
    if get_worker_info() is not None:  # There PyG gathers straight into shared memory.
        return data, []
    bare, wide = copy.copy(data), []
    for store in bare.node_stores:
        for name, values in list(store.items()):
            if (
                _is_wide(values)
                and store.is_node_attr(name)
                and data.__cat_dim__(name, values, store) == 0
            ):
                wide.append((store._key, name, values))
                store[name] = values[:, :0]
    return bare, wide


def _is_wide(values: Any) -> bool:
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
