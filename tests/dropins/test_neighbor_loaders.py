import math
import subprocess
import sys
from collections import Counter
from itertools import combinations, permutations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data
from torch_geometric.sampler import NegativeSampling

from raygraph import (
    LinkNeighborLoader,
    LocalFeatureStore,
    LocalGraphStore,
    NeighborLoader,
    NeighborSampler,
    RaygraphError,
)
from raygraph.kernels import sampling
from tests.graphs import CITES, REV_WROTE, TAGS, WROTE, edge_lists, numbered_data, typed_data


@st.composite
def graphs(draw):
    num_nodes, src, dst = draw(edge_lists(max_nodes=12))
    edges = torch.stack([torch.tensor(src), torch.tensor(dst)])
    data = Data(edge_index=edges, num_nodes=num_nodes)
    data.edge_time, data.node_time = torch.arange(len(src)) * 5 % 7, torch.arange(num_nodes) * 3 % 7
    return data, draw(st.lists(st.integers(0, num_nodes - 1), min_size=1, unique=True))


def one_batch(data, fanouts, seeds, **options):
    (batch,) = NeighborLoader(data, fanouts, seeds, batch_size=1000, **options)
    return batch


def edges_into(data, node):
    return (data.edge_index[1] == node).nonzero().view(-1).tolist()


def received(batch, place):
    return batch.e_id[batch.edge_index[1] == place].tolist()


def hop_of_each_node(counts):
    return [hop for hop, count in enumerate(counts) for _ in range(count)]


def star(size, **attributes):
    edges = torch.stack([torch.arange(1, size + 1), torch.zeros(size).long()])
    return Data(edge_index=edges, num_nodes=size + 1, **attributes)


def assert_follows(counts, probabilities):
    """A chi-squared test that a fair sampler fails once in about 100,000 seeds."""
    total, freedom = sum(counts.values()), len(probabilities) - 1
    assert counts.keys() <= probabilities.keys()
    statistic = sum((counts[k] - total * p) ** 2 / (total * p) for k, p in probabilities.items())
    assert statistic < freedom + 5 * math.sqrt(2 * freedom) + 10


def draws(data, fanout, **options):
    torch.manual_seed(0)
    (batch,) = NeighborLoader(
        data, [fanout], [0] * 20_000, batch_size=20_000, disjoint=True, **options
    )
    return batch.e_id.view(20_000, -1).tolist()


@given(
    graphs(), st.lists(st.integers(-1, 3), max_size=3), st.booleans(), st.booleans(), st.booleans()
)
def test_each_node_gets_its_due_of_its_own_edges(graph, fanouts, replace, disjoint, hashed):
    data, seeds = graph
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling, "_MOST_NODES_FOR_AN_ARRAY", 0 if hashed else 100)
        batch = one_batch(data, fanouts, seeds, replace=replace, disjoint=disjoint)
    assert batch.n_id[: batch.batch_size].tolist() == seeds
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    trees = batch.batch if disjoint else torch.zeros_like(batch.n_id)
    assert torch.equal(*trees[batch.edge_index])
    assert len(set(zip(trees.tolist(), batch.n_id.tolist(), strict=True))) == batch.num_nodes
    hops = hop_of_each_node(batch.num_sampled_nodes)
    assert hop_of_each_node(batch.num_sampled_edges) == [hops[dst] for dst in batch.edge_index[1]]
    for place, hop in enumerate(hops):
        own = edges_into(data, batch.n_id[place])
        found = received(batch, place)
        fanout = [*fanouts, 0][hop]
        due = len(own) if fanout < 0 else fanout * bool(own) if replace else min(fanout, len(own))
        assert len(found) == due
        assert replace or len(set(found)) == due
        senders = [hops[dst] for src, dst in batch.edge_index.t() if src == place]
        assert hop == 0 or min(senders) == hop - 1


