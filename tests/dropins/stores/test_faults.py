"""Three Ray nodes on this machine."""

import time

import pytest
import ray
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from torch_geometric.data import Data

from raygraph import Graph, LocalFeatureStore, Partitioner, RaygraphError, serve_features
from tests.clusters import node_of, three_nodes
from tests.graphs import WROTE, typed_data

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(tmp_path):
    with three_nodes(tmp_path) as cluster:
        yield cluster


def test_rows_stay_right_while_an_actor_is_killed_and_a_node_removed(cluster, tmp_path):
    data = typed_data()
    Partitioner(data, 3, tmp_path / "parts").generate_partition()
    features = serve_features(tmp_path / "parts")
    actors = features._features.actors
    assert len({node_of(actor) for actor in actors}) == 3
    assert ray.available_resources()["CPU"] == ray.cluster_resources()["CPU"]
    doomed = next(iter(cluster.worker_nodes))
    victim = next(actor for actor in actors if node_of(actor) == doomed.node_id)
    faults = {
        5: lambda: ray.kill(victim, no_restart=False),
        15: lambda: cluster.remove_node(doomed),
    }
    count = iter(range(1000))

    @given(st.sampled_from(["author", "paper", WROTE]), st.lists(st.integers(0, 29)))
    @settings(max_examples=40)
    def check(group, ids):
        values = data[group].edge_attr if group == WROTE else data[group].x
        fault = faults.pop(next(count), None)
        if fault:  # Keeps the actor busy, so that the lookups are in flight.
            victim.__ray_call__.remote(lambda _: time.sleep(2))
        requests = ids, list(range(len(values)))
        futures = [features.lookup_features(each, group != WROTE, group) for each in requests]
        if fault:
            assert not futures[1].done() or group == "author"
            fault()
        torch.testing.assert_close([f.wait() for f in futures], [values[r] for r in requests])

    check()
    assert not faults
    assert node_of(victim) != doomed.node_id


def test_a_partition_that_cannot_come_back_is_an_error_in_time(cluster, tmp_path):
    doomed = next(iter(cluster.worker_nodes))

    @ray.remote(scheduling_strategy=NodeAffinitySchedulingStrategy(doomed.node_id, soft=False))
    def serve():
        return serve_features(LocalFeatureStore.from_data(torch.arange(3), torch.ones(3)), name="a")

    features = ray.get(serve.remote()).for_worker()
    features._features.source.members[0].discard()  # as its machine's disk would go
    cluster.remove_node(doomed)
    with pytest.raises(RaygraphError, match="lost with its machine"):
        serve_features(name="a").lookup_features([1]).wait()

    data = Data(x=torch.ones(4), edge_index=torch.zeros(2, 1).long())
    stuck = serve_features(Graph.from_pyg(data, tmp_path / "graph"), timeout=8)
    stuck._features.actors[1].__ray_call__.remote(lambda _: time.sleep(600))
    with pytest.raises(RaygraphError, match="partition 1 has not answered for 8 s"):
        stuck.lookup_features([0, 3]).wait()
