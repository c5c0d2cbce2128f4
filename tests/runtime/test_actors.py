import os
import time
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import ray
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from ray.dashboard.utils import get_address_for_submission_client
from torch_geometric.data import Data

from raygraph import BatchWise, Graph, IBMBBatchLoader, IBMBNodeLoader, NodeWise, RaygraphError
from raygraph.batching import partition
from raygraph.batching.executor import Threads
from raygraph.batching.plans import PlanRequest
from raygraph.runtime.planning import obtain_plans
from raygraph.runtime.ray import resources
from raygraph.runtime.ray.actors import Actors
from raygraph.runtime.ray.features import HostedFeatures
from raygraph.runtime.ray.runtime import RayRuntime
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.synthetic import generate_graph
from tests.graphs import NUM_NODES, SPLITS, communities, numbered_data, whole

pytestmark = pytest.mark.usefixtures("two_cpus")


@pytest.fixture(scope="module")
def features(two_cpus, numbered):
    with closing(HostedFeatures.serve(numbered._store)) as served:
        yield served


def look_up(features, ids):
    nodes = features.source.nodes
    return features.lookup(nodes, nodes.attributes, np.array(ids, np.int64))


def test_the_processes_of_a_local_ray_never_turn_to_another_cluster(tmp_path):
    (tmp_path / "ray").mkdir()
    (tmp_path / "ray/ray_current_cluster").write_text("127.0.0.1:1")  # as `ray start` leaves it

    @ray.remote(max_calls=1)
    def found():
        os.environ["RAY_TMPDIR"] = str(tmp_path)
        return get_address_for_submission_client(None)

    assert ray.get(found.remote(), timeout=60) == "http://127.0.0.1:0"  # no dashboard at all


@pytest.mark.slow
def test_plans_from_threads_and_from_one_and_two_actors_are_equal(tmp_path):
    tables = generate_graph(num_nodes=20_000, num_edges=60_000, num_features=1, num_classes=3)
    parquet.write_table(tables.nodes, tmp_path / "nodes")
    parquet.write_table(tables.edges, tmp_path / "edges")
    store = Graph.from_tables(tmp_path / "nodes", tmp_path / "edges", tmp_path / "graph")._store
    requests = [PlanRequest.of(store, NodeWise(), split) for split in ("train", "all")]
    requests.append(PlanRequest.of(store, BatchWise(eval_batch_size=100), "val"))
    root = Location.of(tmp_path)
    expected = [each.build(Threads(store.topology(), 2), root / "0").digest for each in requests]
    for count in (1, 2):
        plans = obtain_plans(RayRuntime(), store, requests, root / str(count), count)
        assert [plan.digest for plan in plans.values()] == expected
        assert resources.free()["CPU"] == 2


def test_only_a_plan_that_takes_a_while_gets_actors(numbered):
    for seconds, kind in ((1, Threads), (3, Actors)):
        with RayRuntime().executor(numbered._store, None, gpu=False, seconds=seconds) as executor:
            assert isinstance(executor, kind)
    quick, slow = (
        PlanRequest.of(numbered._store, NodeWise(eps=eps), "all").planner.seconds(20_000, 10**5)
        for eps in (2e-4, 1e-5)
    )
    assert quick < 1 < 3 < slow


def test_a_map_keeps_its_order_and_its_number_of_workers():
    def timed(piece):
        start = time.time()
        time.sleep(0.1)
        return piece, start, time.time()

    pieces, starts, ends = zip(*RayRuntime().map(timed, range(4), workers=1), strict=True)
    assert pieces == (0, 1, 2, 3)
    assert all(end <= start for end, start in zip(ends, starts[1:], strict=False))


def test_the_drop_ins_give_equal_batches_on_actors():
    data, seeds = numbered_data(), list(SPLITS["train"])
    for make in (
        partial(IBMBNodeLoader, data, "order", seeds, 4, 9),
        partial(IBMBBatchLoader, data, "order", 6, seeds),
    ):
        on_threads, on_actors = ([b.to_dict() for b in make(num_actors=n)] for n in (None, 2))
        torch.testing.assert_close(on_actors, on_threads, rtol=0, atol=0)


