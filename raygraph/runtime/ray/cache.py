"""Assembled batches, kept in each machine's object store within a byte budget.

A batch changes rank between epochs, so the ranks on a machine share one cache.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import ObjectLostError

from raygraph.runtime.ray.sharing import on_node
from raygraph.store.plan import Arrays

_DEFAULT_SHARE_OF_OBJECT_STORE = 0.3


class CacheIndex:
    """Knows what each machine has cached. The batches belong to the processes that stored them."""

    def __init__(self, budget: int | None) -> None:
        self._budget = budget
        self._budget_of: dict[str, int] = {}
        self._entries: dict[str, dict[Hashable, ray.ObjectRef]] = defaultdict(dict)
        self._used: Counter[str] = Counter()

    def find(self, node: str, keys: list[Hashable]) -> tuple[dict[Hashable, ray.ObjectRef], int]:
        entries = self._entries[node]
        return {key: entries[key] for key in keys if key in entries}, self._room(node)

    def add(self, node: str, key: Hashable, boxed: list[ray.ObjectRef], size: int) -> None:
        if key not in self._entries[node] and size <= self._room(node):
            self._entries[node][key] = boxed[0]
            self._used[node] += size

    def forget(self, node: str) -> None:
        del self._used[node]
        self._entries.pop(node, None)

    def _room(self, node: str) -> int:
        if self._budget is not None:
            return self._budget - self._used[node]
        if node not in self._budget_of:
            (resources,) = (entry["Resources"] for entry in ray.nodes() if entry["NodeID"] == node)
            memory = resources.get("object_store_memory", 0)
            self._budget_of[node] = int(memory * _DEFAULT_SHARE_OF_OBJECT_STORE)
        return self._budget_of[node] - self._used[node]


@dataclass(frozen=True)
class ObjectStoreCache:
    """A picklable `BatchCache`. Each method acts on the cache of the caller's machine."""

    index: Any
    # What this process has heard of, so that a warm pass starts without a call.
    _known: dict[Hashable, ray.ObjectRef] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.index,)

    @classmethod
    def start(cls, budget: int | None) -> "ObjectStoreCache":
        actor = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(CacheIndex)
        return cls(actor.options(scheduling_strategy=on_node()).remote(budget))

    def find(self, keys: Sequence[Hashable]) -> tuple[dict[Hashable, ray.ObjectRef], int]:
        if all(key in self._known for key in keys):
            return {key: self._known[key] for key in keys}, 0
        found, room = ray.get(self.index.find.remote(_this_node(), list(keys)))
        self._known.update(found)
        return found, room

    def read(self, entry: ray.ObjectRef) -> Arrays | None:
        try:
            return ray.get(entry)
        except ObjectLostError:
            return None

    def add(self, key: Hashable, arrays: Arrays, size: int) -> None:
        add = self.index.add.options(max_task_retries=0)  # Ray would announce one after `close`.
        # In a list, the reference travels and the batch stays here.
        add.remote(_this_node(), key, [ray.put(arrays)], size)

    def forget(self) -> None:
        self._known.clear()
        self.index.forget.remote(_this_node())

    def close(self) -> None:
        self._known.clear()
        if ray.is_initialized():
            ray.kill(self.index)


def _this_node() -> str:
    return ray.get_runtime_context().get_node_id()
