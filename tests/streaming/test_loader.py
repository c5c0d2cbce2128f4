"""The stream of one process, on each runtime. test_ray_train.py has it under Ray Train."""

import copy
import json
import pickle
import random
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
import ray
import torch
from ray.data._internal.execution.streaming_executor import StreamingExecutor
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_dense_adj

from raygraph import BatchWise, Graph, NodeWise, Pipeline, RaygraphError
from raygraph.batching.schedule import permutation
from raygraph.runtime import interface
from raygraph.runtime.ray import data as ray_data
from raygraph.runtime.ray.runtime import RayRuntime
from tests.graphs import NUM_NODES, SPLITS, numbered_data, snapshot, stored_edges

BATCHING = NodeWise(num_auxiliary_nodes=4, batch_size=13, group_size=4, eval_batch_size=12)


@pytest.fixture(scope="module")
def shared(runtime, numbered):
    with Pipeline(numbered, BATCHING, seed=7).prepare(
        ["train", "val", "test", "all"], runtime=runtime
    ) as pipeline:
        yield pipeline


@pytest.fixture
def pipeline(shared):
    """As a worker gets it, with an empty cache."""
    shared._cache.forget()
    return pickle.loads(ray.cloudpickle.dumps(shared))


def outputs(loader):
    return [batch.n_id[batch.output_node_mask].tolist() for batch in loader]


def rows_looked_up(loader):
    return loader.traffic["local_rows"] + loader.traffic["remote_rows"]


def rows_in(plan):
    return sum(plan.num_nodes) + sum(plan.num_edges)


@pytest.mark.parametrize("split", ["train", "all"])
def test_batches_keep_the_contract(pipeline, numbered, split):
    edges, seen = stored_edges(numbered._store), []
    for batch in pipeline.loader(split):
        assert batch.validate()
        nodes, ends = batch.n_id, batch.n_id[batch.edge_index].t().tolist()
        assert torch.equal(batch.x, torch.stack([nodes, -nodes], 1).float())
        assert torch.equal(batch.y, nodes % 3)
        assert torch.equal(batch.odd, nodes % 2 == 1)
        assert batch.edge_attr.tolist() == ends == [list(edges[e]) for e in batch.e_id]
        assert sorted(map(tuple, ends)) == sorted(e for e in edges if set(e) <= set(nodes.tolist()))
        assert batch.output_node_mask.nonzero().flatten().tolist() == list(range(batch.batch_size))
        assert batch.loss_weight == 1
        seen += nodes[batch.output_node_mask].tolist()
    assert sorted(seen) == list(SPLITS.get(split, range(NUM_NODES)))


def test_the_order_depends_on_the_seed_and_the_epoch_alone(pipeline):
    plan = pipeline._plans["train"]
    planned = [each["n_id"][: each["hop_ends"][0]].tolist() for each in plan.file.read(range(5))]
    next(iter(pipeline.loader("train")))
    for epoch in range(3):
        assert outputs(pipeline.loader("train")) == [planned[i] for i in permutation(5, 7, epoch)]
    for rank in range(2):
        loader = pipeline.loader("train", rank=rank, world_size=2)
        loader.set_epoch(9)
        share = [planned[i] for i in permutation(5, 7, 9)[rank::2]]
        assert outputs(loader) == share + [[]] * rank
        assert len(loader) == 3
    assert outputs(pipeline.loader("val")) == outputs(pipeline.loader("val"))


@pytest.mark.parametrize("order", ["order", "sample"])
@pytest.mark.slow_on_ray
def test_ranks_agree_on_orders_by_label(runtime, numbered, order):
    with Pipeline(numbered, BatchWise(batch_size=13), order=order).prepare(
        "train", runtime=runtime
    ) as driver:
        alone, *ranks = (pickle.loads(ray.cloudpickle.dumps(driver)) for _ in range(4))
        epochs = [outputs(alone.loader("train")) for _ in range(3)]
        loaders = [each.loader("train", rank=i, world_size=3) for i, each in enumerate(ranks)]
        for loader in loaders:
            loader.set_epoch(2)
        steps = zip(*map(outputs, loaders), strict=True)
        assert [nodes for step in steps for nodes in step if nodes] == epochs[2]
    assert sorted(node for nodes in epochs[2] for node in nodes) == list(SPLITS["train"])
    assert (epochs[0] == epochs[1] == epochs[2]) == (order == "order")