def test_import_lays_out_the_same_parts_on_threads_and_on_actors(tmp_path, monkeypatch):
    monkeypatch.setattr(partition, "_MOST_EDGES_FOR_METIS_ALONE", 0)
    num_nodes, *edges = communities(4000)
    data = Data(x=torch.arange(num_nodes), edge_index=torch.tensor(np.stack(edges)))
    stores = [
        Graph.from_pyg(data, tmp_path / str(n), partitions=4, layout="metis", num_actors=n)._store
        for n in (None, 2)
    ]
    assert stores[0].fingerprint == stores[1].fingerprint
    owner = stores[0].placement(stores[0].nodes)[0]
    assert np.mean(owner[edges[0]] != owner[edges[1]]) < 0.2
    assert whole(stores[0], stores[0].nodes, "x").tolist() == list(range(num_nodes))


def test_work_is_shared_among_the_actors_and_comes_back_in_order(numbered):
    with closing(Actors(numbered._store, 2)) as actors:
        actors.await_all()
        results = list(actors.map(lambda _, add, piece: (piece + add, os.getpid()), 5, range(40)))
    assert [value for value, _ in results] == list(range(5, 45))
    assert len({process for _, process in results} - {os.getpid()}) == 2


def test_an_actor_without_a_cpu_holds_nothing_up(numbered):
    with closing(Actors(numbered._store, 3)) as actors:
        assert list(actors.map(lambda _, __, piece: piece, None, range(30))) == list(range(30))


@given(ids=st.lists(st.integers(0, NUM_NODES - 1)))
def test_a_lookup_returns_each_row_in_its_place(features, ids):
    rows = look_up(features, ids).result()
    assert rows["x"].tolist() == [[node, -node] for node in ids]
    assert rows["odd"].tolist() == [node % 2 == 1 for node in ids]
    assert rows["x"].flags.writeable


def test_a_lookup_is_one_call_to_each_owner(features):
    before = features.rows_served()
    lookup = look_up(features, [199, 0, 1, 199, 2])
    assert len(lookup.calls) == 2
    lookup.result()
    assert np.subtract(features.rows_served(), before).tolist() == [3, 0, 2]


@pytest.mark.parametrize("unknown", [-1, NUM_NODES])
def test_an_unknown_id_is_named(features, unknown):
    with pytest.raises(RaygraphError, match=f"Unknown id {unknown}"):
        look_up(features, [3, unknown])


def test_a_killed_partition_comes_back(features):
    ray.kill(features.actors[0], no_restart=False)
    assert look_up(features, [5]).result()["x"].tolist() == [[5, -5]]


@pytest.mark.parametrize(
    ("count", "each", "message"),
    [
        (3, {"CPU": 1}, "3 workers with 1 CPU each: it has 2 CPU, which is room for 2"),
        (1, {"CPU": 1, "GPU": 1}, "1 worker with 1 CPU and 1 GPU: it has 2 CPU and 0 GPU"),
    ],
)
def test_what_a_fixed_cluster_can_never_hold_is_refused(count, each, message):
    with pytest.raises(RaygraphError, match=f"can never run {message}"):
        resources.require(count, each, "worker")


def test_waiting_for_other_work_is_announced(numbered, capsys):
    with closing(Actors(numbered._store, 2)) as actors:
        actors.await_all()
        while resources.free()["CPU"]:
            pass
        resources.require(1, {"CPU": 1}, "worker")
    assert "Waiting for other work to leave room for 1 worker" in capsys.readouterr().err
    assert [resources.share_for_each(n, gpu=False) for n in (1, 2)] == [{"CPU": 2}, {"CPU": 1}]


class SlowToLoad(GraphStore):
    def shard(self, rows, name, partition):
        if rows.shard_file(name, partition) not in self._mapped:
            time.sleep(3)
        return super().shard(rows, name, partition)


@pytest.mark.slow
def test_a_download_is_no_time_out(tmp_path):
    Graph.from_pyg(numbered_data(), tmp_path, partitions=1)
    store = SlowToLoad(Location.of(tmp_path))
    with closing(HostedFeatures.serve(store)) as features:
        features.await_ready()
        asked = store.nodes, [a for a in store.nodes.attributes if a.name == "x"], np.array([3])
        hasty = replace(features, timeout=1)
        assert hasty.lookup(*asked).result()["x"].tolist() == [[3, -3]]
        for _ in range(2):  # It has a thread for each core.
            features.actors[0].__ray_call__.remote(lambda _: time.sleep(60))
        with pytest.raises(RaygraphError, match="has not answered for 1 s"):
            hasty.lookup(*asked).result()
