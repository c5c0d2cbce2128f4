"""The actors that host feature partitions."""

import math
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raygraph.runtime.ray.hosts import anywhere_but, dealt, hosts_for, spared_head
from raygraph.store.source import Source

_GROUPS: Any = {"concurrency_groups": {"status": 1}}


class PartitionActor:
    """Maps one partition's files. It keeps no state of its own, so it can restart anywhere."""

    def __init__(self, source: Source, partition: int) -> None:
        self._source, self._partition = source, partition
        self._types = {rows.folder: rows for rows in source.row_types}
        self._rows_served = 0
        self._mapped: set[tuple[str, str]] = set()
        self._loaded_at = -math.inf
        self._lock = threading.Lock()

    def gather(self, folder: str, names: list[str], ids: np.ndarray) -> list[np.ndarray]:
        """Several calls run at once, since copying rows releases the GIL."""
        with self._lock:
            self._rows_served += len(ids)
            for name in names:
                self._map(folder, name, ids[:1])
        return [self._read(folder, name, ids) for name in names]

    def rows_served(self) -> int:
        return self._rows_served

    def seconds_since_loading(self) -> float:
        """In the group "status", it answers also while a first read downloads a file."""
        return max(time.monotonic() - self._loaded_at, 0)

    def _read(self, folder: str, name: str, ids: np.ndarray) -> np.ndarray:
        return self._source.read(self._partition, self._types[folder], name, ids)

    def _map(self, folder: str, name: str, ids: np.ndarray) -> None:
        if (folder, name) in self._mapped:
            return
        self._loaded_at = math.inf
        try:
            self._read(folder, name, ids)
        finally:
            self._loaded_at = time.monotonic()
        self._mapped.add((folder, name))


def start_partitions(source: Source, nodes: Sequence[str] | None = None) -> list[Any]:
    """One actor for each partition, on its machine, which by default is any that runs work."""
    actor: Any = ray.remote(**_GROUPS)(PartitionActor)
    nodes = nodes or dealt(hosts_for(), source.num_partitions)
    head = spared_head()
    cores = {each["NodeID"]: each["Resources"].get("CPU", 0) for each in ray.nodes()}
    return [
        actor.options(
            # They claim no CPU, so they can never keep a trainer from starting. But Ray places an
            # actor that claims nothing at all at random, whatever its strategy.
            num_cpus=0,
            memory=1 << 20,
            max_concurrency=max(int(cores.get(node, 0)) // nodes.count(node), 1),
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True),
            label_selector=anywhere_but(None if node == head else head),  # also for a restart
            # The caller's timeout is the limit.
            max_restarts=-1,
            max_task_retries=-1,
        ).remote(source, partition)
        for partition, node in enumerate(nodes)
    ]