@pytest.mark.slow_on_ray
def test_gcn_weights_are_those_of_the_whole_graph(runtime, numbered):
    edges, weights = gcn_norm(numbered_data().edge_index, num_nodes=NUM_NODES)
    whole_graph = to_dense_adj(edges, edge_attr=weights)[0]
    with Pipeline(numbered, BATCHING, gcn_norm=True).prepare("all", runtime=runtime) as pipeline:
        for batch in pipeline.loader("all"):
            found = to_dense_adj(batch.gcn_edge_index, edge_attr=batch.gcn_edge_weight)[0]
            torch.testing.assert_close(found, whole_graph[batch.n_id][:, batch.n_id])
        (filler,) = pipeline.loader("all", rank=99, world_size=100)
    assert (filler.gcn_edge_index.shape, filler.gcn_edge_weight.shape) == ((2, 0), (0,))


def test_a_pass_that_is_abandoned_leaves_no_thread(pipeline, monkeypatch):
    monkeypatch.setattr(interface, "_MOST_BATCHES_PER_CHUNK", 1)
    for _ in range(3):  # as Lightning's sanity check does
        next(iter(pipeline.loader("all")))
    assert sum(map(len, outputs(pipeline.loader("all")))) == NUM_NODES
    for thread in threading.enumerate():
        if isinstance(thread, StreamingExecutor):
            thread.join(20)
            assert not thread.is_alive()
        assert not thread.name.startswith("raygraph_")


def test_the_next_batch_is_made_during_a_step_and_counts_only_once_it_is_taken(pipeline):
    loader, made = pipeline.loader("train"), threading.Semaphore(0)
    finish = loader._finish
    loader._finish = lambda arrays: (finish(arrays), made.release())[0]
    batches = iter(loader)
    first = next(batches)
    assert all(made.acquire(timeout=60) for _ in range(2))
    assert loader.state_dict()["position"] == 1
    assert rows_looked_up(loader) == first.num_nodes + first.num_edges
    loader._finish = lambda arrays: 1 / 0
    next(batches)
    with pytest.raises(ZeroDivisionError):
        next(batches)


def test_ranks_on_a_node_share_the_cache(pipeline):
    outputs(pipeline.loader("train"))
    loaders = [pipeline.loader("train", rank=rank, world_size=2) for rank in range(2)]
    shares = list(map(outputs, loaders))
    assert sum(len(nodes) for share in shares for nodes in share) == len(SPLITS["train"])
    assert list(map(rows_looked_up, loaders)) == [0, 0]


@pytest.mark.parametrize("cache_bytes", [0, 6000])
def test_a_small_cache_costs_lookups_only(runtime, numbered, pipeline, cache_bytes):
    with Pipeline(numbered, BATCHING, seed=7, cache_bytes=cache_bytes).prepare(
        "train", runtime=runtime
    ) as small:
        for _ in range(2):
            assert outputs(small.loader("train")) == outputs(pipeline.loader("train"))
        epochs_of_rows = rows_looked_up(small.loader("train")) / rows_in(small._plans["train"])
    assert epochs_of_rows == 2 if cache_bytes == 0 else 1 < epochs_of_rows < 2


def test_a_change_in_place_does_not_reach_later_epochs(pipeline):
    def epoch():
        batches = list(pipeline.loader("val"))
        copies = [batch.clone().to_dict() | {"step_seed": 0} for batch in batches]
        for batch in batches:
            batch.apply_(torch.Tensor.zero_)
        return copies

    first = epoch()
    for _ in range(2):
        torch.testing.assert_close(epoch(), first)


@pytest.mark.slow_on_ray
def test_global_random_state_is_left_alone(runtime, numbered, tmp_path):
    def state():
        return (
            random.getstate(),
            pickle.dumps(np.random.get_state()),
            torch.get_rng_state().tolist(),
        )

    before = state()
    with Pipeline(numbered, BATCHING, plans=tmp_path).prepare("train", runtime=runtime) as pipeline:
        outputs(pipeline.loader("train"))
    assert state() == before


