"""Node features that stay on a GPU, so that only a batch's ids and edges travel there."""

from collections.abc import Callable, Sequence
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from raygraph import gpus
from raygraph.runtime.interface import Features
from raygraph.store.columns import ranges
from raygraph.store.graph import GraphStore
from raygraph.store.schema import FEATURES, Attribute, NodeType
from raygraph.tensors import from_stored

_SHARE_OF_A_GPU = 0.5
_BYTES_PER_COPY = 64 << 20


class ResidentRows:
    """As many rows as fit, in their stored type. Any others are looked up for each batch.

    `uses` is called only if not all fit. It counts how often each type's nodes are in a batch.
    """

    def __init__(
        self,
        store: GraphStore,
        features: Features,
        types: Sequence[NodeType],
        uses: Callable[[], Sequence[np.ndarray]],
    ) -> None:
        self._features = features
        self._device = torch.device(gpus.NAME, gpus.module().current_device())
        needed = sum(nodes.count * _features_of(nodes).row_bytes for nodes in types)
        share = gpus.free_bytes(self._device) * _SHARE_OF_A_GPU / max(needed, 1)
        counts = uses() if share < 1 else []
        self._tables: dict[str, Tensor] = {}
        self._slots: dict[str, np.ndarray] = {}  # of each node in its type's table, or -1
        for nodes in types:
            ids = np.arange(nodes.count)
            if share < 1:
                most_used = np.argsort(-counts[store.node_types.index(nodes)], kind="stable")
                ids = np.sort(most_used[: max(int(share * nodes.count), 1)])
                self._slots[nodes.name] = np.full(nodes.count, -1, np.int32)
                self._slots[nodes.name][ids] = np.arange(len(ids))
            self._tables[nodes.name] = self._table_of(nodes, ids)

    def __call__(self, nodes: NodeType, ids: np.ndarray) -> Tensor:
        """For no ids it is on the host, where fillers are made."""
        if not len(ids):
            return self._looked_up(nodes, ids)
        slots = self._slots[nodes.name][ids] if nodes.name in self._slots else ids
        rows = self._tables[nodes.name].index_select(0, self._sent(torch.tensor(slots.clip(0))))
        if len(missing := np.flatnonzero(slots < 0)):
            others = self._sent(self._looked_up(nodes, ids[missing]))
            rows.index_copy_(0, self._sent(torch.from_numpy(missing)), others)
        return rows

    def _table_of(self, nodes: NodeType, ids: np.ndarray) -> Tensor:
        attribute = _features_of(nodes)
        shape, dtype = (len(ids), *attribute.shape), getattr(torch, attribute.dtype)
        table = torch.empty(shape, dtype=dtype, device=self._device)
        for low, high in ranges(0, len(ids), max(_BYTES_PER_COPY // attribute.row_bytes, 1)):
            table[low:high].copy_(self._looked_up(nodes, ids[low:high]))
        return table

    def _looked_up(self, nodes: NodeType, ids: np.ndarray) -> Tensor:
        attribute = _features_of(nodes)
        rows = self._features.lookup(nodes, [attribute], ids).result()[FEATURES]
        return from_stored(rows, attribute.dtype)

    def _sent(self, values: Tensor) -> Tensor:
        """On the steps' own stream, so no step can start on rows that have not arrived."""
        return values.pin_memory().to(self._device, non_blocking=True)


_in_use: WeakValueDictionary[str, ResidentRows] = WeakValueDictionary()


def resident_rows(
    store: GraphStore,
    features: Features,
    types: Sequence[NodeType],
    uses: Callable[[], Sequence[np.ndarray]],
) -> ResidentRows:
    """A process's loaders of one graph share them. They leave the GPU with the last of those."""
    if (rows := _in_use.get(store.fingerprint)) is None:
        rows = _in_use[store.fingerprint] = ResidentRows(store, features, types, uses)
    return rows


def _features_of(nodes: NodeType) -> Attribute:
    (attribute,) = (each for each in nodes.attributes if each.name == FEATURES)
    return attribute
