import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from raygraph import BatchWise
from raygraph.batching.batchwise import BatchWisePlanner
from raygraph.batching.executor import Threads
from raygraph.batching.planner import plan_batches
from raygraph.batching.settings import planned_by
from tests.graphs import edge_lists, topology_of


def plan(graph, outputs, threads=1, **options):
    planner = BatchWisePlanner.of(
        planned_by(BatchWise(**options), 1), graph[0], len(outputs), training=True
    )
    executor = Threads(topology_of(*graph), threads)
    return list(plan_batches(executor, graph[0], np.array(outputs), planner))


def ring(num_nodes):
    return num_nodes, np.arange(num_nodes), np.roll(np.arange(num_nodes), 1)


@settings(max_examples=30)
@given(edge_lists(), st.data(), st.integers(1, 9), st.none() | st.integers(1, 12))
def test_each_output_comes_once_within_the_cap(graph, data, size, cap):
    outputs = data.draw(st.lists(st.integers(0, graph[0] - 1), min_size=1, unique=True))
    batches = plan(graph, outputs, batch_size=size, max_nodes=cap)
    planned = [node for batch in batches for node in batch.n_id[: batch.hop_ends[0]]]
    assert sorted(planned) == sorted(outputs)
    assert max(len(batch.n_id) for batch in batches) <= (cap or graph[0])


def test_outputs_in_one_corner_are_spread_over_the_parts():
    batches = plan(ring(1000), range(100), batch_size=10)
    assert len(batches) >= 5
    assert max(batch.hop_ends[0] for batch in batches) <= 22


def test_threads_do_not_change_a_plan():
    graph = 900, *np.random.default_rng(1).integers(900, size=(2, 3000))
    one, three = (plan(graph, range(0, 900, 2), threads, batch_size=20) for threads in (1, 3))
    np.testing.assert_equal(three, one)