@pytest.mark.slow_on_ray
def test_stored_plans_are_reused(runtime, shared, numbered, capsys):
    before = snapshot(numbered._store.location.local)
    with Pipeline(numbered.path, BATCHING).prepare(runtime=runtime):
        assert capsys.readouterr().err.count(", reused.") == 3
    assert snapshot(numbered._store.location.local) == before


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.slow_on_ray
def test_features_are_sent_in_half_precision_and_arrive_as_float32(
    runtime, tmp_path, dtype, monkeypatch
):
    read_from_files(monkeypatch, ())
    graph = Graph.from_pyg(numbered_data(), tmp_path, dtype=dtype)
    with Pipeline(graph, attributes=["x"]).prepare("val", runtime=runtime) as pipeline:
        (batch,) = loader = pipeline.loader("val")
    assert loader.traffic["remote_bytes"] == (batch.num_nodes * 2 * 2 if runtime == "ray" else 0)
    assert (batch.x.dtype, batch.x[:, 0].tolist()) == (torch.float32, batch.n_id.tolist())
    assert ("odd" in batch, batch.edge_attr) == (False, None)


@pytest.mark.slow_on_ray
def test_a_plan_that_vanishes_is_a_clear_error(runtime, numbered, tmp_path):
    with Pipeline(numbered, plans=tmp_path).prepare("val", runtime=runtime) as pipeline:
        next(tmp_path.glob("*/batches.arrow")).unlink()
        with pytest.raises(RaygraphError, match=r"^The plan at .* is damaged"):
            outputs(pipeline.loader("val"))


