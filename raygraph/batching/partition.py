"""Balanced parts with few edges between them, by METIS."""

from fractions import Fraction

import numpy as np

from raygraph.batching.metis import run_metis
from raygraph.kernels.csr import CSR, offsets_of
from raygraph.kernels.edges import starts_of_runs

# With fewer nodes than this in a part, METIS's k-way method leaves parts empty or far too large.
_FEWEST_NODES_FOR_K_WAY = 32


def weights_favouring(nodes: np.ndarray, ratio: float, num_nodes: int) -> np.ndarray:
    """Integer weights, as METIS needs them, in which `nodes` count `ratio` times the others."""
    fraction = Fraction(ratio).limit_denominator(100)
    weights = np.full(num_nodes, fraction.denominator, np.int64)
    weights[nodes] = max(fraction.numerator, 1)
    return weights


def partition(symmetric: CSR, num_parts: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Each node's part. Some parts may be empty. The rows of `symmetric` must be sorted."""
    num_nodes = symmetric.num_rows
    if num_parts >= num_nodes:
        return np.arange(num_nodes)
    graph = _simple(symmetric)
    weights = np.ones(num_nodes, np.int64) if weights is None else weights
    if num_parts == 1 or len(graph.indices) == 0:
        before = offsets_of(weights)
        return before[:-1] * num_parts // before[-1]
    recursive = num_nodes < _FEWEST_NODES_FOR_K_WAY * num_parts
    return run_metis(graph.indptr, graph.indices, weights, num_parts, recursive=recursive)


def _simple(graph: CSR) -> CSR:
    """Without loops and repeated edges, on which METIS can crash or hang."""
    rows = graph.row_of_each_entry()
    keep = starts_of_runs(rows, graph.indices) & (rows != graph.indices)
    return CSR(offsets_of(np.bincount(rows[keep], minlength=graph.num_rows)), graph.indices[keep])
