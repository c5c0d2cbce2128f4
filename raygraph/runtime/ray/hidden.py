"""A layer's rows on Ray: one actor on each machine hosts a run of them, on that machine's disk.

A worker maps the rows of its own machine, and asks the actors for the others, each row once a call.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import ray
from ray.exceptions import ActorUnschedulableError, RayActorError, RayError

from raygraph.runtime.interface import RowsLostError
from raygraph.runtime.ray.session import own_errors
from raygraph.runtime.ray.sharing import on_node
from raygraph.store.row_files import RowFiles, RowFolder


class RowsActor:
    def __init__(self) -> None:
        self._folder = RowFolder()

    def files(self) -> RowFiles:
        return self._folder.files

    def put(self, name: str, count: int, start: int, rows: np.ndarray) -> None:
        self._folder.files.put(name, count, start, rows)

    def take(self, name: str, count: int, ids: np.ndarray) -> np.ndarray:
        return _take(self._folder.files, name, count, ids)

    def drop(self, prefix: str) -> None:
        self._folder.files.drop(prefix)

    def close(self) -> None:
        self._folder.close()


@dataclass(frozen=True)
class HostedRows:
    """A table's rows are cut into equal runs, one for each actor."""

    actors: list[Any]
    nodes: list[str]
    opening: list[ray.ObjectRef]  # each actor's `RowFiles`, once it has started

    @cached_property
    def files(self) -> list[RowFiles]:
        return _results(self.opening)

    def put(self, name: str, count: int, start: int, rows: np.ndarray) -> None:
        calls = []
        for actor, (low, high) in zip(self.actors, self._runs(count), strict=True):
            first, last = max(start, low), min(start + len(rows), high)
            if first < last:
                own = rows[first - start : last - start]
                calls.append(actor.put.remote(name, high - low, first - low, own))
        _results(calls)

    def gather(self, name: str, count: int, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        here = ray.get_runtime_context().get_node_id()
        with _losses():
            if self.nodes == [here]:
                return self.files[0].gather(name, count, ids)
            distinct, places = np.unique(ids, return_inverse=True)
            asked = {}
            for host, (low, high) in enumerate(self._runs(count)):
                own = distinct[distinct.searchsorted(low) : distinct.searchsorted(high)]
                if len(own):
                    asked[host] = name, high - low, own - low
            remote = [host for host in asked if self.nodes[host] != here]
            calls = [self.actors[host].take.remote(*asked[host]) for host in remote]
            rows = {h: _take(self.files[h], *asked[h]) for h in asked if h not in remote}
            rows |= zip(remote, _results(calls), strict=True)
            return np.concatenate([rows[host] for host in asked]), places

    def drop(self, prefix: str) -> None:
        _results([actor.drop.remote(prefix) for actor in self.actors])

    def _runs(self, count: int) -> list[tuple[int, int]]:
        hosts = len(self.actors)
        return [(count * host // hosts, count * (host + 1) // hosts) for host in range(hosts)]


@contextmanager
def hosted_rows(nodes: list[str]) -> Iterator[HostedRows]:
    # Like the feature actors, they claim no CPU. Their rows are on one machine, so they never move.
    actor: Any = ray.remote(num_cpus=0, memory=1 << 20)(RowsActor)
    actors = [actor.options(scheduling_strategy=on_node(node)).remote() for node in nodes]
    try:
        yield HostedRows(actors, nodes, [each.files.remote() for each in actors])
    finally:
        for each, call in [(each, each.close.remote()) for each in actors]:
            with suppress(RayError):
                ray.get(call, timeout=60)
            ray.kill(each)


def _take(files: RowFiles, name: str, count: int, ids: np.ndarray) -> np.ndarray:
    table, places = files.gather(name, count, ids)
    return table.take(places, axis=0)


def _results(calls: list[ray.ObjectRef]) -> list[Any]:
    with _losses(), own_errors():
        return ray.get(calls)


@contextmanager
def _losses() -> Iterator[None]:
    try:
        yield
    except (RayActorError, ActorUnschedulableError, FileNotFoundError) as error:
        raise RowsLostError("A machine or an actor that hosted a layer's rows was lost.") from error
