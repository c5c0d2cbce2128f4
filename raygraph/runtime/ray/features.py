"""Batched, asynchronous lookups in the partition actors, with a cache of the most-used rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import ray
from ray.exceptions import GetTimeoutError, ObjectLostError, RayActorError

from raygraph.errors import RaygraphError
from raygraph.kernels.rows import put_rows
from raygraph.runtime.interface import RowUses, Traffic
from raygraph.runtime.ray.hosts import hosts_for
from raygraph.runtime.ray.partitions import start_partitions
from raygraph.runtime.ray.session import own_errors
from raygraph.store.schema import Attribute, RowType
from raygraph.store.source import Source

DEFAULT_TIMEOUT = 120.0
_SECONDS_FOR_A_STATUS = 10.0
_CACHED = -1  # in place of an owner

Values = dict[str, np.ndarray]


class HotRows(NamedTuple):
    """Some rows of one type, in the object store, where each machine has one copy for everybody."""

    ids: ray.ObjectRef  # ascending
    values: ray.ObjectRef
    names: frozenset[str]


@dataclass(frozen=True)
class HostedFeatures:
    """A picklable handle on the actors.

    Attributes:
        local: A partition that this process reads from its files and not through its actor.
        hosts: Each partition's machine, if all processes there are to read it so.
        hot: Cached rows, by their type's folder.
        timeout: The seconds for which a lookup waits for a partition, downloads aside.
    """

    source: Source
    actors: list[Any]
    local: int | None = None
    hosts: Sequence[str] = ()
    hot: Mapping[str, HotRows] = field(default_factory=dict)
    timeout: float = DEFAULT_TIMEOUT

    @classmethod
    def serve(cls, source: Source, nodes: Sequence[str] | None = None) -> "HostedFeatures":
        """The actors end with the calling process."""
        return cls(source, start_partitions(source, nodes))

    @property
    def near(self) -> np.ndarray:
        near = np.arange(len(self.actors)) == self.local
        if self.hosts:
            near |= np.array(self.hosts) == ray.get_runtime_context().get_node_id()
        return near

    def await_ready(self) -> None:
        self.rows_served()

    def lookup(
        self, rows: RowType, attributes: Sequence[Attribute], ids: np.ndarray
    ) -> "HostedLookup":
        """Sends one call to each other partition that owns any of `ids`, and returns at once."""
        return HostedLookup(self, rows, attributes, ids)

    def with_cache(self, uses: RowUses, budget: int) -> "HostedFeatures":
        """Caches the remote rows that are used most, by one count for each row of some types."""
        uses = [use for use in uses if use[1]]
        if not uses or (self.hosts and self.near.all() and len(hosts_for()) == 1):
            return self
        candidates = [np.flatnonzero(counts > 0) for _, _, counts in uses]
        for place, (rows, _, _) in enumerate(uses):
            owners = self.source.owners(rows, candidates[place])
            candidates[place] = candidates[place][owners != self.local]
        kind = np.repeat(np.arange(len(uses)), [len(ids) for ids in candidates])
        counts = np.concatenate([use[2][ids] for use, ids in zip(uses, candidates, strict=True)])
        sizes = np.array([8 + sum(each.row_bytes for each in use[1]) for use in uses])
        best = np.argsort(-counts.astype(np.float64), kind="stable")
        best = np.sort(best[np.cumsum(sizes[kind[best]]) <= budget])
        chosen, hot, plain = np.concatenate(candidates)[best], {}, replace(self, hot={})
        for place, (rows, attributes, _) in enumerate(uses):
            if len(ids := chosen[kind[best] == place]):
                # Fetched in a task, so that the rows do not pass through this process.
                values = _fetch.remote(plain, rows, attributes, ids)
                names = frozenset(attribute.name for attribute in attributes)
                hot[rows.folder] = HotRows(ray.put(ids), values, names)
        return replace(self, hot=hot)

    def rows_served(self) -> list[int]:
        calls = [actor.rows_served.remote() for actor in self.actors]
        return [self.answer(partition, call) for partition, call in enumerate(calls)]

    def answer(self, partition: int, call: ray.ObjectRef) -> Any:
        """The time-out starts again when the actor has loaded a file."""
        try:
            with own_errors():
                left = self.timeout
                while left > 0 and not ray.wait([call], timeout=left)[0]:
                    status = self.actors[partition].seconds_since_loading
                    asked = status.options(concurrency_group="status").remote()
                    left = self.timeout - ray.get(asked, timeout=_SECONDS_FOR_A_STATUS)
                return ray.get(call, timeout=None if left > 0 else 0)
        except GetTimeoutError as error:
            raise RaygraphError(
                f"Feature partition {partition} has not answered for {self.timeout:g} s. Its "
                "actor may have no machine to restart on."
            ) from error
        except RayActorError as error:
            raise RaygraphError(
                f"Feature partition {partition} has ended: it was closed, or the process that "
                "served it has exited. Serve the features again."
            ) from error

    def close(self) -> None:
        if ray.is_initialized():
            for actor in self.actors:
                ray.kill(actor)


class HostedLookup:
    """Calls in flight, and what else it takes to put each row in its place."""

    def __init__(
        self,
        features: HostedFeatures,
        rows: RowType,
        attributes: Sequence[Attribute],
        ids: np.ndarray,
    ) -> None:
        self._features, self._rows, self._attributes = features, rows, attributes
        self._names, self._count = [attribute.name for attribute in attributes], len(ids)
        self.calls: list[tuple[int, np.ndarray, ray.ObjectRef]] = []
        self._local: list[tuple[int, np.ndarray, np.ndarray]] = []
        self._near = features.near
        self._cached: tuple[Values, np.ndarray, np.ndarray] | None = None
        self._owners = np.empty(0, int)
        if not attributes or not len(ids):
            return
        owners = self._owners = features.source.owners(rows, ids)
        self._take_from_cache(ids, owners)
        present = np.flatnonzero(np.bincount(owners + 1)[1:]).tolist()
        for owner in sorted(present, key=self._near.__getitem__):
            places = np.flatnonzero(owners == owner)
            if self._near[owner]:
                self._local.append((owner, places, ids.take(places)))
            else:
                gather = features.actors[owner].gather
                call = gather.remote(rows.folder, self._names, ids.take(places))
                self.calls.append((owner, places, call))

    def traffic(self, part: slice = slice(None)) -> Traffic:
        """How the rows at those places of the request come."""
        owners = self._owners[part]
        local = sum(int(np.count_nonzero(owners == owner)) for owner, _, _ in self._local)
        cached = int(np.count_nonzero(owners == _CACHED)) if self._cached else 0
        remote = len(owners) - local - cached
        return Traffic(local, remote, cached, remote * sum(a.row_bytes for a in self._attributes))

    def result(self) -> Values:
        """Writable arrays, with rows in the order of the request."""
        features = self._features
        arrays = {a.name: np.empty((self._count, *a.shape), a.storage) for a in self._attributes}
        if self._cached:
            values, places, slots = self._cached
            for name, array in arrays.items():
                put_rows(array, places, values[name].take(slots, axis=0))
        for owner, places, ids in self._local:
            for name, array in arrays.items():
                put_rows(array, places, features.source.read(owner, self._rows, name, ids))
        for owner, places, call in self.calls:
            for array, rows in zip(arrays.values(), features.answer(owner, call), strict=True):
                put_rows(array, places, rows)
        return arrays

    def _take_from_cache(self, ids: np.ndarray, owners: np.ndarray) -> None:
        hot = self._features.hot.get(self._rows.folder)
        if hot is None or not hot.names.issuperset(self._names):
            return
        try:
            with own_errors():
                hot_ids, values = ray.get([hot.ids, hot.values])
        except ObjectLostError:  # Its maker has ended, and the actors have the same rows.
            return
        slots = hot_ids.searchsorted(ids).clip(max=len(hot_ids) - 1)
        places = np.flatnonzero((hot_ids[slots] == ids) & ~self._near[owners])
        self._cached, owners[places] = (values, places, slots[places]), _CACHED


@ray.remote(num_cpus=0)
def _fetch(
    features: HostedFeatures, rows: RowType, attributes: Sequence[Attribute], ids: np.ndarray
) -> Values:
    return features.lookup(rows, attributes, ids).result()
