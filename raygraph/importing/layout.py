"""Which partition has each node's attributes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from raygraph.batching.executor import Executor
from raygraph.batching.partition import partition
from raygraph.errors import InputError, require_choice, require_integer
from raygraph.kernels.csr import Topology
from raygraph.progress import counted

_BYTES_PER_PARTITION = 2 << 30


@dataclass(frozen=True)
class Layout:
    partitions: int | None
    kind: str
    num_actors: int | None
    executor_for: Callable[[Topology], AbstractContextManager[Executor]]

    def __post_init__(self) -> None:
        require_choice("layout", self.kind, ("ranges", "metis"))
        if self.partitions is not None:
            require_integer("partitions", self.partitions, minimum=1)
        if self.num_actors is not None:
            require_integer("num_actors", self.num_actors, minimum=1)

    def __call__(
        self, topology: Topology, counts: list[int], feature_bytes: int
    ) -> tuple[int, np.ndarray]:
        """The number of partitions, and each node's."""
        num_nodes = topology.symmetric.num_rows
        by_size = min(
            max(2, self.num_actors or 0, -(-feature_bytes // _BYTES_PER_PARTITION)), num_nodes
        )
        count = int(self.partitions or by_size)
        if count > num_nodes:
            raise InputError(
                f"partitions is {count}, but the graph has only {counted(num_nodes, 'node')}."
            )
        if self.kind == "ranges":
            return count, np.concatenate([np.arange(each) * count // each for each in counts])
        with self.executor_for(topology) as executor:
            return count, partition(executor, np.ones(num_nodes, np.int64), count)
