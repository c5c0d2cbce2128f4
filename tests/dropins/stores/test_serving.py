import os
import pickle
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import ray
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import FeatureStore

from raygraph import (
    LocalFeatureStore,
    NeighborLoader,
    Partitioner,
    RaygraphError,
    serve_features,
)
from raygraph.dropins.stores.remote_features import RemoteFeatureStore
from raygraph.runtime.ray.joined import JoinedStores, Member
from raygraph.runtime.ray.partitions import PartitionActor
from raygraph.tensors import as_stored, dtype_name
from tests.clusters import wait_until
from tests.graphs import NUM_NODES, WROTE, numbered_data, stored_edges, typed_data

pytestmark = pytest.mark.usefixtures("two_cpus")


@pytest.fixture(scope="module")
def served(two_cpus, numbered):
    with serve_features(numbered) as features:
        yield features


@pytest.fixture(scope="module")
def typed(two_cpus, tmp_path_factory):
    root = tmp_path_factory.mktemp("parts")
    Partitioner(typed_data(), 2, root).generate_partition()
    with serve_features(root) as features:
        yield features


@pytest.fixture(scope="module")
def actors(two_cpus, numbered):
    """Starting actors for each example would take seconds, so these are given other rows."""

    @ray.remote(num_cpus=0, concurrency_groups={"status": 1})
    class Swappable(PartitionActor):
        def swap(self, source, partition):
            PartitionActor.__init__(self, source, partition)

    return [Swappable.remote(numbered._store, partition) for partition in range(3)]


def has_ended(features):
    try:
        features._features.rows_served()
    except RaygraphError as error:
        return "has ended" in str(error)
    return False


def test_the_handle_is_a_small_feature_store(served):
    assert isinstance(served, FeatureStore)
    assert len(pickle.dumps(served)) < 20_000
    copy = pickle.loads(pickle.dumps(served))
    assert copy.get_tensor(None, "x", slice(3, 5)).tolist() == [[3, -3], [4, -4]]
    assert copy.get_tensor(None, "y", np.array([7, 5])).tolist() == [1, 2]
    assert copy[None, "odd", 3].item() is True
    assert copy.get_tensor_size(None, "x") == (NUM_NODES, 2)
    edges = stored_edges(served._features.source)
    assert copy.lookup_features([9], False).wait().tolist() == [list(edges[9])]
    with pytest.raises(RaygraphError, match="read-only"):
        copy.put_tensor(torch.zeros(1), None, "z")


