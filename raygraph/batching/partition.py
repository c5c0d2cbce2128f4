"""Balanced parts with few edges between them."""

from fractions import Fraction
from functools import partial

import numpy as np

from raygraph import progress
from raygraph.batching.executor import Executor
from raygraph.batching.metis import run_metis
from raygraph.batching.multilevel import CLUSTERS_PER_PART, partition_multilevel
from raygraph.kernels.contraction import WeightedGraph
from raygraph.kernels.csr import CSR, Topology, offsets_of
from raygraph.kernels.edges import starts_of_runs

_MOST_EDGES_FOR_METIS_ALONE = 500_000


def weights_favouring(nodes: np.ndarray, ratio: float, num_nodes: int) -> np.ndarray:
    """Integer weights, as METIS needs them, in which `nodes` count `ratio` times the others."""
    fraction = Fraction(ratio).limit_denominator(100)
    weights = np.full(num_nodes, fraction.denominator, np.int64)
    weights[nodes] = max(fraction.numerator, 1)
    return weights


def partition(
    executor: Executor, weights: np.ndarray, num_parts: int, *, recursive: bool = False
) -> np.ndarray:
    """Each node's part in the executor's symmetrised graph. Some parts may be empty."""
    if num_parts == 1:
        return np.zeros(len(weights), np.int32)
    with progress.stage("Partitioning", 1, "graph"):
        (num_edges,) = executor.map(_count_edges, None, [None])
        can_shrink = len(weights) > 2 * CLUSTERS_PER_PART * num_parts
        if num_edges > _MOST_EDGES_FOR_METIS_ALONE and can_shrink:
            return partition_multilevel(executor, weights, num_parts, recursive=recursive)
        (part,) = executor.map(partial(metis_alone, recursive=recursive), weights, [num_parts])
        return part


def metis_alone(
    topology: Topology, weights: np.ndarray, num_parts: int, *, recursive: bool = False
) -> np.ndarray:
    graph = WeightedGraph(_simple(topology.symmetric), weights)
    return run_metis(graph, num_parts, recursive=recursive)


def _count_edges(topology: Topology, *_: None) -> int:
    return len(topology.symmetric.indices)


def _simple(graph: CSR) -> CSR:
    """Without loops and repeated edges, on which METIS can crash or hang. Rows are sorted."""
    rows = graph.row_of_each_entry()
    keep = starts_of_runs(rows, graph.indices) & (rows != graph.indices)
    return CSR(offsets_of(np.bincount(rows[keep], minlength=graph.num_rows)), graph.indices[keep])
