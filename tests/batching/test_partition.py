import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raygraph.batching.executor import Threads
from raygraph.batching.multilevel import partition_multilevel
from raygraph.batching.partition import metis_alone, partition, weights_favouring
from raygraph.kernels.contraction import WeightedGraph, contract, sparsify
from raygraph.kernels.edges import bucket
from tests.graphs import communities, edge_lists, topology_of


def cut(topology, part):
    graph = topology.symmetric
    return int((part[graph.row_of_each_entry()] != part[graph.indices]).sum())


def dense(graph):
    matrix = np.zeros((len(graph.weights),) * 2, np.int64)
    weights = 1 if graph.edge_weights is None else graph.edge_weights
    np.add.at(matrix, (graph.edges.row_of_each_entry(), graph.edges.indices), weights)
    return matrix


@pytest.mark.parametrize(("ratio", "expected"), [(10, [1, 10]), (2.5, [2, 5]), (0.1, [10, 1])])
def test_weights_keep_their_ratio(ratio, expected):
    assert weights_favouring(np.array([1]), ratio, 2).tolist() == expected


def test_metis_does_not_share_the_c_librarys_random_state():
    # In a fresh process, because Ray's threads in this one draw from it too.
    code = (
        "import ctypes, numpy as np\n"
        "from raygraph.batching.partition import CSR, WeightedGraph, run_metis\n"
        "path = CSR(np.array([0, 1, 3, 5, 6]), np.array([1, 0, 2, 1, 3, 2]))\n"
        "libc = ctypes.CDLL(None)\n"
        "libc.srand(7); print(libc.rand())\n"
        "libc.srand(7); run_metis(WeightedGraph(path, np.ones(4, int)), 2); print(libc.rand())"
    )
    undisturbed, after_metis = subprocess.check_output([sys.executable, "-c", code]).split()
    assert after_metis == undisturbed


def test_a_ring_is_cut_into_even_arcs():
    ring = topology_of(400, np.arange(400), np.roll(np.arange(400), 1))
    part = partition(Threads(ring, 1), np.ones(400, np.int64), 4)
    assert np.bincount(part).max() <= 103
    assert cut(ring, part) <= 12


@pytest.mark.parametrize(("num_parts", "ratio"), [(2, 1), (8, 1), (8, 10)])
def test_multilevel_parts_are_balanced_and_about_as_good_as_metiss(num_parts, ratio):
    topology = topology_of(*communities(8000))
    weights = weights_favouring(np.arange(1000), ratio, 8000)
    part = partition_multilevel(Threads(topology, 1), weights, num_parts)
    assert np.bincount(part, weights).max() <= 1.03 * weights.sum() / num_parts
    assert cut(topology, part) <= 1.15 * cut(topology, metis_alone(topology, weights, num_parts))
    assert np.array_equal(partition_multilevel(Threads(topology, 3), weights, num_parts), part)


@settings(max_examples=15)
@given(edge_lists(max_nodes=200), st.integers(2, 5))
def test_multilevel_balances_any_graph(graph, num_parts):
    weights = np.ones(graph[0], np.int64)
    part = partition_multilevel(Threads(topology_of(*graph), 2), weights, num_parts)
    assert part.max() < num_parts
    assert np.bincount(part).max() <= np.ceil(1.03 * graph[0] / num_parts)


@given(edge_lists(), st.integers(1, 8), st.integers(1, 3))
def test_contraction_sums_weights_and_sparsifying_keeps_the_heaviest(graph, count, degree):
    fine = WeightedGraph(topology_of(*graph).symmetric, np.arange(graph[0]) + 1)
    cluster = np.arange(graph[0], dtype=np.int32) % count
    members = bucket(cluster, np.arange(graph[0], dtype=np.int32), count)
    pieces = [contract(fine, cluster, members, rows) for rows in (range(1), range(1, count))]
    coarse, joins = WeightedGraph.stack(pieces), np.eye(count, dtype=int)[cluster]
    expected = joins.T @ dense(fine) @ joins * (1 - np.eye(count, dtype=int))
    assert np.array_equal(dense(coarse), expected)
    assert np.array_equal(coarse.weights, fine.weights @ joins)

    kept = dense(sparsify(coarse, degree))
    assert np.array_equal(kept, kept.T)
    assert np.array_equal(kept, expected * (kept > 0))
    assert np.array_equal(np.sort(kept)[:, -degree:], np.sort(expected)[:, -degree:])
