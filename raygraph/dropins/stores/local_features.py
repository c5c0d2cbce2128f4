"""The drop-in for PyG's `LocalFeatureStore`."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.futures import Future
from torch_geometric.data import FeatureStore, TensorAttr

from raygraph.dropins.stores.attrs import WholeByDefault, looked_up
from raygraph.errors import InputError, RaygraphError
from raygraph.store.location import Location, PathLike
from raygraph.store.pyg_folder import PygFolder
from raygraph.store.schema import Group
from raygraph.store.source import IdIndex, check_ids
from raygraph.tensors import as_numpy, id_vector, integers

if TYPE_CHECKING:
    from raygraph.dropins.stores.remote_features import RemoteFeatureStore

_PLAIN_EDGES = None, None


class LocalFeatureStore(FeatureStore):
    """One partition's node and edge attributes, by `(group_name, attr_name)`.

    In a homogeneous graph the nodes' group is None, and the edges' is `(None, None)`. Pass the
    store to `serve_features` on each worker to let `lookup_features` reach the other partitions.

    Attributes:
        node_feat_pb, edge_feat_pb: Each id's partition; by type in a heterogeneous graph.
        local_only: Whether `lookup_features` stays within this store in any case.
    """

    _calls_ray = True

    def __init__(self) -> None:
        super().__init__(tensor_attr_cls=WholeByDefault)
        self.num_partitions = 1
        self.partition_idx = 0
        self.node_feat_pb: Any = None
        self.edge_feat_pb: Any = None
        self.meta: dict[str, Any] | None = None
        self.labels: Tensor | None = None
        self.local_only = False
        self._tensors: dict[tuple[Group, str], Tensor] = {}
        self._ids: dict[Group, tuple[Tensor, IdIndex]] = {}
        self._by_id: set[tuple[Group, str]] = set()  # tensors with a row for every id in the graph
        self._remote: RemoteFeatureStore | None = None

    @classmethod
    def from_data(
        cls,
        node_id: Tensor,
        x: Tensor | None = None,
        y: Tensor | None = None,
        edge_id: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Self:
        """From the ids that some nodes and edges have in the whole graph, and a row for each."""
        store = cls()
        store._fill({None: node_id}, "node_id", x={None: x}, y={None: y})
        store._fill({_PLAIN_EDGES: edge_id}, "edge_id", edge_attr={_PLAIN_EDGES: edge_attr})
        return store

    @classmethod
    def from_hetero_data(
        cls,
        node_id_dict: dict[str, Tensor],
        x_dict: dict[str, Tensor] | None = None,
        y_dict: dict[str, Tensor] | None = None,
        edge_id_dict: dict[tuple[str, str, str], Tensor] | None = None,
        edge_attr_dict: dict[tuple[str, str, str], Tensor] | None = None,
    ) -> Self:
        """As `from_data`, with each argument by type."""
        store = cls()
        store._fill(node_id_dict, "node_id", x=x_dict, y=y_dict)
        store._fill(edge_id_dict or {}, "edge_id", edge_attr=edge_attr_dict)
        return store

    @classmethod
    def from_partition(cls, root: PathLike, pid: int) -> Self:
        """Maps part `pid` of a `Partitioner`'s folder. Each type's ids count from 0."""
        folder, store = PygFolder(Location.of(root)), cls()
        for group, rows in folder.rows(pid).items():
            store.put_global_id(rows.ids, group)
            store._tensors |= {(group, k): v for k, v in (rows.values | rows.whole).items()}
            store._by_id |= {(group, name) for name in rows.whole}
        store.num_partitions = folder.num_partitions
        store.partition_idx = pid
        store.meta = folder.meta
        store.node_feat_pb, store.edge_feat_pb = folder.books()
        return store

    @staticmethod
    def key(attr: TensorAttr) -> tuple[Group, str]:
        return attr.group_name, attr.attr_name

    def put_global_id(self, global_id: Tensor, group_name: Group) -> bool:
        index = IdIndex(id_vector("global_id", global_id), f"this store's group {group_name!r}")
        self._ids[group_name], self._remote = (global_id, index), None
        return True

    def get_global_id(self, group_name: Group) -> Tensor | None:
        return self._ids[group_name][0] if group_name in self._ids else None

    def remove_global_id(self, group_name: Group) -> bool:
        self._remote = None
        return self._ids.pop(group_name, None) is not None

    def get_tensor_from_global_id(self, *args: Any, **kwargs: Any) -> Tensor | None:
        """As `get_tensor`, but `index` holds ids in the whole graph."""
        attr = self._tensor_attr_cls.cast(*args, **kwargs)
        if attr.index is None:
            raise InputError("get_tensor_from_global_id needs an index of ids.")
        if self.key(attr) not in self._tensors:
            return None
        return self._rows(self.key(attr), integers("index", attr.index))

    def get_all_tensor_attrs(self) -> list[TensorAttr]:
        return [self._tensor_attr_cls(*key) for key in self._tensors]

    def has_edge_attr(self) -> bool:
        return any(name == "edge_attr" for _, name in self._tensors)

    def lookup_features(
        self,
        index: Tensor,
        is_node_feat: bool = True,
        input_type: Any = None,
        *,
        attr_name: str | None = None,
    ) -> Future:
        """The rows of `x`, `edge_attr` or `attr_name` for ids of any partition, in their order."""
        if self._remote is not None and not self.local_only:
            return self._remote.lookup_features(
                index, is_node_feat, input_type, attr_name=attr_name
            )
        key, ids = looked_up(is_node_feat, input_type, attr_name), id_vector("index", index)
        if key not in self._tensors:
            raise InputError(f"This store has no tensor {key}. It has {list(self._tensors)}.")
        owners = self._owners(key[0], ids)
        if owners is not None and (foreign := np.flatnonzero(owners != self.partition_idx)).size:
            cause = "local_only is set" if self.local_only else "this store is not being served"
            raise RaygraphError(
                f"Id {ids[foreign[0]]} is in partition {owners[foreign[0]]}, and {cause}. To reach "
                "it, call raygraph.serve_features(store) on each worker after the last change."
            )
        future: Future = Future()
        future.set_result(self._rows(key, ids))
        return future

    def _by_global_id(self, wanted: list[tuple[TensorAttr, Tensor]]) -> list[Tensor]:
        """For a loader. A group without global ids is taken to be whole."""
        found: list[Tensor | Future] = []
        for attr, ids in wanted:
            group, name = self.key(attr)
            if group not in self._ids or (group, name) in self._by_id:
                found.append(self._tensors[group, name][ids])
            else:
                found.append(
                    self.lookup_features(ids, not isinstance(group, tuple), group, attr_name=name)
                )
        return [each.wait() if isinstance(each, Future) else each for each in found]

    def _owned(self) -> dict[Group, tuple[np.ndarray, dict[str, Tensor]]]:
        """Each group's ids and rows, without any that the partition books give to others."""
        owned: dict[Group, tuple[np.ndarray, dict[str, Tensor]]] = {}
        for group, name in self._tensors:
            ids = integers("global_id", self._ids_of(group)[0])
            owners, tensor = self._owners(group, ids), self._checked((group, name))
            if (group, name) in self._by_id or (
                owners is not None and np.any(owners != self.partition_idx)
            ):
                ids = ids if owners is None else ids[owners == self.partition_idx]
                tensor = self._rows((group, name), ids)
            owned.setdefault(group, (ids, {}))[1][name] = tensor
        return owned

    def _owners(self, group: Group, ids: np.ndarray) -> np.ndarray | None:
        book = self.edge_feat_pb if isinstance(group, tuple) else self.node_feat_pb
        if (book := book.get(group) if isinstance(book, dict) else book) is None:
            return None
        check_ids("the partition book", len(book), ids)
        owners = as_numpy(book)[ids]
        if (wrong := np.flatnonzero((owners < 0) | (owners >= self.num_partitions))).size:
            raise InputError(
                f"The partition book gives id {ids[wrong[0]]} to partition {owners[wrong[0]]}, but "
                f"num_partitions is {self.num_partitions}."
            )
        return owners

    def _rows(self, key: tuple[Group, str], ids: np.ndarray) -> Tensor:
        tensor, index = self._checked(key), self._ids_of(key[0])[1]
        if key in self._by_id:
            check_ids(str(key), len(tensor), ids)
            return tensor[torch.tensor(ids)]
        return tensor[torch.from_numpy(index.places(ids.reshape(-1)).reshape(ids.shape))]

    def _ids_of(self, group: Group) -> tuple[Tensor, IdIndex]:
        if group not in self._ids:
            raise InputError(f"Group {group!r} has no global ids. Add them with put_global_id.")
        return self._ids[group]

    def _checked(self, key: tuple[Group, str]) -> Tensor:
        tensor, ids = torch.as_tensor(self._tensors[key]), self._ids_of(key[0])[0]
        if key not in self._by_id and tensor.shape[:1] != (len(ids),):
            raise InputError(f"{key} has shape {list(tensor.shape)}, but there are {len(ids)} ids.")
        return tensor

    def _fill(self, ids: dict[Any, Any], id_name: str, **tensors: dict[Any, Any] | None) -> None:
        for group, own in ids.items():
            if own is not None:
                self.put_global_id(own, group)
        for name, by_group in tensors.items():
            for group, tensor in (by_group or {}).items():
                if tensor is None:
                    continue
                if group not in self._ids:
                    raise InputError(f"'{id_name}' is needed for the '{name}' of group {group!r}.")
                self._tensors[group, name] = tensor
                self._checked((group, name))

    def _put_tensor(self, tensor: Tensor, attr: TensorAttr) -> bool:
        self._before_change(attr)
        self._tensors[self.key(attr)] = tensor
        return True

    def _get_tensor(self, attr: TensorAttr) -> Tensor | None:
        tensor = self._tensors.get(self.key(attr))
        return tensor if tensor is None or attr.index is None else tensor[attr.index]

    def _remove_tensor(self, attr: TensorAttr) -> bool:
        self._before_change(attr)
        return self._tensors.pop(self.key(attr), None) is not None

    def _before_change(self, attr: TensorAttr) -> None:
        if attr.index is not None:
            raise InputError("A tensor is put or removed as a whole, so index must be None.")
        self._by_id.discard(self.key(attr))
        self._remote = None  # What is being served is no longer this store.

    def _get_tensor_size(self, attr: TensorAttr) -> tuple[int, ...] | None:
        tensor = self._get_tensor(attr)
        return None if tensor is None else tensor.shape
