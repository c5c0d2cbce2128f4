"""A PyG `Data` in this process: its topology for the planner, and subgraphs of it."""

import copy
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric import typing as pyg_typing
from torch_geometric.data import Data
from torch_geometric.utils import to_torch_csr_tensor

from raygraph.batching.planner import Selection
from raygraph.dropins.rows import MemoryRows
from raygraph.errors import InputError
from raygraph.kernels.csr import CSR, Topology, index_dtype
from raygraph.kernels.edges import edge_order, topology_of
from raygraph.kernels.subgraph import induce
from raygraph.store.schema import Group
from raygraph.streaming.assembly import PLAIN_EDGES, PLAIN_NODES, assemble, attach
from raygraph.tensors import check_range, edge_pairs, unwrapped


class Cut(NamedTuple):
    """A subgraph without its attributes. Nodes are in ascending order, and edges as given."""

    n_id: np.ndarray
    is_output: np.ndarray
    edge_index: np.ndarray
    e_id: np.ndarray


class MemoryGraph:
    def __init__(self, data: Data, *, as_adjacency: bool) -> None:
        if not isinstance(data, Data) or data.edge_index is None:
            raise InputError(f"data must be a PyG Data with an edge_index, not {data!r}.")
        self._data, self._as_adjacency = copy.copy(data), as_adjacency
        self._data.edge_index, size = _as_pairs(data.edge_index)
        self.num_nodes: int = size or self._data.num_nodes or 0
        self._data.num_nodes = self.num_nodes
        edges = edge_pairs(self._data.edge_index)
        check_range("data.edge_index", edges, self.num_nodes)

        src, dst = edges.astype(index_dtype(self.num_nodes))
        order = edge_order(dst, src, self.num_nodes, self.num_nodes)
        incoming = CSR(order.indptr, src[order.indices])
        # A sorted undirected graph, as PyG's datasets are, is its own transpose.
        mirrored = np.array_equal(incoming.indices, dst) and np.array_equal(dst[order.indices], src)
        self.topology = Topology(incoming, incoming) if mirrored else topology_of(incoming)
        self._given_edge = order.indices
        self._rows = MemoryRows()

    def cut(self, selection: Selection) -> Cut:
        nodes = np.unique(np.concatenate(selection))
        subgraph = induce(self.topology.incoming, nodes, nodes[:0])
        dst = np.repeat(np.arange(len(nodes), dtype=subgraph.src.dtype), np.diff(subgraph.indptr))
        e_id = self._given_edge[subgraph.e_id]
        # An adjacency has its entries by row, and edge attributes have to follow them.
        order = np.argsort(subgraph.src, kind="stable") if self._as_adjacency else np.argsort(e_id)
        is_output = np.zeros(len(nodes), bool)
        is_output[np.searchsorted(nodes, selection.outputs)] = True
        return Cut(
            subgraph.n_id, is_output, np.stack([subgraph.src[order], dst[order]]), e_id[order]
        )

    def batch(self, cut: Cut) -> Data:
        """A batch that shares no memory with the graph or with `cut`."""
        data, device = self._data, self._data.edge_index.device
        n_id, edge_index, e_id = (
            torch.from_numpy(ids.astype(np.int64)).to(device)
            for ids in (cut.n_id, cut.edge_index, cut.e_id)
        )
        batch = copy.copy(data)
        by_row: list[tuple[Group, str]] = []
        for name, value in data.items():
            if name in ("edge_index", "num_nodes"):
                continue
            if data.is_node_attr(name):
                by_row.append((PLAIN_NODES, name))
            elif data.is_edge_attr(name):
                by_row.append((PLAIN_EDGES, name))
            else:
                batch[name] = copy.deepcopy(value)
        # Ids that the graph itself carries replace the batch's, as in PyG's other loaders.
        nodes, edges = (
            {"n_id": n_id, "num_nodes": len(n_id)},
            {"edge_index": edge_index, "e_id": e_id},
        )
        assemble(batch, {PLAIN_NODES: nodes, PLAIN_EDGES: edges})
        attach(partial(self._rows, data, by_row), batch)
        batch.output_node_mask = torch.tensor(cut.is_output, device=device)
        batch.edge_index = self._adjacency(edge_index, n_id) if self._as_adjacency else edge_index
        return batch

    @cached_property
    def _out_degree(self) -> Tensor:
        return torch.bincount(self._data.edge_index[0], minlength=self.num_nodes)

    def _adjacency(self, edge_index: Tensor, n_id: Tensor) -> Any:
        values, size = 1 / self._out_degree[n_id[edge_index[0]]], (len(n_id), len(n_id))
        if pyg_typing.WITH_TORCH_SPARSE:
            return pyg_typing.SparseTensor.from_edge_index(edge_index, values, size, is_sorted=True)
        return to_torch_csr_tensor(edge_index, values, size)


def _as_pairs(edges: Any) -> tuple[Tensor, int | None]:
    """`[2, num_edges]` ids, and the number of nodes if `edges` is a sparse matrix."""
    if isinstance(edges, pyg_typing.SparseTensor):
        return torch.stack(edges.coo()[:2]), max(edges.sparse_sizes())
    if isinstance(edges, Tensor) and edges.layout != torch.strided:
        return edges.to_sparse_coo().coalesce().indices(), max(edges.shape[:2])
    return unwrapped(edges), None
