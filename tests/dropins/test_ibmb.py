import inspect
import math
import pickle
import subprocess
import sys

import pytest
import torch
from torch.utils.data import DataLoader
from torch_geometric import typing, utils
from torch_geometric.data import Data
from torch_geometric.datasets import KarateClub
from torch_geometric.loader import ibmb_loader

import raygraph
from raygraph import IBMBBatchLoader, IBMBNodeLoader, IBMBOrderedSampler, IBMBWeightedSampler

SEEDS = torch.randperm(34, generator=torch.Generator().manual_seed(0))[:20]


def node_wise(data, seeds=SEEDS, order="rand", **kwargs):
    return IBMBNodeLoader(data, order, seeds, 4, 4, **kwargs)


def batch_wise(data, seeds=SEEDS, order="rand", **kwargs):
    return IBMBBatchLoader(data, order, 5, seeds, **kwargs)


@pytest.fixture(params=[node_wise, batch_wise])
def make(request):
    return request.param


@pytest.fixture
def karate():
    return KarateClub()[0]


def seeds_of(batch):
    return batch.n_id[batch.output_node_mask].tolist()


def epoch(loader):
    return [seeds_of(batch) for batch in loader]


def groups(loader):
    return {tuple(seeds_of(batch)): batch.n_id.tolist() for batch in loader}


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def undirected(pairs, num_nodes):
    edges = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).t()
    return Data(edge_index=utils.to_undirected(edges, num_nodes=num_nodes), num_nodes=num_nodes)


@pytest.mark.parametrize(
    "name", ["IBMBNodeLoader", "IBMBBatchLoader", "IBMBOrderedSampler", "IBMBWeightedSampler"]
)
def test_the_signature_is_pygs(name):
    def positional(module):
        parameters = inspect.signature(getattr(module, name).__init__).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind != p.KEYWORD_ONLY]

    assert positional(raygraph) == positional(ibmb_loader)


@pytest.mark.parametrize("batch_size", [1, 2, None])
@pytest.mark.parametrize("order", ["rand", "order", "sample"])
def test_batches_are_the_induced_subgraphs_of_a_directed_graph(make, order, batch_size):
    edge_index = torch.randint(34, (2, 150), generator=seeded(0))  # with loops and repeats
    data = Data(torch.arange(34.0)[:, None], edge_index, torch.arange(150), torch.arange(34) % 3)
    data.update({"names": [f"n{i}" for i in range(34)], "time": -torch.arange(150), "note": "hi"})
    loader = make(data, order=order, batch_size=batch_size)
    assert isinstance(loader, DataLoader)
    assert str(loader) == f"{type(loader).__name__}()"
    batches = list(loader)
    assert len(batches) == len(loader) == math.ceil(len(make(data)) / (batch_size or 1))
    assert sorted(node for batch in batches for node in seeds_of(batch)) == sorted(SEEDS.tolist())
    for batch in batches:
        assert torch.equal(batch.n_id, batch.n_id.unique())
        expected = data.subgraph(batch.n_id)
        for key in ("x", "y", "edge_index", "edge_attr", "time"):
            assert torch.equal(batch[key], expected[key])
        assert torch.equal(batch.e_id, batch.edge_attr)
        assert (batch.names, batch.note) == (expected.names, "hi")


def test_auxiliary_nodes_are_the_top_by_pygs_ppr_up_to_its_bound(karate):
    pairs, weight = utils.get_ppr(karate.edge_index, 0.2, 1e-6)
    ppr = torch.zeros(34, 34).index_put(tuple(pairs), weight)
    bound = 1.1e-5 * utils.degree(karate.edge_index[0]).max()
    for (seed,), nodes in groups(IBMBNodeLoader(karate, "rand", SEEDS, 6, 1)).items():
        assert len(nodes) == 6
        assert ppr[seed, nodes].min() >= ppr[seed].topk(6).values[-1] - bound


def test_twenty_seeds_with_a_cap_of_four_give_about_five_batches(karate):
    assert 5 <= len(sizes := list(map(len, epoch(node_wise(karate))))) <= 7
    assert max(sizes) == 4


def test_batch_wise_context_is_the_top_of_the_dense_iteration(karate):
    adjacency = utils.to_dense_adj(karate.edge_index)[0]
    for seeds, nodes in groups(batch_wise(karate, batch_expand_ratio=1.5)).items():
        scores = teleport = utils.index_to_mask(torch.tensor(seeds), 34) / len(seeds)
        for _ in range(50):
            scores = 0.8 * adjacency @ scores / adjacency.sum(1) + 0.2 * teleport
        cutoff = scores.topk(math.ceil(1.5 * 34 / 5)).values[-1]
        surely, maybe = ((scores > cutoff + d).nonzero().flatten().tolist() for d in (1e-6, -1e-6))
        assert {*surely, *seeds} <= set(nodes) <= {*maybe, *seeds}


