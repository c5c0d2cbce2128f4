"""PyG's `GraphStore` on a graph store's files."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import EdgeAttr, EdgeLayout, GraphStore

from raygraph.errors import RaygraphError
from raygraph.store import graph


class MappedGraphStore(GraphStore):
    """Read-only, and small when pickled. An edge's id is its place in the CSC layout."""

    def __init__(self, store: graph.GraphStore) -> None:
        super().__init__()
        self.store = store
        self.types = {edges.key if store.typed else None: edges for edges in store.edge_types}

    def get_all_edge_attrs(self) -> list[EdgeAttr]:
        count = {nodes.name: nodes.count for nodes in self.store.node_types}
        return [
            EdgeAttr(key, "csc", size=(count[edges.src], count[edges.dst]))
            for key, edges in self.types.items()
        ]

    def _get_edge_index(self, edge_attr: EdgeAttr) -> tuple[Tensor, Tensor] | None:
        """Copies, since a write to the mapping would end the process. Our sampler needs none."""
        if edge_attr.layout != EdgeLayout.CSC or edge_attr.edge_type not in self.types:
            return None
        edges = self.store.incoming(self.types[edge_attr.edge_type])
        return torch.tensor(edges.indices, dtype=torch.int64), torch.tensor(edges.indptr)

    def _put_edge_index(self, edge_index: Any, edge_attr: EdgeAttr) -> bool:
        raise RaygraphError("A graph store is read-only.")

    def _remove_edge_index(self, edge_attr: EdgeAttr) -> bool:
        raise RaygraphError("A graph store is read-only.")
