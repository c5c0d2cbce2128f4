"""Any graph that PyG's samplers take, as the relations that ours works on."""

import copy
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData
from torch_geometric.typing import SparseTensor

from raygraph.batching.neighbors import Relation
from raygraph.dropins.adjacency import TransposedAdjacency, has_torch_adjacency
from raygraph.dropins.stores.local_features import LocalFeatureStore
from raygraph.dropins.stores.mapped_graph import MappedGraphStore
from raygraph.errors import InputError
from raygraph.kernels.csr import CSR, index_dtype
from raygraph.kernels.edges import bucket
from raygraph.tensors import as_numpy, check_range, edge_pairs, id_vector, integers

AnyGraph: TypeAlias = Data | HeteroData | tuple[FeatureStore, GraphStore]


@dataclass(frozen=True)
class SamplingGraph:
    """In a homogeneous graph, the one node type and the one edge type are both None."""

    num_nodes: dict[Any, int]
    relations: dict[Any, Relation]
    node_time: dict[Any, np.ndarray]

    @classmethod
    def of(
        cls, data: AnyGraph, time_attr: str | None, weight_attr: str | None, *, backward: bool
    ) -> "SamplingGraph":
        num_nodes = count_nodes(data)
        kinds, relations = list(num_nodes), {}
        for key in edge_types(data):
            ends = (key or (None,))[0], (key or (None,))[-1]
            src, dst = ends[::-1] if backward else ends
            incoming, ids = _incoming(data, key, num_nodes[ends[0]], num_nodes[ends[1]], backward)
            relations[key] = Relation(kinds.index(src), kinds.index(dst), incoming, ids)

        if weight_attr is not None:
            weights = _edge_values(data, relations, weight_attr)
            if not weights:
                raise InputError(f"The weight attribute '{weight_attr}' is not an edge attribute.")
            for key, values in weights.items():
                if not np.all((values >= 0) & np.isfinite(values)):
                    raise InputError(f"'{weight_attr}' must be finite and not negative.")
                relations[key] = replace(relations[key], weights=values.astype(np.float64))
        if time_attr is None:
            return cls(num_nodes, relations, {})

        node_time = _node_values(data, num_nodes, time_attr)
        # With as many nodes as edges, PyG goes by the name, and takes the nodes first.
        edge_time = {} if None in node_time else _edge_values(data, relations, time_attr)
        if bool(node_time) == bool(edge_time):
            found = "both a node-level and" if node_time else "neither a node-level nor"
            raise InputError(
                f"The time attribute '{time_attr}' is {found} an edge-level attribute."
            )
        for key, relation in relations.items():
            if kinds[relation.src] in node_time:
                edge_time[key] = node_time[kinds[relation.src]][relation.incoming.indices]
        relations |= {key: relations[key].by_time(time) for key, time in edge_time.items()}
        return cls(num_nodes, relations, node_time)


def is_stores(data: Any) -> bool:
    if isinstance(data, Data | HeteroData):
        return False
    kinds = FeatureStore, GraphStore
    if isinstance(data, list | tuple) and len(data) == 2 and all(map(isinstance, data, kinds)):
        return True
    raise InputError(
        f"Expected a Data, a HeteroData or (FeatureStore, GraphStore), not {type(data).__name__}."
    )


def edge_types(data: Any) -> list[Any]:
    if is_stores(data):
        return list(dict.fromkeys(attr.edge_type for attr in data[1].get_all_edge_attrs()))
    return data.edge_types if isinstance(data, HeteroData) else [None]


def count_nodes(data: Any) -> dict[Any, int]:
    if not is_stores(data):
        stores = dict(data.node_items()) if isinstance(data, HeteroData) else {None: data}
        counts = {kind: store.num_nodes or 0 for kind, store in stores.items()}
    else:
        counts = {}
        for attr in data[1].get_all_edge_attrs():
            if attr.size is not None:
                key = attr.edge_type or (None,)
                counts |= {key[0]: attr.size[0], key[-1]: attr.size[1]}
        for attr in data[0].get_all_tensor_attrs():
            if not isinstance(attr.group_name, tuple) and attr.group_name not in counts:
                counts[attr.group_name] = data[0].get_tensor_size(_whole(attr))[0]
    for key in edge_types(data):
        for kind in {(key or (None,))[0], (key or (None,))[-1]} - counts.keys():
            raise InputError(
                f"The edges {key} join nodes of type {kind!r}, whose number is unknown."
            )
    return counts