@given(
    graphs(),
    st.sampled_from(["node_time", "edge_time"]),
    st.sampled_from(["uniform", "last"]),
    st.booleans(),
)
def test_a_timed_sample_never_holds_a_later_edge(graph, attribute, strategy, fractional):
    data, seeds = graph
    when = data.edge_time if attribute == "edge_time" else data.node_time[data.edge_index[0]]
    times = torch.arange(len(seeds)) % 7 + (0.5 if fractional else 0)
    options = {"input_time": times, "time_attr": attribute, "temporal_strategy": strategy}
    batch = one_batch(data, [2, 2], seeds, **options)
    for place, hop in enumerate(hop_of_each_node(batch.num_sampled_nodes)):
        limit = times[batch.batch[place]]
        found = when[received(batch, place)].sort().values.tolist()
        allowed = sorted(
            when[e].item() for e in edges_into(data, batch.n_id[place]) if when[e] <= limit
        )
        assert len(found) == min(len(allowed), 2 * (hop < 2))
        assert all(time <= limit for time in found)
        assert strategy == "uniform" or found == allowed[len(allowed) - len(found) :]


@given(graphs())
def test_induced_and_bidirectional_subgraphs(graph):
    data, seeds = graph
    induced = one_batch(data, [1], seeds, subgraph_type="induced")
    inside = torch.isin(data.edge_index, induced.n_id).all(0).nonzero().view(-1)
    assert sorted(induced.e_id.tolist()) == inside.tolist()
    assert torch.equal(induced.n_id[induced.edge_index], data.edge_index[:, induced.e_id])
    both = one_batch(data, [-1], seeds, subgraph_type="bidirectional")
    due = {(u, v) for u, v in data.edge_index.t().tolist() if v in seeds}
    assert {(u, v) for u, v in both.n_id[both.edge_index].t().tolist()} == due | {
        e[::-1] for e in due
    }


def test_every_subset_is_equally_likely():
    subsets = dict.fromkeys(combinations(range(7), 3), 1 / 35)
    assert_follows(Counter(tuple(sorted(each)) for each in draws(star(7), 3)), subsets)
    pairs = {(a, b): 1 / 25 for a in range(5) for b in range(5)}
    assert_follows(Counter(map(tuple, draws(star(5), 2, replace=True))), pairs)


@pytest.mark.parametrize("replace", [False, True])
def test_weighted_draws_are_in_proportion(replace):
    w = [1, 0, 2, 3, 4]
    found = draws(
        star(5, edge_weight=torch.tensor(w)), 2, weight_attr="edge_weight", replace=replace
    )
    pairs = [*permutations([0, 2, 3, 4], 2), *[(a, a) for a in (0, 2, 3, 4) if replace]]
    expected = {(a, b): w[a] / 10 * w[b] / (10 if replace else 10 - w[a]) for a, b in pairs}
    assert_follows(Counter(map(tuple, found)), expected)


def test_heterogeneous_fanouts_go_by_edge_type():
    data, fanouts = typed_data(), {WROTE: [-1, 0], REV_WROTE: [5, 1], CITES: [2, 0], TAGS: [0, 0]}
    batch = one_batch(data, fanouts, ("paper", data["paper"].val_mask))
    assert batch["paper"].input_id.tolist() == list(range(40, 50))
    for key, counts in fanouts.items():
        (src, dst), own = batch[key].edge_index, batch[key]
        ends = torch.stack([batch[key[0]].n_id[src], batch[key[2]].n_id[dst]])
        assert torch.equal(ends, data[key].edge_index[:, own.e_id])
        for place, hop in enumerate(hop_of_each_node(batch[key[2]].num_sampled_nodes)):
            degree = len(edges_into(data[key], batch[key[2]].n_id[place]))
            fanout = [*counts, 0][hop]
            assert len(received(own, place)) == (degree if fanout < 0 else min(degree, fanout))
    for kind in ("paper", "author"):
        assert torch.equal(batch[kind].x, data[kind].x[batch[kind].n_id])
    assert torch.equal(batch[WROTE].edge_attr, data[WROTE].edge_attr[batch[WROTE].e_id])


@pytest.mark.parametrize("disjoint", [False, True])
def test_links_with_binary_and_triplet_negatives(disjoint):
    data = typed_data()
    links, options = (WROTE, data[WROTE].edge_index[:, :8]), {"batch_size": 8, "disjoint": disjoint}
    labels = torch.arange(8) % 2
    (batch,) = LinkNeighborLoader(data, [2], links, labels, neg_sampling="binary", **options)
    (src, dst) = batch[WROTE].edge_label_index
    authors = batch["author"].n_id
    papers = batch["paper"].n_id
    assert batch[WROTE].edge_label.tolist() == [1, 2] * 4 + [0] * 8
    assert torch.equal(torch.stack([authors[src], papers[dst]])[:, :8], links[1])
    negatives = NegativeSampling("triplet", 3, dst_weight=(torch.arange(50) == 17).float())
    (batch,) = LinkNeighborLoader(data, [2], links, neg_sampling=negatives, **options)
    assert torch.equal(batch["author"].n_id[batch["author"].src_index], links[1][0])
    assert batch["paper"].n_id[batch["paper"].dst_neg_index].tolist() == [[17] * 3] * 8


