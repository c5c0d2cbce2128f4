"""Sampled, heterogeneous and link batches in the pipeline."""

import os
import time
from collections import Counter

import numpy as np
import psutil
import pytest
import ray
import torch
from torch_geometric.data import Data

from raygraph import BatchWise, Graph, Links, Neighbors, NodeWise, Pipeline, RaygraphError
from raygraph.runtime.ray.session import stay_warm
from tests.graphs import CITES, REV_WROTE, SPLITS, WROTE, stored_edges, typed_data

pytestmark = pytest.mark.slow_on_ray


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    return Graph.from_pyg(typed_data(), tmp_path_factory.mktemp("typed"), layout="metis")


def pairs(nodes, edge_index, dst_nodes=None):
    dst = (nodes if dst_nodes is None else dst_nodes)[edge_index[1]]
    return list(zip(nodes[edge_index[0]].tolist(), dst.tolist(), strict=True))


def on_ranks(pipeline, split, world_size):
    loaders = [pipeline.loader(split, rank=i, world_size=world_size) for i in range(world_size)]
    return [batch for step in zip(*loaders, strict=True) for batch in step]


def test_sampled_batches_keep_the_contract_and_differ_by_epoch_but_not_by_ranks(runtime, numbered):
    edges, settings = stored_edges(numbered._store), Neighbors(num_neighbors=[2, 1], batch_size=13)
    with Pipeline(numbered, settings).prepare(runtime=runtime) as pipeline:
        epochs = [list(pipeline.loader("train")) for _ in range(2)]
        shared = on_ranks(pipeline, "train", 2)
        first, second = ([b.e_id.tolist() for b in pipeline.loader("val")] for _ in range(2))
    assert first == second
    assert [b.e_id.tolist() for b in shared] == [b.e_id.tolist() for b in epochs[0]] + [[]]
    assert epochs[0][0].n_id.tolist() != epochs[1][0].n_id.tolist()
    for epoch in epochs:
        assert sorted(n for b in epoch for n in b.n_id[b.output_node_mask]) == list(SPLITS["train"])
        for batch in epoch:
            assert torch.equal(batch.x[:, 0], batch.n_id.float())
            assert pairs(batch.n_id, batch.edge_index) == [edges[e] for e in batch.e_id]
            received = batch.edge_index[1].bincount(minlength=batch.num_nodes)
            limit = 2 - torch.bucketize(
                torch.arange(batch.num_nodes), torch.tensor(batch.hop_ends), right=True
            )
            assert torch.equal(received, batch.in_degree.minimum(limit))


@pytest.mark.parametrize("kind", [NodeWise, BatchWise, Neighbors])
def test_heterogeneous_batches(runtime, typed, kind):
    data, seen = typed_data(), []
    with Pipeline(typed, kind(batch_size=11)).prepare("train", runtime=runtime) as pipeline:
        batches = on_ranks(pipeline, "train", 2)
    assert sum(batch["author"].num_nodes for batch in batches)
    for batch in batches:
        assert batch.validate()
        seen += batch["paper"].n_id[batch["paper"].output_node_mask].tolist()
        assert batch.batch_size == batch["paper"].batch_size
        assert not batch["author"].output_node_mask.any()
        for name in ("paper", "author"):
            assert torch.equal(batch[name].x, data[name].x[batch[name].n_id].float())
        assert torch.equal(batch["paper"].y, batch["paper"].n_id % 3)
        for key in data.edge_types:
            src, dst = batch[key[0]].n_id, batch[key[2]].n_id
            found = pairs(src, batch[key].edge_index, dst)
            inside = [(u, v) for u, v in data[key].edge_index.t().tolist() if u in src and v in dst]
            assert Counter(found) <= Counter(inside)
            assert kind is Neighbors or len(found) == len(inside)
            if key in (WROTE, CITES):
                assert batch[key].edge_attr.tolist() == [list(pair) for pair in found]
    assert sorted(seen) == list(range(31))