@pytest.mark.parametrize(("before", "after"), [(1, 1), (2, 2), (2, 3), (3, 1), (1, 4)])
def test_a_pass_resumes_from_every_step_on_any_number_of_ranks(pipeline, before, after):
    def loaders(world_size):
        fresh = copy.copy(pipeline)
        return [fresh.loader("train", rank=i, world_size=world_size) for i in range(world_size)]

    def in_order(steps):
        return [(b.n_id.tolist(), b.step_seed) for step in steps for b in step if b.batch_size]

    (alone,) = loaders(1)
    expected = [in_order(zip(alone)) for _ in range(3)]
    first, done = loaders(before), []
    for loader in first:
        loader.set_epoch(1)
    for step in zip(*first, strict=True):
        done.append(step)
        (state,) = {json.dumps(loader.state_dict()) for loader in first}
        second = loaders(after)
        for loader in second:
            loader.load_state_dict(json.loads(state))
        while second[0].epoch < 3:
            done.extend(zip(*second, strict=True))
        assert in_order(done) == expected[1] + expected[2]
        del done[-(-json.loads(state)["position"] // before) :]
    assert len({seed for epoch in expected for _, seed in epoch}) == 15


def test_a_state_of_other_batches_or_of_a_newer_format_is_refused(pipeline):
    state = pipeline.loader("val").state_dict()
    with pytest.raises(RaygraphError, match="state is of other batches"):
        pipeline.loader("train").load_state_dict(state)
    with pytest.raises(RaygraphError, match="version 99"):
        pipeline.loader("val").load_state_dict(state | {"version": 99})


def test_misuse_is_named(runtime, numbered, pipeline, tmp_path):
    from ray.train import ScalingConfig

    with pytest.raises(RaygraphError, match=r'"train" is not prepared'):
        Pipeline(numbered).loader("train")
    with pytest.raises(RaygraphError, match=r'no split "dev"'):
        Pipeline(numbered).prepare(["dev"])
    with pytest.raises(RaygraphError, match=r'no attribute "z"'):
        Pipeline(numbered, attributes=["z"])
    with pytest.raises(RaygraphError, match="world_size must be an integer of at least 3, not 2"):
        pipeline.loader("train", rank=2, world_size=2)
    with pytest.raises(RaygraphError, match="run 3 training workers"):
        Pipeline(numbered).prepare(scaling_config=ScalingConfig(num_workers=3), runtime=runtime)
    with pytest.raises(RaygraphError, match=f'prepared with runtime="{runtime}"'):
        pipeline.prepare(runtime={"local": "ray", "ray": "local"}[runtime])
    data = numbered_data()
    data.n_id = torch.arange(NUM_NODES)
    with pytest.raises(RaygraphError, match=r'"n_id" has the name of another field'):
        Pipeline(Graph.from_pyg(data, tmp_path))


def rows_served(pipeline):
    return sum(pipeline._features.rows_served())


on_ray = pytest.mark.parametrize("runtime", ["ray"], indirect=True)


def read_from_files(monkeypatch, near):
    """As if only those partitions were hosted on this machine."""
    serve = RayRuntime.serve_features

    def with_other_hosts(runtime, store):
        features = serve(runtime, store)
        return replace(
            features, hosts=[h if k in near else "" for k, h in enumerate(features.hosts)]
        )

    monkeypatch.setattr(RayRuntime, "serve_features", with_other_hosts)


@on_ray
@pytest.mark.parametrize("near", [(), (1,), (0, 1, 2)])
def test_batches_pass_through_ray_data_and_other_machines_rows_through_actors(
    runtime, numbered, monkeypatch, near
):
    read_from_files(monkeypatch, near)
    datasets, make = [], ray_data.dataset_of
    monkeypatch.setattr(interface, "_MOST_BATCHES_PER_CHUNK", 2)
    monkeypatch.setattr(
        ray_data, "dataset_of", lambda *given: datasets.append(make(*given)) or datasets[-1]
    )
    with Pipeline(numbered, BATCHING, attributes="x", cache_bytes=0).prepare("train") as pipeline:
        batches, served = list(loader := pipeline.loader("train")), rows_served(pipeline)
    assert all(torch.equal(batch.x[:, 0], batch.n_id.float()) for batch in batches)
    store = numbered._store
    is_near = np.isin(store.owners(store.nodes, torch.cat([b.n_id for b in batches]).numpy()), near)
    assert served == loader.traffic["remote_rows"] == np.count_nonzero(~is_near)
    assert loader.traffic["local_rows"] == np.count_nonzero(is_near)
    (dataset,) = datasets
    assert "MapBatches(make_batches): 3 tasks executed" in dataset.stats()


@on_ray
def test_ray_data_does_not_spin_behind_a_slow_reader(runtime, monkeypatch):
    class Megabytes:
        batch_bytes = 1 << 22

        def __call__(self, epoch, numbers):
            return ({"x": np.zeros(self.batch_bytes, np.uint8)} for _ in numbers)

    def with_little_room(*given, make=ray_data.dataset_of):
        dataset = make(*given)
        limits = ray.data.ExecutionResources.for_limits(object_store_memory=1 << 24)
        dataset.context.execution_options.resource_limits = limits
        return dataset

    steps = []
    monkeypatch.setattr(ray_data, "dataset_of", with_little_room)
    monkeypatch.setattr(StreamingExecutor, "update_metrics", lambda *_: steps.append(1))
    batches = ray_data.stream(Megabytes(), 0, range(64), 2)
    next(batches)
    time.sleep(1)  # until the room is full
    steps.clear()
    start = time.monotonic()
    time.sleep(0.5)
    assert len(steps) <= 200 * (time.monotonic() - start)
    assert len(list(batches)) == 63
    assert steps


@pytest.mark.slow
@on_ray
def test_batches_cached_by_a_process_that_has_ended_are_fetched_again(pipeline):
    @ray.remote(num_cpus=0)
    class EarlierWorker:
        def read(self):
            return outputs(pipeline.loader("val"))

    worker = EarlierWorker.remote()
    expected = ray.get(worker.read.remote())
    ray.kill(worker)
    with pytest.raises(ray.exceptions.RayActorError):
        ray.get([worker.read.remote() for _ in range(20)])
    assert outputs(pipeline.loader("val")) == expected


@on_ray
def test_the_row_cache_holds_exactly_the_most_used_rows(runtime, numbered, monkeypatch):
    read_from_files(monkeypatch, ())
    options = {"attributes": "x", "cache_bytes": 0, "row_cache_bytes": 20 * (8 + 8)}
    with Pipeline(numbered, BATCHING, **options).prepare("train") as pipeline:
        batches = list(loader := pipeline.loader("train"))
    assert all(torch.equal(batch.x[:, 0], batch.n_id.float()) for batch in batches)
    uses = torch.cat([batch.n_id for batch in batches]).bincount().sort().values
    cached, remote = int(uses[-20:].sum()), int(uses[:-20].sum())
    expected = {"cached_rows": cached, "remote_rows": remote, "remote_bytes": 8 * remote}
    assert loader.traffic == expected | {"local_rows": 0}
