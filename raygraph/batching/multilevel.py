"""Partitioning a large graph: coarsen in parallel, give METIS the coarse graph, refine in parallel.

Nodes take turns in a fixed number of interleaved rounds, and each decides from the state before
its round. The parts therefore depend on the graph alone, however many actors share the work.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from raygraph.batching.executor import Executor, Shared
from raygraph.batching.metis import run_metis
from raygraph.kernels.contraction import WeightedGraph, contract, sparsify
from raygraph.kernels.csr import CSR, Topology, index_dtype
from raygraph.kernels.edges import bucket
from raygraph.kernels.propagation import Labelling, apply_moves, propose_moves

CLUSTERS_PER_PART = 16  # at least, so that METIS can balance them
_COARSE_ENOUGH = 4 * CLUSTERS_PER_PART  # nodes a part
_LEAST_SHRINKAGE = 1.2
_DEGREE_FOR_METIS = 32
_IMBALANCE = 1.03  # METIS's own
_ROUNDS_PER_PASS = 7
_CLUSTERING_PASSES = 4
_REFINING_PASSES = 4
_SETTLED = 0.005  # the share of nodes that still move when further passes are not worth it
_RELIEVING_PASSES = 32


@dataclass(frozen=True)
class _Level:
    """A graph as the executor's workers get it. They have the finest one's edges already."""

    weights: Shared[np.ndarray]
    coarse: Shared[WeightedGraph] | None = None

    def graph(self, topology: Topology) -> WeightedGraph:
        if self.coarse is None:
            return WeightedGraph(topology.symmetric, self.weights.get())
        return self.coarse.get()


def partition_multilevel(
    executor: Executor, weights: np.ndarray, num_parts: int, *, recursive: bool = False
) -> np.ndarray:
    """Each node's part, within 3% of an even weight wherever the nodes' weights allow that."""
    total = int(weights.sum())
    level, finer = _Level(executor.share(weights)), []
    while True:
        cluster = _cluster(executor, level, -(-total // (num_parts * CLUSTERS_PER_PART)))
        coarse = _contract(executor, level, cluster)
        finer.append((level, cluster))
        level = _Level(executor.share(coarse.weights), executor.share(coarse))
        size = len(coarse.weights)
        if size <= _COARSE_ENOUGH * num_parts or size * _LEAST_SHRINKAGE > len(cluster):
            break

    # Edges between unrelated clusters do not merge, and would be most of METIS's time and memory.
    part = run_metis(sparsify(coarse, _DEGREE_FOR_METIS), num_parts, recursive=recursive)
    capacity = max(int(_IMBALANCE * total / num_parts), -(-total // num_parts))
    part = _refine(executor, level, part.astype(cluster.dtype), num_parts, capacity)
    for level, cluster in reversed(finer):
        part = _refine(executor, level, part[cluster], num_parts, capacity)
    return part


def _cluster(executor: Executor, level: _Level, capacity: int) -> np.ndarray:
    """Each node's cluster, numbered from 0 without gaps."""
    weights = level.weights.get()
    own = np.arange(len(weights), dtype=index_dtype(len(weights)))
    state = Labelling(own, weights.copy(), max(capacity, int(weights.max())))
    _propagate(executor, level, state, _CLUSTERING_PASSES)
    return (np.cumsum(state.load > 0, dtype=own.dtype) - 1)[state.label]


def _contract(executor: Executor, level: _Level, cluster: np.ndarray) -> WeightedGraph:
    members = bucket(cluster, np.arange(len(cluster), dtype=cluster.dtype), int(cluster.max()) + 1)
    pieces = _pieces(range(members.num_rows), 4 * executor.width)
    return WeightedGraph.stack(
        list(executor.map(_contract_rows, (level, cluster, members), pieces))
    )


def _refine(
    executor: Executor, level: _Level, part: np.ndarray, num_parts: int, capacity: int
) -> np.ndarray:
    weights = level.weights.get()
    state = Labelling(part, np.bincount(part, weights, num_parts).astype(np.int64), capacity)
    for salt in range(_RELIEVING_PASSES):
        if state.load.max() <= capacity:
            break
        moves = _proposals(executor, level, state, range(len(part)), salt)
        cheapest_first = np.argsort(-moves[:, 2] / weights[moves[:, 0]], kind="stable")
        if not apply_moves(weights, state, moves[cheapest_first], only_to_relieve=True):
            break
    _propagate(executor, level, state, _REFINING_PASSES)
    return part


def _propagate(executor: Executor, level: _Level, state: Labelling, passes: int) -> None:
    weights = level.weights.get()
    for salt in range(passes):
        moved = 0
        for first in range(min(_ROUNDS_PER_PASS, len(weights))):
            nodes = range(first, len(weights), _ROUNDS_PER_PASS)
            moves = _proposals(executor, level, state, nodes, salt)
            moved += apply_moves(weights, state, moves, only_to_relieve=False)
        if moved <= _SETTLED * len(weights):
            break


def _proposals(
    executor: Executor, level: _Level, state: Labelling, nodes: range, salt: int
) -> np.ndarray:
    pieces = _pieces(nodes, executor.width)
    return np.concatenate(list(executor.map(_propose, (level, state, salt), pieces)))


def _pieces(items: range, count: int) -> list[range]:
    ends = [len(items) * piece // count for piece in range(count + 1)]
    return [items[start:end] for start, end in pairwise(ends) if start < end]


def _propose(topology: Topology, shared: tuple[_Level, Labelling, int], nodes: range) -> np.ndarray:
    level, state, salt = shared
    return propose_moves(level.graph(topology), state, nodes, salt)


def _contract_rows(
    topology: Topology, shared: tuple[_Level, np.ndarray, CSR], rows: range
) -> WeightedGraph:
    level, cluster, members = shared
    return contract(level.graph(topology), cluster, members, rows)
