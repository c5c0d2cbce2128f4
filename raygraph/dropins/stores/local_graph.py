"""The drop-in for PyG's `LocalGraphStore`."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import EdgeAttr, GraphStore

from raygraph.errors import InputError
from raygraph.store.location import Location, PathLike
from raygraph.store.pyg_folder import PygFolder
from raygraph.store.schema import EdgeKey
from raygraph.store.source import check_ids
from raygraph.tensors import edge_pairs, id_vector, integers


class LocalGraphStore(GraphStore):
    """One partition's edges, sorted by destination, with the ids that they have in the whole graph.

    Attributes:
        node_pb, edge_pb: Each id's partition; by type in a heterogeneous graph.
    """

    def __init__(self) -> None:
        super().__init__()
        self.num_partitions = 1
        self.partition_idx = 0
        self.node_pb: Any = None
        self.edge_pb: Any = None
        self.meta: dict[str, Any] | None = None
        self.is_sorted: bool | None = None
        self._edges: dict[tuple[Any, str], tuple[Any, EdgeAttr]] = {}
        self._edge_ids: dict[tuple[Any, str], Tensor] = {}

    @classmethod
    def from_data(
        cls, edge_id: Tensor, edge_index: Tensor, num_nodes: int, is_sorted: bool = False
    ) -> Self:
        store = cls()
        store.meta = {"is_hetero": False}
        store._add(None, edge_id, edge_index, (num_nodes, num_nodes), is_sorted)
        return store

    @classmethod
    def from_hetero_data(
        cls,
        edge_id_dict: dict[EdgeKey, Tensor],
        edge_index_dict: dict[EdgeKey, Tensor],
        num_nodes_dict: dict[str, int],
        is_sorted: bool = False,
    ) -> Self:
        store = cls()
        store.meta = {"is_hetero": True}
        for key, edge_index in edge_index_dict.items():
            if key not in edge_id_dict or not num_nodes_dict.keys() >= {key[0], key[2]}:
                raise InputError(f"{key} needs its edge ids, and the numbers of its nodes.")
            size = num_nodes_dict[key[0]], num_nodes_dict[key[2]]
            store._add(key, edge_id_dict[key], edge_index, size, is_sorted)
        return store

    @classmethod
    def from_partition(cls, root: PathLike, pid: int) -> Self:
        """Loads part `pid` of a `Partitioner`'s folder. Each type's ids count from 0."""
        folder, store = PygFolder(Location.of(root)), cls()
        store.is_sorted = bool(folder.meta["is_sorted"])
        for key, edges in folder.edges(pid).items():
            store._add(key if folder.typed else None, *edges, store.is_sorted)
        store.num_partitions = folder.num_partitions
        store.partition_idx = pid
        store.meta = folder.meta
        store.node_pb, store.edge_pb = folder.books()
        return store

    @staticmethod
    def key(attr: EdgeAttr) -> tuple[Any, str]:
        return attr.edge_type, attr.layout.value

    def get_partition_ids_from_nids(self, ids: Tensor, node_type: str | None = None) -> Tensor:
        return _owners("node_pb", self.node_pb, node_type, ids)

    def get_partition_ids_from_eids(self, eids: Tensor, edge_type: EdgeKey | None = None) -> Tensor:
        return _owners("edge_pb", self.edge_pb, edge_type, eids)

    def put_edge_id(self, edge_id: Tensor, *args: Any, **kwargs: Any) -> bool:
        self._edge_ids[self.key(EdgeAttr.cast(*args, **kwargs))] = edge_id
        return True

    def get_edge_id(self, *args: Any, **kwargs: Any) -> Tensor | None:
        return self._edge_ids.get(self.key(EdgeAttr.cast(*args, **kwargs)))

    def remove_edge_id(self, *args: Any, **kwargs: Any) -> bool:
        return self._edge_ids.pop(self.key(EdgeAttr.cast(*args, **kwargs)), None) is not None

    def get_all_edge_attrs(self) -> list[EdgeAttr]:
        return [attr for _, attr in self._edges.values()]

    def _add(
        self, key: Any, edge_id: Tensor, edge_index: Tensor, size: tuple[int, int], is_sorted: bool
    ) -> None:
        (src, dst), ids = edge_pairs(edge_index), id_vector("edge_id", edge_id)
        if len(ids) != len(src):
            raise InputError(f"There are {len(ids)} edge ids for {len(src)} edges.")
        if not is_sorted:
            order = torch.from_numpy(np.lexsort((src, dst)))
            edge_index, edge_id = edge_index[:, order], edge_id[order]
        elif np.any(dst[1:] < dst[:-1]):
            raise InputError("is_sorted is set, but the edges are not sorted by destination.")
        attr = EdgeAttr(key, "coo", is_sorted=True, size=size)
        self.put_edge_index(edge_index, attr)
        self.put_edge_id(edge_id, attr)

    def _put_edge_index(self, edge_index: Any, edge_attr: EdgeAttr) -> bool:
        self._edges[self.key(edge_attr)] = edge_index, edge_attr
        return True

    def _get_edge_index(self, edge_attr: EdgeAttr) -> Any:
        return self._edges.get(self.key(edge_attr), [None])[0]

    def _remove_edge_index(self, edge_attr: EdgeAttr) -> bool:
        return self._edges.pop(self.key(edge_attr), None) is not None


def _owners(name: str, books: Any, kind: Any, given: Tensor) -> Tensor:
    if (book := books.get(kind) if isinstance(books, dict) else books) is None:
        raise InputError(f"This store has no {name}" + (f" for {kind!r}." if kind else "."))
    check_ids(name, len(book), ids := integers("ids", given))
    return book[torch.tensor(ids)]