@given(
    st.lists(st.integers(0, NUM_NODES - 1)),
    st.none() | st.integers(0, 2),
    st.sampled_from([0, 40, 900]),
)
@settings(max_examples=30)
def test_rows_come_in_place_from_here_from_the_cache_and_from_owners(served, ids, local, budget):
    features = served.for_worker(local, cache_bytes=budget)
    assert features.lookup_features(ids).wait().tolist() == [[node, -node] for node in ids]
    store = served._features.source
    owner, degree = store.placement(store.nodes)[0], store.degree(store.nodes)
    remote = [n for n in np.argsort(-degree, kind="stable") if owner[n] != local]
    hot = remote[: budget // (8 + 8 + 1)]
    counts = sum(owner[n] == local for n in ids), sum(n in hot for n in ids)
    assert (features.traffic["local_rows"], features.traffic["cached_rows"]) == counts
    assert features.traffic["remote_bytes"] == 8 * (len(ids) - sum(counts))


@given(st.data())
@settings(max_examples=30)
def test_a_heterogeneous_folder_is_served(typed, data):
    graph, group = typed_data(), data.draw(st.sampled_from(["author", "paper", WROTE]))
    values = graph[group].edge_attr if group == WROTE else graph[group].x
    ids = data.draw(st.lists(st.integers(0, len(values) - 1)))
    features = typed.for_worker(data.draw(st.none() | st.integers(0, 1)))
    found = features.lookup_features(torch.tensor(ids).int(), group != WROTE, group).wait()
    torch.testing.assert_close(found, values[ids])


@settings(max_examples=25)
@given(
    st.lists(st.integers(0, 1 << 61) | st.integers(0, 20), min_size=1, unique=True),
    st.sampled_from([torch.bfloat16, torch.bool, torch.int64, torch.complex64]),
    st.sampled_from([(), (2,), (2, 3)]),
    st.data(),
)
def test_any_partitioning_of_any_ids_shape_and_dtype(
    served, actors, tmp_path_factory, ids, dtype, shape, data
):
    x = torch.arange(len(ids)).view(-1, *[1] * len(shape)).expand(-1, *shape).to(dtype)
    owner = np.array(data.draw(st.lists(st.integers(0, 2), min_size=len(ids), max_size=len(ids))))
    shares = [{"kind": np.array(ids)[owner == k]} for k in range(3)]
    members = [
        Member.write(
            tmp_path_factory.mktemp("member") / "rows",
            {"kind": (share["kind"], {"x": (as_stored(x[owner == k]), dtype_name(x))})},
        )
        for k, share in enumerate(shares)
    ]
    source = JoinedStores.of(members, shares)
    for k, actor in enumerate(actors):
        actor.swap.remote(source, k)
    features = RemoteFeatureStore(replace(served._features, source=source, actors=actors, local=0))
    asked = data.draw(st.lists(st.integers(0, len(ids) - 1)))
    found = features.lookup_features([ids[i] for i in asked], input_type="kind").wait()
    torch.testing.assert_close(found, x[asked])


@ray.remote(num_cpus=0)
class Worker:
    def join(self, partition, name=None, count=2, step=2, timeout=60):
        ids = torch.arange(partition, 20, step) << 40
        self.store = LocalFeatureStore.from_data(ids, (ids >> 40).float())
        self.store.partition_idx, self.store.num_partitions = partition, count
        return serve_features(self.store, name=name, timeout=timeout)

    def join_as_rank(self, rank, path):
        torch.distributed.init_process_group("gloo", f"file://{path}", rank=rank, world_size=2)
        ids = torch.arange(rank, 20, 2) << 40
        self.store = LocalFeatureStore.from_data(ids, (ids >> 40).float())
        return serve_features(self.store)

    def ask(self, *numbers):
        return self.store.lookup_features(torch.tensor(numbers) << 40).wait().tolist()


@pytest.mark.slow
def test_joined_stores_outlive_all_but_the_last_worker(tmp_path):
    workers = [Worker.remote() for _ in range(2)]
    features, _ = ray.get(
        [w.join_as_rank.remote(i, tmp_path / "meet") for i, w in enumerate(workers)]
    )
    folders = [member.folder for member in features._features.source.members]
    assert ray.get(workers[1].ask.remote(4, 7)) == [4, 7]
    ray.kill(workers[1])
    ray.kill(features._features.actors[1], no_restart=False)
    time.sleep(3)
    for _ in range(10):
        assert ray.get(workers[0].ask.remote(19, 0, 3, 3)) == [19, 0, 3, 3]
    with pytest.raises(RaygraphError, match="Unknown id 1:"):
        features.lookup_features([1])
    ray.kill(workers[0])
    wait_until(partial(has_ended, features))
    assert not any(folder.exists() for folder in folders)


@pytest.mark.slow
def test_workers_that_do_not_fit_together_are_told():
    workers = [Worker.remote() for _ in range(2)]
    with pytest.raises(RaygraphError, match=r"partition_idx \[1\] have not joined within 1 s"):
        ray.get(workers[0].join.remote(0, "lonely", timeout=1))
    for call in [worker.join.remote(k, "overlap", step=1) for k, worker in enumerate(workers)]:
        with pytest.raises(RaygraphError, match=f"the id {1 << 40} more than once"):
            ray.get(call)


@pytest.mark.slow
def test_named_actors_outlive_their_job_and_others_end_with_it(numbered, two_cpus, tmp_path):
    code = (
        f"import raygraph; raygraph.serve_features({numbered.path!r}, name='shared')\n"
        f"own = raygraph.serve_features({numbered.path!r})\n"
        "print(*(actor._actor_id.hex() for actor in own._features.actors))"
    )
    environment = os.environ | {"RAY_ADDRESS": two_cpus}
    ids = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).split()[
        -3:
    ]
    wait_until(lambda: {ray._private.state.actors(each)["State"] for each in ids} == {"DEAD"})
    with serve_features(name="shared") as features:
        assert features.lookup_features([199, 0]).wait().tolist() == [[199, -199], [0, 0]]
        assert serve_features(numbered, name="shared")._features.actors == features._features.actors
        Partitioner(numbered_data(), 1, tmp_path).generate_partition()
        with pytest.raises(RaygraphError, match="Other features are served under that name"):
            serve_features(tmp_path, name="shared")
    wait_until(partial(has_ended, features))
    with pytest.raises(RaygraphError, match="No features are served"):
        serve_features(name="shared")


@pytest.mark.parametrize("start", [None, "fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_the_neighbor_loader_reads_from_actors(served, start):
    stores = served, served.graph_store()
    workers = {"num_workers": 1, "multiprocessing_context": start} if start else {}
    batches = list(NeighborLoader(stores, [2, 2], batch_size=64, **workers))
    assert torch.cat([b.n_id[: b.batch_size] for b in batches]).tolist() == list(range(NUM_NODES))
    for batch in batches:
        assert torch.equal(batch.x[:, 0], batch.n_id.float())
        assert torch.equal(batch.y, batch.n_id % 3)
        assert torch.equal(batch.edge_attr.long(), batch.n_id[batch.edge_index].t())
