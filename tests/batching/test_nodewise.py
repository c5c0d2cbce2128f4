import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygraph import NodeWise, RaygraphError
from raygraph.batching.executor import Threads
from raygraph.batching.nodewise import NodeWisePlanner
from raygraph.batching.planner import plan_batches
from raygraph.batching.settings import planned_by
from raygraph.kernels.devices import NumbaKernels
from raygraph.kernels.ppr import push
from tests.graphs import edge_lists, topology_of


def plan(graph, outputs, *, training, threads=1, **settings):
    planner = NodeWisePlanner.of(planned_by(NodeWise(**settings), 1), training=training)
    executor = Threads(topology_of(*graph), threads)
    return list(plan_batches(executor, graph[0], np.array(outputs, np.int64), planner))


def outputs_of(batch):
    return batch.n_id[: batch.hop_ends[0]].tolist()


@given(edge_lists(), st.data(), st.booleans(), st.integers(0, 6), st.integers(1, 9))
def test_each_output_comes_once_with_its_best_nodes(graph, data, training, k, size):
    outputs = data.draw(st.lists(st.integers(0, graph[0] - 1), unique=True))
    sizes = {
        "batch_size": size,
        "eval_batch_size": size,
        "group_size": data.draw(st.sampled_from([1, 3])),
    }
    batches = plan(graph, outputs, training=training, num_auxiliary_nodes=k, **sizes)
    assert sorted(node for batch in batches for node in outputs_of(batch)) == sorted(outputs)
    symmetric = topology_of(*graph).symmetric
    for batch in batches:
        assert 1 <= len(outputs_of(batch)) <= size
        expected = set(outputs_of(batch))
        for seed in outputs_of(batch):
            row = push(symmetric, np.array([seed]), 0.25, 2e-4)
            expected |= set(row.nodes.indices[np.argsort(-row.values, kind="stable")[:k]])
        assert set(batch.n_id) == expected


@given(edge_lists(), st.booleans(), st.integers(4, 12))
def test_a_cap_splits_batches_and_keeps_all_context(graph, training, cap):
    nodes, settings = range(graph[0]), {"training": training, "num_auxiliary_nodes": 3}
    alone = plan(graph, nodes, **settings, batch_size=1, eval_batch_size=1)
    context = {outputs_of(batch)[0]: set(batch.n_id) for batch in alone}
    capped = plan(graph, nodes, **settings, max_nodes=cap)
    assert sorted(node for batch in capped for node in outputs_of(batch)) == list(nodes)
    for batch in capped:
        assert len(batch.n_id) <= cap
        assert set(batch.n_id) == set().union(*(context[node] for node in outputs_of(batch)))


def test_unsorted_outputs_keep_their_own_context():
    graph = 5, np.array([0, 2, 3]), np.array([1, 3, 4])
    batches = plan(graph, [2, 0], training=False, num_auxiliary_nodes=5, eval_batch_size=1)
    assert {outputs_of(each)[0]: set(each.n_id) for each in batches} == {0: {0, 1}, 2: {2, 3, 4}}


def test_training_batches_mix_whole_groups_and_others_are_one_group():
    # 16 cliques of four nodes, joined into two chains of eight.
    inside = [(u, v) for u in range(64) for v in range(u) if u // 4 == v // 4]
    src, dst = np.array(inside + [(u, u + 1) for u in range(3, 63, 4) if u != 31]).T
    sizes = {"group_size": 4, "batch_size": 32, "eval_batch_size": 32}
    for batch in plan((64, src, dst), range(64), training=True, **sizes):
        assert len({node // 4 for node in outputs_of(batch)}) == 8
        assert {node // 32 for node in outputs_of(batch)} == {0, 1}
    separate = plan((64, src, dst), range(64), training=False, **sizes)
    assert sorted(map(outputs_of, separate)) == [list(range(32)), list(range(32, 64))]


def test_neither_threads_nor_pieces_change_a_plan(monkeypatch):
    graph = 500, *np.random.default_rng(1).integers(500, size=(2, 1500))
    expected = plan(graph, range(0, 500, 2), training=True, batch_size=40, group_size=8)
    monkeypatch.setattr(NumbaKernels, "seeds_at_once", 7)
    found = plan(graph, range(0, 500, 2), training=True, threads=3, batch_size=40, group_size=8)
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("alpha", 0),
        ("alpha", 1.5),
        ("eps", 0),
        ("eps", float("nan")),
        ("num_auxiliary_nodes", -1),
        ("batch_size", 0),
        ("max_nodes", 16),
        ("group_size", 2.5),
        ("eval_batch_size", True),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(RaygraphError, match=f"{name} must .* not {value}"):
        NodeWise(**{name: value})