def stored_edges(graph: GraphStore, key: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Sources and destinations in the store's own order, and their ids if it keeps any."""
    attr = next(attr for attr in graph.get_all_edge_attrs() if attr.edge_type == key)
    ends = [id_vector("edge_index", each) for each in graph.get_edge_index(attr)]
    if attr.layout.value != "coo":
        side = int(attr.layout.value == "csc")
        ends[side] = np.repeat(np.arange(len(ends[side]) - 1), np.diff(ends[side]))
    ids = graph.get_edge_id(attr) if hasattr(graph, "get_edge_id") else None
    return ends[0], ends[1], None if ids is None else integers("edge_id", ids)


def stored_rows(features: FeatureStore, wanted: list[tuple[Any, Tensor]]) -> list[Any]:
    """For pairs of a tensor's attr and ids in the whole graph."""
    if isinstance(features, LocalFeatureStore):
        return features._by_global_id(wanted)
    attrs = [_whole(attr) for attr, _ in wanted]
    for attr, (_, ids) in zip(attrs, wanted, strict=True):
        attr.index = ids
    return [
        torch.as_tensor(r) if isinstance(r, np.ndarray) else r
        for r in features.multi_get_tensor(attrs)
    ]


def _whole(attr: Any) -> Any:
    attr = copy.copy(attr)
    attr.index = None
    return attr


def _incoming(
    data: Any, key: Any, num_src: int, num_dst: int, backward: bool
) -> tuple[CSR, np.ndarray | None]:
    ids = None
    if not is_stores(data):
        src, dst = given_edges(data if key is None else data[key], key)
    elif isinstance(data[1], MappedGraphStore) and not backward:
        return data[1].store.incoming(data[1].types[key]), None
    else:
        src, dst, ids = stored_edges(data[1], key)
    check_range("edge_index", src, num_src)
    check_range("edge_index", dst, num_dst)
    if backward:
        src, dst, num_src, num_dst = dst, src, num_dst, num_src
    order = bucket(dst, np.arange(len(dst), dtype=index_dtype(len(dst))), num_dst)
    incoming = CSR(order.indptr, src.astype(index_dtype(num_src))[order.indices])
    return incoming, order.indices if ids is None else ids[order.indices]


def given_edges(store: Any, key: Any) -> np.ndarray:
    if "edge_index" in store:
        return edge_pairs(store.edge_index)
    if "adj_t" in store and isinstance(store.adj_t, SparseTensor):
        return edge_pairs(torch.stack(store.adj_t.coo()[1::-1]))
    if has_torch_adjacency(store):
        return edge_pairs(TransposedAdjacency(store.adj_t).edge_index)
    if "adj" in store or "adj_t" in store:
        raise InputError(
            f"The edges{'' if key is None else f' {key}'} need an edge_index or a sparse adj_t."
        )
    return np.empty((2, 0), np.int64)


def _node_values(data: Any, counts: dict[Any, int], name: str) -> dict[Any, np.ndarray]:
    if is_stores(data):
        attrs = [a for a in data[0].get_all_tensor_attrs() if a.attr_name == name]
        wanted = [(a, torch.arange(counts[a.group_name])) for a in attrs if a.group_name in counts]
        found = {
            a.group_name: rows
            for (a, _), rows in zip(wanted, stored_rows(data[0], wanted), strict=True)
        }
    elif isinstance(data, HeteroData):
        found = {kind: store[name] for kind, store in data.node_items() if name in store}
    else:
        found = {None: data[name]} if name in data and data.is_node_attr(name) else {}
    return {kind: _numbers(name, values, counts[kind]) for kind, values in found.items()}


def _edge_values(data: Any, relations: dict[Any, Relation], name: str) -> dict[Any, np.ndarray]:
    """In the order of the relations."""
    found = {}
    for key, relation in relations.items():
        count = len(relation.incoming.indices)
        ids = relation.ids_at(np.arange(count)).astype(np.int64)
        if is_stores(data):
            for attr in data[0].get_all_tensor_attrs():
                if (attr.group_name, attr.attr_name) == (key or (None, None), name):
                    found[key] = _numbers(
                        name, stored_rows(data[0], [(attr, torch.tensor(ids))])[0], count
                    )
        elif name in (store := data if key is None else data[key]):
            found[key] = _numbers(name, store[name], count)[ids]
    return found


def _numbers(name: str, given: Any, count: int) -> np.ndarray:
    values = torch.as_tensor(given)
    if values.numel() != count:
        raise InputError(f"'{name}' needs {count} numbers, but has shape {list(values.shape)}.")
    if values.isnan().any():
        raise InputError(f"'{name}' holds NaN.")
    return as_numpy(values.double() if values.is_floating_point() else values.long()).reshape(-1)
