"""Which form of the PageRank kernels runs: numba on the CPU, or torch on a device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from raygraph.kernels import power, ppr
from raygraph.kernels.csr import CSR, Topology


class Kernels(Protocol):
    @property
    def seeds_at_once(self) -> int:
        """How many seeds one call to `push` should take."""

    def push(self, seeds: np.ndarray, alpha: float, eps: float) -> ppr.PageRanks: ...

    def power_iteration(
        self, seed_sets: Sequence[np.ndarray], alpha: float, iterations: int, order: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Each set's scores in turn."""


@dataclass(frozen=True)
class NumbaKernels:
    graph: CSR
    seeds_at_once = 2048

    def push(self, seeds: np.ndarray, alpha: float, eps: float) -> ppr.PageRanks:
        return ppr.push(self.graph, seeds, alpha, eps)

    def power_iteration(
        self, seed_sets: Sequence[np.ndarray], alpha: float, iterations: int, order: np.ndarray
    ) -> Iterator[np.ndarray]:
        for start in range(0, len(seed_sets), power.SETS_AT_ONCE):
            some = seed_sets[start : start + power.SETS_AT_ONCE]
            yield from power.power_iteration(self.graph, some, alpha, iterations, order).T


@dataclass(frozen=True, eq=False)
class Site(Topology):
    """A topology where a worker computes on it: with numba for None, else on that torch device."""

    device: str | None

    @staticmethod
    def of(topology: Topology, device: str | None) -> "Site":
        return Site(topology.incoming, topology.symmetric, device, edge_ids=topology.edge_ids)

    @cached_property
    def kernels(self) -> Kernels:
        if self.device is None:
            return NumbaKernels(self.symmetric)
        from raygraph.kernels.on_device import DeviceKernels  # Loads torch, which is slow.

        return DeviceKernels(self.symmetric, self.device)


def claimed_gpu() -> str:
    """The torch device of a process that Ray gave a GPU: the CPU, if torch cannot use that."""
    from raygraph.kernels.on_device import default_device

    return default_device()
