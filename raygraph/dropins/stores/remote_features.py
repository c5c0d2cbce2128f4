"""PyG's `FeatureStore` on the partition actors."""

import os
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.futures import Future
from torch_geometric.data import FeatureStore, TensorAttr

from raygraph.dropins.stores.attrs import WholeByDefault, looked_up
from raygraph.dropins.stores.mapped_graph import MappedGraphStore
from raygraph.errors import InputError, RaygraphError, require_integer
from raygraph.runtime.interface import Traffic
from raygraph.runtime.ray import keeper as keepers
from raygraph.runtime.ray.features import HostedFeatures, HostedLookup
from raygraph.store.graph import GraphStore
from raygraph.store.schema import TARGET, Attribute, Group, NodeType, RowType, group_of
from raygraph.store.source import check_rows
from raygraph.tensors import as_numpy, from_stored, id_vector, integers

_LOOKUPS_AT_ONCE = 16
_COUNTING = threading.Lock()


class RemoteFeatureStore(FeatureStore):
    """A small, picklable, read-only handle from `serve_features`. An index holds global ids."""

    _calls_ray = True

    def __init__(self, features: HostedFeatures, keeper: Any = None) -> None:
        super().__init__(tensor_attr_cls=WholeByDefault)
        self._features, self._keeper = features, keeper
        source = features.source
        self._types = {group_of(rows, typed=source.typed): rows for rows in source.row_types}
        self._traffic, self._process = Traffic(), os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._features, self._keeper)

    @property
    def num_partitions(self) -> int:
        return self._features.source.num_partitions

    @property
    def traffic(self) -> dict[str, int]:
        """This copy's `local_rows`, `remote_rows`, `cached_rows` and `remote_bytes` so far."""
        return self._traffic._asdict()

    def for_worker(
        self,
        partition: int | None = None,
        *,
        cache_bytes: int = 0,
        usage: Tensor | Mapping[Any, Tensor] | None = None,
    ) -> Self:
        """A handle that maps one partition itself, and caches the most-used rows of the others.

        Args:
            partition: By default, the one that this handle maps, if any.
            cache_bytes: The size of the cache.
            usage: A count for each node, by type in a heterogeneous graph; the degree by default.
        """
        features = self._features
        if partition is not None:
            if require_integer("partition", partition, minimum=0) >= self.num_partitions:
                raise InputError(f"There is no partition {partition}, only {self.num_partitions}.")
            features = replace(features, local=partition)
        if require_integer("cache_bytes", cache_bytes, minimum=0):
            uses = [(rows, rows.attributes, counts) for rows, counts in self._usage(usage)]
            features = features.with_cache(uses, cache_bytes)
        return type(self)(features, self._keeper)

    def graph_store(self) -> MappedGraphStore:
        """A served graph store's edges, which all processes on a machine map from one file."""
        if not isinstance(self._features.source, GraphStore):
            raise InputError("Only a raygraph.Graph has its edges in one place. Import the graph.")
        return MappedGraphStore(self._features.source)

    def lookup_features(
        self,
        index: Tensor,
        is_node_feat: bool = True,
        input_type: Any = None,
        *,
        attr_name: str | None = None,
    ) -> Future:
        """The rows of `x`, `edge_attr` or `attr_name` for any ids, in their order."""
        group, name = looked_up(is_node_feat, input_type, attr_name)
        started, future = self._start(group, [name], id_vector("index", index)), Future[Tensor]()

        def finish() -> None:
            try:
                rows = self._finish(*started)[name]
            except Exception as error:
                future.set_exception(error)  # type: ignore[arg-type]
            else:
                future.set_result(rows)

        _waiters().submit(finish)
        return future

    def get_all_tensor_attrs(self) -> list[TensorAttr]:
        return [
            self._tensor_attr_cls(group, name)
            for group, rows in self._types.items()
            for name in _attributes(rows)
        ]

    def close(self) -> None:
        """Ends the actors, for every holder of a handle."""
        self._features.close()
        if self._keeper is not None:
            keepers.end(self._keeper)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _usage(self, usage: Any) -> list[tuple[RowType, np.ndarray]]:
        found: list[tuple[RowType, np.ndarray]] = []
        for rows in self._types.values():
            if usage is None and isinstance(rows, NodeType):
                if (counts := self._features.source.degree(rows)) is None:
                    raise InputError("Stores in memory have no edges, so a cache needs `usage`.")
                found.append((rows, counts))
        for group, given in (usage if isinstance(usage, Mapping) else {None: usage}).items():
            if given is not None:
                rows, counts = self._type(group), as_numpy(given)
                if counts.shape != (rows.count,):
                    raise InputError(f"usage needs {rows.count} counts, not {list(counts.shape)}.")
                found.append((rows, counts))
        return found

    def _type(self, group: Group) -> RowType:
        if group not in self._types:
            raise InputError(f"There is no group {group!r}. There are {list(self._types)}.")
        return self._types[group]

    def _start(
        self, group: Group, names: list[str], ids: np.ndarray
    ) -> tuple[list[Attribute], HostedLookup, dict[str, np.ndarray]]:
        if os.getpid() != self._process:
            raise RaygraphError(
                "A forked process, such as a DataLoader's worker, cannot call Ray. Look features "
                "up in the main process, as with filter_per_worker=False."
            )
        rows, source = self._type(group), self._features.source
        known = _attributes(rows)
        for name in names:
            if name not in known:
                raise InputError(f'Group {group!r} has no "{name}". It has {list(known)}.')
        sharded = [attribute for attribute in rows.attributes if attribute.name in names]
        lookup, labels = self._features.lookup(rows, sharded, ids), {}
        if len(sharded) < len(set(names)) and isinstance(source, GraphStore):
            check_rows(rows, ids)
            labels[TARGET] = np.asarray(source.target(source.node_type(rows.name)))[ids]
        with _COUNTING:
            self._traffic = self._traffic.plus(lookup.traffic())
        return [known[name] for name in names], lookup, labels

    @staticmethod
    def _finish(
        attributes: list[Attribute], lookup: HostedLookup, labels: dict[str, np.ndarray]
    ) -> dict[str, Tensor]:
        values = lookup.result() | labels
        return {each.name: from_stored(values[each.name], each.dtype) for each in attributes}

    def _ids(self, attr: TensorAttr) -> np.ndarray:
        count, index = self._type(attr.group_name).count, attr.index
        if index is None or isinstance(index, slice):
            return np.arange(*(index or slice(None)).indices(count))
        values = as_numpy(index)
        if values.dtype == bool and values.shape == (count,):
            return np.flatnonzero(values)
        return integers("index", values)

    def _multi_get_tensor(self, attrs: list[TensorAttr]) -> list[Tensor]:
        """One call to each owner for all attributes of the same rows, and all calls at once."""
        keys = [(attr.group_name, id(attr.index)) for attr in attrs]
        started, shapes = {}, {}
        for key in dict.fromkeys(keys):
            same = [attr for attr, own in zip(attrs, keys, strict=True) if own == key]
            ids, names = self._ids(same[0]), [attr.attr_name for attr in same]
            started[key], shapes[key] = self._start(key[0], names, ids.reshape(-1)), ids.shape
        found = {key: self._finish(*each) for key, each in started.items()}
        rows = [found[key][attr.attr_name] for attr, key in zip(attrs, keys, strict=True)]
        return [r.reshape((*shapes[key], *r.shape[1:])) for r, key in zip(rows, keys, strict=True)]

    def _get_tensor(self, attr: TensorAttr) -> Tensor:
        return self._multi_get_tensor([attr])[0]

    def _get_tensor_size(self, attr: TensorAttr) -> tuple[int, ...] | None:
        rows = self._types.get(attr.group_name)
        if rows is None or attr.attr_name not in _attributes(rows):
            return None
        count = (rows.count,) if attr.index is None else self._ids(attr).shape
        return torch.Size([*count, *_attributes(rows)[attr.attr_name].shape])

    def _put_tensor(self, tensor: Tensor, attr: TensorAttr) -> bool:
        raise RaygraphError("Served features are read-only.")

    def _remove_tensor(self, attr: TensorAttr) -> bool:
        raise RaygraphError("Served features are read-only.")


def _attributes(rows: RowType) -> dict[str, Attribute]:
    target = [rows.target] if isinstance(rows, NodeType) and rows.target else []
    return {attribute.name: attribute for attribute in [*rows.attributes, *target]}


@cache
def _waiters() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_LOOKUPS_AT_ONCE, "raygraph-lookup")