def test_held_out_links_and_their_reverses_pass_no_message(runtime, typed):
    settings = Links(edge_type=WROTE, num_neighbors=[-1, -1], batch_size=20, negatives=2)
    links, messages = {}, {}
    with Pipeline(typed, settings).prepare(runtime=runtime) as pipeline:
        for split in SPLITS:
            links[split], messages[split] = [], set()
            for batch in on_ranks(pipeline, split, 2):
                ends, own = (batch["author"].n_id, batch["paper"].n_id), batch[WROTE]
                true = pairs(ends[0], own.edge_label_index[:, own.edge_label == 1], ends[1])
                assert len(own.edge_label) == 3 * len(true) == 3 * batch.batch_size
                passed = {*pairs(ends[0], own.edge_index, ends[1])}
                passed |= {*pairs(ends[0], batch[REV_WROTE].edge_index.flip(0), ends[1])}
                assert passed.isdisjoint(true)
                links[split] += true
                messages[split] |= passed
    given = map(tuple, typed_data()[WROTE].edge_index.t().tolist())
    assert sorted(link for split in SPLITS for link in links[split]) == sorted(given)
    assert [len(links[split]) for split in SPLITS] == pytest.approx([63, 13.5, 13.5], abs=2)
    assert messages["train"] | messages["val"] <= set(links["train"])
    assert messages["test"].isdisjoint(links["test"])
    assert messages["test"] & set(links["val"])


def test_a_timed_link_sees_only_earlier_edges_that_are_not_held_out(runtime, tmp_path):
    edges = torch.tensor(np.random.default_rng(0).integers(12, size=(2, 100)))
    data = Data(edge_index=edges, time=torch.arange(100) // 2 + (1 << 60), num_nodes=12)
    settings = Links(time_attr="time", num_neighbors=[-1, 3], batch_size=9, split=(0.2, 0.1))
    graph = Graph.from_pyg(data, tmp_path)
    when = torch.tensor(graph._store.whole(graph._store.edges, "time")) - (1 << 60)
    with Pipeline(graph, settings).prepare(runtime=runtime) as pipeline:
        for split, times, horizon in (
            ("train", (0, 35), 35),
            ("val", (35, 45), 35),
            ("test", (45, 50), 45),
        ):
            batches = list(pipeline.loader(split))
            assert sorted(t for b in batches for t in when[b.input_id]) == sorted(
                [*range(*times)] * 2
            )
            for batch in batches:
                limit = torch.zeros(batch.num_nodes, dtype=torch.int64)
                limit[batch.edge_label_index] = when[batch.input_id].repeat(2).clamp(max=horizon)
                for src, dst in batch.edge_index.t():
                    limit[src] = limit[dst]
                assert batch.num_edges
                assert (when[batch.e_id] < limit[batch.edge_index[1]]).all()


@pytest.mark.slow
def test_the_processes_that_make_batches_outlast_a_pause(two_cpus):
    @ray.remote(num_cpus=0)
    def process():
        stay_warm()
        time.sleep(6)
        return os.getpid()

    # More at once than there are CPUs, so that Ray has a surplus to end.
    processes = set(ray.get([process.remote() for _ in range(5)]))
    time.sleep(3)
    assert len(processes) > 2
    assert all(map(psutil.pid_exists, processes))


def test_what_is_ambiguous_is_refused(typed, tmp_path):
    with pytest.raises(RaygraphError, match="`edge_type`: one of"):
        Pipeline(typed, Links())
    data = typed_data()
    data["author"].y = torch.arange(30) % 2
    with pytest.raises(RaygraphError, match=r"\['author', 'paper'\] could be .* `node_type`"):
        Pipeline(Graph.from_pyg(data, tmp_path)).prepare()
    assert Pipeline(tmp_path, node_type="author").graph.num_classes == 2
