"""Filling sampled batches with attributes: faster than PyG from tensors, and fully from stores."""

import copy
from collections.abc import Mapping
from functools import cached_property, partial
from multiprocessing.context import get_spawning_popen
from typing import Any

import torch
from torch.utils.data import get_worker_info
from torch_geometric.data import Data, HeteroData

from raygraph.dropins.adjacency import TransposedAdjacency, has_torch_adjacency, in_matrix_order
from raygraph.dropins.rebuilding import rebuild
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
    filter_per_worker: bool

    @cached_property
    def _rows(self) -> MemoryRows:
        return MemoryRows()

    @cached_property
    def _adjacencies(self) -> dict[Any, TransposedAdjacency]:
        stores = [] if is_stores(self.data) else self.data.edge_stores
        return {
            each._key: TransposedAdjacency(each.adj_t)
            for each in stores
            if has_torch_adjacency(each)
        }

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker that only samples gets no features, which may be on Ray's actors."""
        only_samples = get_spawning_popen() is not None and not self.filter_per_worker
        return vars(self) | ({"data": None, "transform": None} if only_samples else {})

    def _is_rebuilt(self, kwargs: dict[str, Any]) -> bool:
        """Whether Lightning is making a loader again with another sampler. Then this does that."""
        original = getattr(kwargs.get("collate_fn"), "__self__", None)
        if not isinstance(original, Gathering) or "dataset" not in kwargs:
            return False
        rebuild(self, vars(original), self.collate_fn, kwargs)
        return True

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
        for key, adjacency in self._adjacencies.items():
            _as_edge_index(bare if key is None else bare[key], adjacency)
            _sort_edges(out, key)
        # PyG's own code lays the batch out, on a stand-in for this loader that has the bare graph.
        plain = copy.copy(self)
        plain.data = bare
        plain.transform = plain.transform_sampler_output = None
        batch = attach(rows, super(Gathering, plain).filter_fn(out), ids)  # type: ignore[misc]
        for key, adjacency in self._adjacencies.items():
            store, given = (batch, self.data) if key is None else (batch[key], self.data[key])
            ends = (out.node, out.node) if key is None else (out.node[key[0]], out.node[key[-1]])
            store.adj_t = adjacency.cut(store.edge_index, *ends)
            if "edge_index" not in given:
                del store.edge_index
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


def _as_edge_index(store: Any, adjacency: TransposedAdjacency) -> None:
    del store.adj_t
    if "edge_index" not in store:
        store.edge_index = adjacency.edge_index


def _sort_edges(out: Any, key: Any) -> None:
    if key is None:
        out.row, out.col, out.edge = in_matrix_order(out.row, out.col, out.edge)
    else:
        edges = in_matrix_order(out.row[key], out.col[key], out.edge[key])
        out.row[key], out.col[key], out.edge[key] = edges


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