def test_timed_links_see_nothing_later():
    data = numbered_data()
    data.edge_time = torch.arange(600)
    options = {"edge_label_time": data.edge_time - 1, "time_attr": "edge_time", "batch_size": 300}
    for batch in LinkNeighborLoader(data, [-1, -1], neg_sampling="binary", **options):
        assert batch.num_edges
        assert (batch.edge_time < batch.input_id[batch.batch[batch.edge_index[1]]]).all()


def test_stores_give_what_the_data_gives():
    data, nodes, edges = numbered_data(), torch.arange(200).flip(0), torch.arange(600)
    data.edge_time = edges % 9
    features = LocalFeatureStore.from_data(nodes, data.x[nodes], None, edges, data.edge_attr)
    features.put_tensor(data.edge_time, (None, None), "edge_time")
    stores = features, LocalGraphStore.from_data(edges, data.edge_index, 200)
    options = {"time_attr": "edge_time", "input_time": torch.tensor([4, 6])}
    found, expected = (one_batch(each, [-1, -1], [3, 9], **options) for each in (stores, data))
    assert sorted(found.e_id.tolist()) == sorted(expected.e_id.tolist())
    assert torch.equal(found.x, data.x[found.n_id])
    assert torch.equal(found.edge_attr, data.edge_attr[found.e_id])
    (links,) = LinkNeighborLoader(stores, [1], batch_size=600)
    assert sorted(links.n_id[links.edge_label_index].t().tolist()) == sorted(
        data.edge_index.t().tolist()
    )


def test_features_that_are_still_in_use_are_never_overwritten():
    data, kept = numbered_data(), []
    data.x = data.x.repeat(1, 16)
    for number, batch in enumerate(NeighborLoader(data, [0], batch_size=10)):
        assert torch.equal(batch.x, data.x[batch.n_id])
        if number % 3 == 0:
            kept.append((batch.n_id[2:], batch.x[2:, 0].numpy()))
    assert all(ids.tolist() == view.tolist() for ids, view in kept)


def test_backward_sampling_follows_outgoing_edges():
    data = numbered_data()
    sampler = NeighborSampler(data, [-1], sample_direction="backward")
    batch = one_batch(data, None, [5], neighbor_sampler=sampler)
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, data.edge_index[0] == 5])


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_generator_decides_everything_and_leaves_the_global_state(num_workers):
    def epoch(seed):
        options = {"generator": torch.Generator().manual_seed(seed), "num_workers": num_workers}
        loader = LinkNeighborLoader(
            numbered_data(), [1], neg_sampling="binary", batch_size=150, **options
        )
        return [batch.e_id.tolist() for batch in loader]

    before = torch.get_rng_state()
    assert epoch(1) == epoch(1) != epoch(2)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_nodes": [200]}, "holds node 200"),
        ({"input_nodes": torch.ones(200, 3).bool()}, r"mask of shape \[200, 3\]"),
        ({"time_attr": "when"}, "neither a node-level nor an edge-level"),
        ({"time_attr": "edge_weight"}, "need input_time"),
        ({"weight_attr": "edge_weight"}, "not negative"),
        ({"num_neighbors": [-2]}, "at least -1"),
    ],
)
def test_bad_input_is_named(options, message):
    data = numbered_data()
    data.edge_weight = -torch.ones(600)
    with pytest.raises(RaygraphError, match=message):
        next(iter(NeighborLoader(data, **{"num_neighbors": [1]} | options)))


@pytest.mark.slow
def test_ray_is_not_imported_unasked():
    code = (
        "import sys, raygraph, torch_geometric as pyg\n"
        "data = raygraph.LightningNodeData(pyg.datasets.KarateClub()[0], num_neighbors=[2])\n"
        "print(len(list(data.train_dataloader())), 'ray' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "4",
        "False",
    ]
