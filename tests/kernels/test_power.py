import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from raygraph.kernels.edges import bucket
from raygraph.kernels.power import best_nodes, power_iteration
from tests.graphs import edge_lists


@given(edge_lists(), st.data(), st.integers(0, 12))
def test_the_iteration_is_the_dense_one_whatever_the_other_sets_and_order(graph, data, iterations):
    num_nodes, src, dst = graph
    seeds = st.lists(st.integers(0, num_nodes - 1), min_size=1, unique=True).map(np.array)
    sets = data.draw(st.lists(seeds, min_size=1, max_size=16))
    adjacency = np.zeros((num_nodes, num_nodes))
    np.add.at(adjacency, (src, dst), 1)
    walk = adjacency / np.maximum(adjacency.sum(1, keepdims=True), 1)
    expected = teleport = np.stack([np.isin(range(num_nodes), s) / len(s) for s in sets], 1)
    for _ in range(iterations):
        expected = 0.8 * walk @ expected + 0.2 * teleport

    csr = bucket(src, dst, num_nodes)
    found = power_iteration(csr, sets, 0.2, iterations, np.arange(num_nodes))
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    order = np.array(data.draw(st.permutations(range(num_nodes))))
    assert np.array_equal(power_iteration(csr, sets[-1:], 0.2, iterations, order), found[:, -1:])


@given(st.lists(st.integers(0, 4)), st.integers(0, 12))
def test_best_nodes_are_positive_and_ties_go_to_the_lower_id(scores, k):
    ranked = sorted((i for i, score in enumerate(scores) if score), key=lambda i: -scores[i])
    assert best_nodes(np.array(scores, np.float32), k).tolist() == ranked[:k]