def test_unsorted_seeds_get_their_own_neighbours():
    data = undirected([(0, 1), (2, 3), (3, 4)], 5)
    loader = IBMBNodeLoader(data, "rand", torch.tensor([2, 0]), 5, 1)
    assert groups(loader) == {(0,): [0, 1], (2,): [2, 3, 4]}


def test_the_fixed_order_alternates_classes():
    data = undirected([(0, 1), (2, 3), (4, 5), (6, 7)], 8)
    data.y = torch.arange(8) // 4
    loader = IBMBNodeLoader(data, "order", torch.arange(8), 2, 2)
    assert [batch.y[0].item() for batch in loader] in ([0, 1, 0, 1], [1, 0, 1, 0])
    assert epoch(loader) == epoch(loader)


@pytest.mark.parametrize("order", ["rand", "order", "sample"])
def test_parts_without_seeds_are_skipped(order):
    data = undirected([(2 * i, 2 * i + 1) for i in range(51)], 102)
    data.y = torch.arange(102) % 2
    assert len(list(IBMBBatchLoader(data, order, 51, torch.arange(100)))) == 50
    assert list(IBMBBatchLoader(data, order, 51, [])) == list(node_wise(data, [], order)) == []


def test_the_input_node_weight_balances_ten_to_one():
    data = undirected([(i, i + 1) for i in range(1099)], 1100)
    loader = IBMBBatchLoader(data, "rand", 4, torch.arange(100), metis_input_node_weight=10)
    assert all(48 <= len(seeds) <= 52 for seeds in epoch(loader) if len(seeds) > 4)


def test_no_auxiliary_nodes_means_the_seeds_alone(karate):
    loaders = IBMBNodeLoader(karate, "rand", SEEDS, 0, 4), batch_wise(karate, batch_expand_ratio=0)
    assert all(batch.output_node_mask.all() for loader in loaders for batch in loader)


def test_usual_arguments_work(make, karate):
    expected, mask = groups(make(karate)), utils.index_to_mask(SEEDS, 34)
    for seeds in (mask, SEEDS.tolist(), SEEDS.numpy(), SEEDS.int()):
        assert groups(make(karate, seeds, shuffle=True)) == expected
    assert groups(make(Data(edge_index=karate.edge_index, num_nodes=34))) == expected
    assert groups(pickle.loads(pickle.dumps(make(karate)))) == expected
    assert len(epoch(make(karate, sampler=[0, 0]))) == 2


def test_worker_processes_give_the_same_batches(karate):
    assert groups(node_wise(karate, num_workers=1)) == groups(node_wise(karate))


@pytest.mark.parametrize(
    ("seeds", "message"),
    [
        ([3, 5, 3], "node 3 more than once"),
        ([-1], "node -1"),
        ([34], "node 34"),
        ([0.5], "not float32"),
        ([True, False], "mask of length 34"),
    ],
)
def test_bad_seeds_are_named(make, karate, seeds, message):
    with pytest.raises(ValueError, match=message):
        make(karate, seeds)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda data: IBMBNodeLoader(data, "rand", SEEDS, -1, 4), "num_auxiliary_nodes .* not -1"),
        (lambda data: IBMBNodeLoader(data, "rand", SEEDS, 4, 0), "num_nodes_per_batch .* not 0"),
        (lambda data: IBMBBatchLoader(data, "rand", 0, SEEDS), "num_partitions .* not 0"),
        (lambda data: batch_wise(data, batch_expand_ratio=-1), "batch_expand_ratio .* not -1"),
        (lambda data: node_wise(data, order="tour"), "not 'tour'"),
        (lambda data: node_wise(data, return_edge_index_type="csr"), "not 'csr'"),
        (lambda data: node_wise(data.update({"y": data.y / 7}), order="order"), 'Use "rand"'),
        (lambda data: node_wise(data.update({"y": None}), order="sample"), "needs a label"),
    ],
)
def test_bad_settings_are_named(karate, build, message):
    with pytest.raises(ValueError, match=message):
        build(karate)


