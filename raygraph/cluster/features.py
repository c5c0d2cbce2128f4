"""Feature partitions on Ray actors, and batched, asynchronous lookups in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray

from raygraph.cluster.session import own_errors
from raygraph.errors import InputError
from raygraph.store.graph import GraphStore
from raygraph.store.schema import Attribute, RowType


class PartitionActor:
    """Maps one partition's shards. It keeps no state of its own, so it can restart anywhere."""

    def __init__(self, store: GraphStore, partition: int) -> None:
        self._store, self._partition = store, partition
        self._types = {rows.folder: rows for rows in [*store.node_types, *store.edge_types]}
        self._rows_served = 0

    def ready(self) -> None:
        for rows in self._types.values():
            for attribute in rows.attributes:
                self._store.shard(rows, attribute.name, self._partition)

    def gather(self, folder: str, names: list[str], places: np.ndarray) -> list[np.ndarray]:
        self._rows_served += len(places)
        shards = [self._store.shard(self._types[folder], name, self._partition) for name in names]
        return [shard.take(places, axis=0) for shard in shards]

    def rows_served(self) -> int:
        return self._rows_served


@dataclass(frozen=True)
class Lookup:
    """Calls in flight: each fills the given rows of the result."""

    count: int
    attributes: Sequence[Attribute]
    calls: list[tuple[np.ndarray, ray.ObjectRef]]

    def result(self) -> dict[str, np.ndarray]:
        """Writable arrays, with rows in the order of the request."""
        arrays = {
            attribute.name: np.empty((self.count, *attribute.shape), attribute.dtype)
            for attribute in self.attributes
        }
        with own_errors():
            for rows, call in self.calls:
                for array, values in zip(arrays.values(), ray.get(call), strict=True):
                    array[rows] = values
        return arrays


@dataclass(frozen=True)
class Features:
    """A picklable handle on the actors, which end with the process that called `serve`."""

    store: GraphStore
    actors: list[Any]

    @classmethod
    def serve(cls, store: GraphStore) -> "Features":
        # They claim no CPU, so they can never keep a trainer from starting.
        actor = ray.remote(
            num_cpus=0, scheduling_strategy="SPREAD", max_restarts=3, max_task_retries=3
        )(PartitionActor)
        return cls(store, [actor.remote(store, index) for index in range(store.num_partitions)])

    def await_ready(self) -> None:
        with own_errors():
            ray.get([actor.ready.remote() for actor in self.actors])

    def lookup(self, rows: RowType, attributes: Sequence[Attribute], ids: np.ndarray) -> Lookup:
        """Sends one call to each partition that owns any of `ids`, and returns at once."""
        if len(ids) and not 0 <= ids.min() <= ids.max() < rows.count:
            unknown = ids.min() if ids.min() < 0 else ids.max()
            raise InputError(
                f'Unknown id {unknown}: "{rows.name}" has {rows.count:,} rows, numbered from 0.'
            )
        calls = []
        if attributes:
            names = [attribute.name for attribute in attributes]
            partition, place = (array[ids] for array in self.store.placement(rows))
            for owner in np.flatnonzero(np.bincount(partition)):
                owned = np.flatnonzero(partition == owner)
                call = self.actors[owner].gather.remote(rows.folder, names, place[owned])
                calls.append((owned, call))
        return Lookup(len(ids), attributes, calls)

    def rows_served(self) -> list[int]:
        return ray.get([actor.rows_served.remote() for actor in self.actors])

    def close(self) -> None:
        for actor in self.actors:
            ray.kill(actor)
