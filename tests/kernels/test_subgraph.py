import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from raygraph.kernels.subgraph import induce
from tests.graphs import edge_lists, topology_of


@given(edge_lists(), st.data())
def test_the_subgraph_is_the_induced_one_in_hop_order(graph, data):
    incoming = topology_of(*graph).incoming
    node = st.integers(0, graph[0] - 1)
    outputs = data.draw(st.lists(node, min_size=1, unique=True))
    context = data.draw(st.lists(node))
    sub = induce(incoming, np.array(outputs), np.array(context, np.int32))

    members = set(outputs + context)
    assert sub.n_id[: len(outputs)].tolist() == outputs
    assert sorted(sub.n_id) == sorted(members)

    src, dst = incoming.indices, incoming.row_of_each_entry()
    inside = [e for e in range(len(src)) if src[e] in members and dst[e] in members]
    assert sorted(sub.e_id) == inside
    assert np.array_equal(sub.n_id[sub.src], src[sub.e_id])
    assert np.array_equal(np.repeat(sub.n_id, np.diff(sub.indptr)), dst[sub.e_id])

    within = set(outputs)
    for end in [*sub.hop_ends, sub.hop_ends[-1]]:
        assert set(sub.n_id[:end]) == within
        within |= {src[e] for e in inside if dst[e] in within}
