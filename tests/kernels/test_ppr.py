import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygraph.kernels.csr import CSR
from raygraph.kernels.edges import bucket
from raygraph.kernels.ppr import PageRanks, push, restrict, top_k
from tests.graphs import edge_lists, rows_of


def dense(scores, num_nodes):
    matrix = np.zeros((scores.nodes.num_rows, num_nodes))
    np.add.at(matrix, (scores.nodes.row_of_each_entry(), scores.nodes.indices), scores.values)
    return matrix


def exact_ppr(num_nodes, src, dst, alpha):
    adjacency = np.zeros((num_nodes, num_nodes))
    np.add.at(adjacency, (src, dst), 1)
    walk = adjacency / np.maximum(adjacency.sum(1, keepdims=True), 1)
    return alpha * np.linalg.inv(np.eye(num_nodes) - (1 - alpha) * walk)


@given(edge_lists(), st.sampled_from([0.05, 0.25, 0.9, 1.0]), st.sampled_from([0.3, 1e-2, 1e-5]))
def test_within_the_error_bound_of_a_dense_solve(graph, alpha, eps):
    num_nodes, src, dst = graph
    src, dst = np.concatenate([src, dst]), np.concatenate([dst, src])
    scores = push(bucket(src, dst, num_nodes), np.arange(num_nodes), alpha, eps)
    shortfall = exact_ppr(num_nodes, src, dst, alpha) - dense(scores, num_nodes)
    rounding = 1e-7
    assert (shortfall > -rounding).all()
    assert (shortfall < eps * np.bincount(src, minlength=num_nodes) + rounding).all()
    for seed, row in enumerate(rows_of(scores.nodes)):
        assert row[0] == seed
        assert len(set(row)) == len(row)


@given(edge_lists())
def test_a_directed_graph_loses_mass_at_dangling_nodes(graph):
    num_nodes, src, dst = graph
    scores = push(bucket(src, dst, num_nodes), np.arange(num_nodes), 0.2, 1e-9)
    np.testing.assert_allclose(dense(scores, num_nodes), exact_ppr(*graph, 0.2), atol=1e-6)


def test_a_hub_beyond_the_first_table_and_the_short_degree():
    leaves = 70_000
    hub, spokes = np.zeros(leaves, np.int64), np.arange(1, leaves + 1)
    star = bucket(np.concatenate([hub, spokes]), np.concatenate([spokes, hub]), leaves + 1)
    scores = dense(push(star, np.array([0, 1, 0]), 0.25, 1e-12), leaves + 1)
    at_hub = 0.25 / (1 - 0.75**2)
    np.testing.assert_allclose(scores[:, 0], [at_hub, 0.75 * at_hub, at_hub], rtol=1e-6)
    np.testing.assert_allclose(scores[0, 1:], 0.75 * at_hub / leaves, rtol=1e-6)
    # The hub gets 0.1875 from a leaf: enough for 65,535 edges at this eps, but not for all.
    assert rows_of(push(star, np.array([1]), 0.25, 1.1e-5).nodes) == [[1]]


def test_a_row_does_not_depend_on_the_other_seeds():
    src, dst = np.random.default_rng(0).integers(9000, size=(2, 60_000))
    graph, seeds = bucket(src, dst, 9000), np.arange(12)
    together = push(graph, seeds, 0.1, 1e-7)
    apart = [push(graph, seeds[i : i + 1], 0.1, 1e-7) for i in seeds]
    assert np.array_equal(together.values, np.concatenate([each.values for each in apart]))
    assert rows_of(together.nodes) == [each.nodes.indices.tolist() for each in apart]


def test_memory_does_not_grow_with_the_graph():
    def peak(num_nodes):
        nodes = np.arange(num_nodes, dtype=np.int32)
        ring = CSR(np.arange(num_nodes + 1), np.roll(nodes, 1))
        push(ring, nodes[:10], 0.2, 1e-4)
        tracemalloc.start()
        push(ring, nodes[:10], 0.2, 1e-4)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(2_000_000) == pytest.approx(peak(1000), rel=0.05)


@given(st.lists(st.lists(st.integers(1, 6), max_size=12), min_size=1), st.integers(0, 14))
def test_top_k_is_the_start_of_a_stable_sort(rows, k):
    indptr = np.cumsum([0, *map(len, rows)])
    nodes = np.concatenate([np.arange(len(row), dtype=np.int32) for row in rows])
    scores = PageRanks(CSR(indptr, nodes), np.concatenate(rows).astype(np.float32) / 7)
    expected = [sorted(sorted(range(len(row)), key=lambda i: -row[i])[:k]) for row in rows]
    assert [sorted(row) for row in rows_of(top_k(scores, k))] == expected


def test_restrict_renumbers_and_drops_the_seed():
    nodes = CSR(np.array([0, 3, 5]), np.array([3, 1, 0, 0, 3], np.int32))
    kept = restrict(
        PageRanks(nodes, np.arange(1, 6, dtype="f4")), np.array([1, -1, -1, 0], np.int32)
    )
    assert (rows_of(kept.nodes), kept.values.tolist()) == ([[1], [0]], [3, 5])
