from collections import Counter

from hypothesis import given

from raygraph.kernels.edges import edge_order, is_symmetric
from tests.graphs import edge_lists, rows_of, topology_of


@given(edge_lists())
def test_edge_order_is_a_stable_sort(graph):
    num_nodes, src, dst = graph
    expected = sorted(range(len(src)), key=lambda edge: (dst[edge], src[edge]))
    assert edge_order(dst, src, num_nodes, num_nodes).indices.tolist() == expected


@given(edge_lists(max_nodes=6))
def test_symmetry(graph):
    num_nodes, src, dst = graph
    topology, pairs = topology_of(*graph), Counter(zip(src, dst, strict=True))
    assert is_symmetric(topology.incoming) == all(n == pairs[v, u] for (u, v), n in pairs.items())
    assert is_symmetric(topology.symmetric)
    nodes = range(num_nodes)
    linked = [[v for v in nodes if (u, v) in pairs or (v, u) in pairs] for u in nodes]
    assert rows_of(topology.symmetric) == linked
