import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.profiler import ProfilerActivity, profile

from raygraph import RaygraphError
from raygraph.kernels.on_device import DeviceKernels
from raygraph.kernels.power import power_iteration
from tests.graphs import communities, edge_lists, rows_of, topology_of

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])


def run_both(kernels):
    scores = kernels.push(np.arange(0, 2000, 7), 0.25, 1e-3)
    sets = [np.arange(start, 2000, 50) for start in range(9)]
    columns = [column.copy() for column in kernels.power_iteration(sets, 0.2, 3, np.arange(2000))]
    return scores.nodes.indptr, scores.nodes.indices, scores.values, columns


@on_each_device
@settings(max_examples=30)
@given(edge_lists(), st.sampled_from([0.1, 0.25, 1.0]), st.sampled_from([1e-2, 1e-4]))
def test_push_is_within_its_bound_of_a_dense_solve(device, graph, alpha, eps):
    num_nodes, symmetric = graph[0], topology_of(*graph).symmetric
    adjacency = np.zeros((num_nodes, num_nodes))
    adjacency[symmetric.row_of_each_entry(), symmetric.indices] = 1
    degree = adjacency.sum(1)
    walk = adjacency / np.maximum(degree, 1)[:, None]
    seeds = np.arange(num_nodes)[::-1]
    exact = alpha * np.linalg.inv(np.eye(num_nodes) - (1 - alpha) * walk)[seeds]

    scores = DeviceKernels(symmetric, device).push(seeds, alpha, eps)
    found = np.zeros_like(exact)
    found[scores.nodes.row_of_each_entry(), scores.nodes.indices] = scores.values
    assert [row[0] for row in rows_of(scores.nodes)] == seeds.tolist()
    assert np.all(exact - found >= -1e-6)
    assert np.all(exact - found <= eps * degree + 1e-6)


@on_each_device
@settings(max_examples=30)
@given(edge_lists(), st.data())
def test_the_power_iteration_is_the_cpus(device, graph, data):
    seeds = st.lists(st.integers(0, graph[0] - 1), min_size=1, unique=True).map(np.array)
    sets = data.draw(st.lists(seeds, min_size=1, max_size=5))
    symmetric = topology_of(*graph).symmetric
    arguments = sets, 0.2, 6, np.arange(graph[0])
    found = list(DeviceKernels(symmetric, device).power_iteration(*arguments))
    np.testing.assert_allclose(found, power_iteration(symmetric, *arguments).T, rtol=1e-5)


@on_each_device
def test_the_budget_changes_no_result(device):
    graph = topology_of(*communities(2000)).symmetric
    expected = run_both(DeviceKernels(graph, device))
    # In the smaller one, the graph itself does not stay on the device.
    for budget in (1 << 20, 180_000):
        np.testing.assert_equal(run_both(DeviceKernels(graph, device, budget)), expected)


def test_torch_allocates_no_more_than_the_budget():
    graph, peaks = topology_of(*communities(2000)).symmetric, []
    for budget in (1 << 21, None):
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as record:
            run_both(DeviceKernels(graph, "cpu", budget))
        events = [e for e in record.profiler.kineto_results.events() if e.name() == "[memory]"]
        events.sort(key=lambda event: event.start_ns())
        peaks.append(np.cumsum([event.nbytes() for event in events]).max())
    assert peaks[0] <= 1 << 21 < peaks[1]


def test_a_budget_that_one_seed_exceeds_is_an_error():
    kernels = DeviceKernels(topology_of(*communities(2000)).symmetric, "cpu", 5000)
    with pytest.raises(RaygraphError, match=r"PPR of node 3 needs .* budget is 5,000"):
        kernels.push(np.array([3]), 0.25, 1e-4)
    with pytest.raises(RaygraphError, match="The power iteration needs"):
        list(kernels.power_iteration([np.array([3])], 0.25, 1, np.arange(2000)))
