"""Which partition has each node's attributes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import numpy as np

from raygraph.batching.executor import Executor
from raygraph.batching.partition import partition
from raygraph.errors import InputError
from raygraph.kernels.csr import Topology
from raygraph.progress import counted
from raygraph.store.graph_writer import Owners

_BYTES_PER_PARTITION = 2 << 30


@dataclass(frozen=True)
class Partitioning:
    partitions: int | None
    kind: str
    num_actors: int | None
    executor_for: Callable[[Topology], AbstractContextManager[Executor]]

    def __call__(
        self, topology: Callable[[], Topology], counts: list[int], feature_bytes: int
    ) -> tuple[int, list[Owners]]:
        """The number of partitions, and those of each type's nodes."""
        num_nodes = sum(counts)
        by_size = min(
            max(2, self.num_actors or 0, -(-feature_bytes // _BYTES_PER_PARTITION)), num_nodes
        )
        count = int(self.partitions or by_size)
        if count > num_nodes:
            raise InputError(
                f"--partitions is {count}, but the graph has only {counted(num_nodes, 'node')}."
            )
        if self.kind == "ranges":
            return count, [partial(_range_of, count, each) for each in counts]
        with self.executor_for(topology()) as executor:
            parts = partition(executor, np.ones(num_nodes, np.int64), count)
        return count, [own.take for own in np.split(parts, np.cumsum(counts)[:-1])]


def _range_of(num_partitions: int, num_nodes: int, nodes: np.ndarray) -> np.ndarray:
    return nodes.astype(np.int64) * num_partitions // num_nodes
