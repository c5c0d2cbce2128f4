"""Filling sampled batches with attributes: faster than PyG from tensors, and fully from stores."""

import copy
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import torch
from torch.utils.data import get_worker_info
from torch_geometric.data import Data, HeteroData

from raygraph.dropins.rows import MemoryRows, StoreRows, is_wide
from raygraph.dropins.sampling_graph import count_nodes, edge_types, is_stores
from raygraph.store.schema import Group
from raygraph.streaming.assembly import PLAIN_NODES, Rows, attach
from raygraph.tensors import seeded


class Gathering:
    """Goes before PyG's `NodeLoader` or `LinkLoader` among a loader's bases."""

    data: Any
    generator: torch.Generator | None
    transform: Any
    transform_sampler_output: Any
    custom_cls: Any

    @cached_property
    def _rows(self) -> MemoryRows:
        return MemoryRows()

    def collate_fn(self, index: Any) -> Any:
        collate = super().collate_fn  # type: ignore[misc]
        if self.generator is None or get_worker_info() is not None:
            return collate(index)
        with seeded(int(torch.randint(1 << 62, (), generator=self.generator))):
            return collate(index)

    def filter_fn(self, out: Any) -> Any:
        if self.transform_sampler_output is not None:
            out = self.transform_sampler_output(out)
        rows: Rows
        if is_stores(self.data):
            bare = skeleton(self.data, self.custom_cls)
            rows, ids = StoreRows(self.data[0]), None
        else:
            bare, wide = _without_wide(self.data)
            rows = partial(self._rows, self.data, wide)
            ids = out.node if isinstance(out.node, Mapping) else {PLAIN_NODES: out.node}
        # PyG's own code lays the batch out, on a stand-in for this loader that has the bare graph.
        plain = copy.copy(self)
        plain.data = bare
        plain.transform = plain.transform_sampler_output = None
        batch = attach(rows, super(Gathering, plain).filter_fn(out), ids)  # type: ignore[misc]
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


def _without_wide(data: Data | HeteroData) -> tuple[Any, list[tuple[Group, str]]]:
    """The graph with stand-ins of no width for its wide node attributes, and their names."""
    bare, wide = copy.copy(data), []
    for store in bare.node_stores:
        for name, values in list(store.items()):
            if (
                is_wide(values)
                and store.is_node_attr(name)
                and data.__cat_dim__(name, values, store) == 0
            ):
                wide.append((store._key, name))
                store[name] = values[:, :0]
    return bare, wide