@pytest.mark.parametrize("order", ["order", "sample"])
def test_unlabelled_and_multi_label_seeds_can_be_ordered(make, karate, order):
    expected, third = groups(make(karate)), torch.arange(34) % 3 == 0
    missing = [karate.y.masked_fill(third, -100), karate.y.float().masked_fill(third, torch.nan)]
    for karate.y in [*missing, torch.stack([third, ~third], 1)]:
        assert groups(make(karate, order=order)) == expected


def test_a_change_in_place_reaches_neither_the_graph_nor_later_epochs(make, karate):
    karate.scale = torch.ones(())
    loader, original = make(karate, order="order"), karate.clone()
    expected = [batch.clone().to_dict() for batch in loader]
    for batch in loader:
        batch.apply_(torch.Tensor.zero_)
    torch.testing.assert_close([batch.to_dict() for batch in loader], expected)
    torch.testing.assert_close(karate.to_dict(), original.to_dict())


@pytest.mark.parametrize("order", ["rand", "sample"])
def test_a_generator_or_torchs_seed_decides_the_order(make, karate, order):
    def epochs(**kwargs):
        loader = make(karate, order=order, **kwargs)
        return [epoch(loader) for _ in range(4)]

    before = torch.get_rng_state()
    assert epochs(generator=seeded(1)) == epochs(generator=seeded(1)) != epochs(generator=seeded(2))
    assert torch.equal(torch.get_rng_state(), before)
    first, again, other = (torch.manual_seed(seed) and epochs() for seed in (1, 1, 2))
    assert first == again != other


def test_two_groups_are_shuffled_too(karate):
    loader = IBMBNodeLoader(karate, "rand", [0, 33], 2, 1, generator=seeded(0))
    assert {epoch(loader)[0][0] for _ in range(20)} == {0, 33}


@pytest.mark.parametrize(("edges", "parts"), [(3000, 100), (3000, 1), (3000, 5000), (0, 7)])
def test_metis_gets_a_clean_graph(edges, parts):
    data = Data(edge_index=torch.randint(800, (2, edges), generator=seeded(0)), num_nodes=800)
    batches = epoch(IBMBBatchLoader(data, "rand", parts, torch.arange(800), alpha=0.5))
    assert sorted(node for seeds in batches for node in seeds) == list(range(800))
    assert len(batches) == min(parts, 800)


@pytest.mark.adjacency
def test_an_adjacency_has_the_whole_graphs_degrees_and_can_be_the_input(make, karate, request):
    assert typing.WITH_TORCH_SPARSE or not request.config.getoption("--torch-sparse")
    dense = utils.to_dense_adj(karate.edge_index)[0]
    karate.edge_attr = karate.edge_index.t()
    for batch in make(karate, return_edge_index_type="adj"):
        adjacency = batch.edge_index
        if typing.WITH_TORCH_SPARSE:
            assert isinstance(adjacency, typing.SparseTensor)
        else:
            assert adjacency.layout == torch.sparse_csr
        expected = (dense / dense.sum(1, keepdim=True))[batch.n_id][:, batch.n_id]
        torch.testing.assert_close(adjacency.to_dense(), expected)
        assert torch.equal(batch.edge_attr, batch.n_id[expected.nonzero()])

    sparse = typing.SparseTensor.from_dense if typing.WITH_TORCH_SPARSE else torch.Tensor.to_sparse
    assert groups(make(Data(x=karate.x, edge_index=sparse(dense)))) == groups(make(karate))


def test_the_samplers_on_their_own():
    assert list(IBMBOrderedSampler(torch.tensor([2, 0, 1]))) == [2, 0, 1]
    assert list(IBMBWeightedSampler(torch.zeros(1, 1))) == [0]
    # Only 0 -> 1 -> 2 -> 0 has any weight, so epochs continue that cycle.
    sampler = IBMBWeightedSampler(torch.eye(3).roll(1, 1))
    walk = [*sampler, *sampler]
    assert walk == [(walk[0] + step) % 3 for step in range(6)]
    with pytest.raises(ValueError, match=r"holds -1\.0"):
        IBMBWeightedSampler(-torch.ones(2, 2))


@pytest.mark.slow
def test_ray_is_not_imported_unasked():
    code = (
        "import sys, raygraph, torch_geometric as pyg\n"
        "data = pyg.datasets.KarateClub()[0]\n"
        "list(raygraph.IBMBNodeLoader(data, 'order', data.train_mask, 4, 2))\n"
        "list(raygraph.IBMBBatchLoader(data, 'sample', 2, data.train_mask))\n"
        "print('ray' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
