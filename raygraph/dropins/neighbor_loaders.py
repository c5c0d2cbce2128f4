"""The drop-ins for PyG's `NeighborLoader` and `LinkNeighborLoader`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric import loader as pyg
from torch_geometric.loader import LinkLoader, NodeLoader
from torch_geometric.sampler import BaseSampler, NegativeSampling

from raygraph.dropins.gathering import Gathering
from raygraph.dropins.neighbor_sampler import NeighborSampler
from raygraph.dropins.sampling_graph import (
    AnyGraph,
    count_nodes,
    given_edges,
    is_stores,
    stored_edges,
)
from raygraph.errors import InputError
from raygraph.tensors import check_range, edge_pairs, id_vector


class SampledNodeLoader(Gathering, NodeLoader):
    """PyG's `NodeLoader`, with checked seeds, and with everything that stores hold."""

    def __init__(
        self, data: AnyGraph, node_sampler: BaseSampler, input_nodes: Any = None, **kwargs: Any
    ) -> None:
        if self._is_rebuilt(kwargs):
            return
        seeds = checked_nodes("input_nodes", data, input_nodes)
        NodeLoader.__init__(self, data, node_sampler, seeds, **_filtering_where(data, kwargs))
        _check_length("input_time", self.input_data.time, len(self.input_data.node))


class SampledLinkLoader(Gathering, LinkLoader):
    """The same for PyG's `LinkLoader`."""

    def __init__(
        self, data: AnyGraph, link_sampler: BaseSampler, edge_label_index: Any = None, **kwargs: Any
    ) -> None:
        if self._is_rebuilt(kwargs):
            return
        links = _checked_links(data, edge_label_index)
        LinkLoader.__init__(self, data, link_sampler, links, **_filtering_where(data, kwargs))
        _check_length("edge_label", self.input_data.label, len(self.input_data.row))
        _check_length("edge_label_time", self.input_data.time, len(self.input_data.row))


class NeighborLoader(SampledNodeLoader, pyg.NeighborLoader):
    """Batches of sampled neighbourhoods, with PyG's arguments. See `NeighborSampler`.

    The seeds come first. A batch has the graph's attributes, `n_id`, `e_id`, `input_id`,
    `batch_size`, `num_sampled_nodes` and `num_sampled_edges`.
    """

    def __init__(
        self,
        data: AnyGraph,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: BaseSampler | None = None,
        directed: bool = True,
        **kwargs: Any,
    ) -> None:
        if self._is_rebuilt(kwargs):
            return
        if input_time is not None and time_attr is None:
            raise InputError(
                "'input_time' is set while 'time_attr' is not set. Name the graph's times with it."
            )
        self.num_neighbors = num_neighbors  # for `rebuilding`
        options = subgraph_type, replace, disjoint, temporal_strategy, time_attr, weight_attr
        super().__init__(
            data,
            neighbor_sampler or NeighborSampler(data, num_neighbors, *options, directed=directed),
            input_nodes,
            input_time=input_time,
            transform=transform,
            transform_sampler_output=transform_sampler_output,
            filter_per_worker=filter_per_worker,
            **kwargs,
        )


class LinkNeighborLoader(SampledLinkLoader, pyg.LinkNeighborLoader):
    """Batches of the neighbourhoods of links, with PyG's arguments. See `NeighborSampler`.

    With binary `neg_sampling`, negatives have the label 0, and given labels that start at 0 go up
    by one. With triplets, a batch has `src_index`, `dst_pos_index` and `dst_neg_index`.
    """

    def __init__(
        self,
        data: AnyGraph,
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: Tensor | None = None,
        edge_label_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: NegativeSampling | None = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: BaseSampler | None = None,
        directed: bool = True,
        **kwargs: Any,
    ) -> None:
        if self._is_rebuilt(kwargs):
            return
        if (edge_label_time is None) != (time_attr is None):
            label_time, attr = ("not set", "set") if time_attr else ("set", "not set")
            raise InputError(
                f"'edge_label_time' is {label_time} while 'time_attr' is {attr}. Sampling in time "
                "needs both."
            )
        self.num_neighbors = num_neighbors  # for `rebuilding`
        options = subgraph_type, replace, disjoint, temporal_strategy, time_attr, weight_attr
        super().__init__(
            data,
            neighbor_sampler or NeighborSampler(data, num_neighbors, *options, directed=directed),
            edge_label_index,
            edge_label=edge_label,
            edge_label_time=edge_label_time,
            neg_sampling=neg_sampling,
            neg_sampling_ratio=neg_sampling_ratio,
            transform=transform,
            transform_sampler_output=transform_sampler_output,
            filter_per_worker=filter_per_worker,
            **kwargs,
        )


def checked_nodes(name: str, data: Any, given: Any) -> Any:
    """A mask or int64 ids, with their type in a heterogeneous graph."""
    counts, kind = count_nodes(data), None
    if isinstance(given, str):
        kind, given = given, None
    elif isinstance(given, list | tuple) and len(given) == 2 and isinstance(given[0], str):
        kind, given = given
    if kind not in counts:
        raise InputError(f"{name} must name one of the node types {list(counts)}, not {kind!r}.")
    nodes = torch.arange(counts[kind]) if given is None else torch.as_tensor(given)
    if nodes.dtype != torch.bool:
        check_range(name, ids := id_vector(name, nodes), counts[kind])
        nodes = torch.tensor(ids)
    elif nodes.shape != (counts[kind],):
        raise InputError(
            f"{name} is a mask of shape {list(nodes.shape)}, but there are {counts[kind]} nodes. "
            "If it has a column for each of several splits, choose one."
        )
    return nodes if kind is None else (kind, nodes)


def _checked_links(data: Any, given: Any) -> Any:
    """`given` is pairs, an edge type, both, or None for all edges."""
    counts, key = count_nodes(data), None
    parts = given if isinstance(given, list | tuple) else [given]
    if all(isinstance(part, str) for part in parts):
        key, given = given, None
    elif len(parts) == 2 and isinstance(parts[1], Tensor | None) and not torch.is_tensor(parts[0]):
        key, given = parts
    if key is not None:
        key = (key,) if isinstance(key, str) else tuple(key)
        key = data._to_canonical(*key) if hasattr(data, "_to_canonical") else key
    ends = (None, None) if key is None else (key[0], key[-1])
    if not counts.keys() >= set(ends):
        raise InputError(f"edge_label_index must name an edge type of the graph, not {key!r}.")
    if given is None and is_stores(data):
        given = np.stack(stored_edges(data[1], key)[:2])
    elif given is None:
        given = given_edges(data if key is None else data[key], key)
    pairs = edge_pairs(given)
    for ids, kind in zip(pairs, ends, strict=True):
        check_range("edge_label_index", ids, counts[kind])
    return (key, torch.from_numpy(pairs)) if key or is_stores(data) else torch.from_numpy(pairs)


def _filtering_where(data: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """A loader's worker can reach neither Ray nor a GPU, so there it only samples.

    PyG's own choice would also give the root logger a handler.
    """
    if kwargs.get("filter_per_worker") is not None:
        return kwargs
    is_remote = getattr(type(data[0]), "_calls_ray", False) if is_stores(data) else data.is_cuda
    return kwargs | {"filter_per_worker": not is_remote}


def _check_length(name: str, values: Tensor | None, count: int) -> None:
    if values is not None and len(values) != count:
        raise InputError(f"{name} has {len(values)} rows, but there are {count} inputs.")
