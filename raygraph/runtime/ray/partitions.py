"""The actors that host feature partitions."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raygraph.store.source import Source


class PartitionActor:
    """Maps one partition's files. It keeps no state of its own, so it can restart anywhere."""

    def __init__(self, source: Source, partition: int) -> None:
        self._source, self._partition = source, partition
        self._types = {rows.folder: rows for rows in source.row_types}
        self._rows_served = 0

    def gather(self, folder: str, names: list[str], ids: np.ndarray) -> list[np.ndarray]:
        self._rows_served += len(ids)
        return [self._source.read(self._partition, self._types[folder], n, ids) for n in names]

    def rows_served(self) -> int:
        return self._rows_served


def start_partitions(source: Source, nodes: Sequence[str] | None = None) -> list[Any]:
    """One actor for each partition, on the given nodes or else on all nodes in turn."""
    actor = ray.remote(PartitionActor)
    return [
        actor.options(
            # They claim no CPU, so they can never keep a trainer from starting. But Ray places an
            # actor that claims nothing at all at random, whatever its strategy.
            num_cpus=0,
            memory=1 << 20,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True),
            # The caller's timeout is the limit.
            max_restarts=-1,
            max_task_retries=-1,
        ).remote(source, partition)
        for partition, node in zip(range(source.num_partitions), cycle(nodes or live_nodes()))
    ]


def live_nodes() -> list[str]:
    """Those that run work. A head without CPUs is meant to be left alone."""
    alive = [node for node in ray.nodes() if node["Alive"]]
    return [node["NodeID"] for node in [n for n in alive if n["Resources"].get("CPU")] or alive]
