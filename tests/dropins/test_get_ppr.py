import inspect

import pytest
import torch
from torch_geometric import EdgeIndex, utils
from torch_geometric.datasets import KarateClub

from raygraph import get_ppr

PATH = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])


def test_the_signature_is_pygs():
    ours, theirs = (inspect.signature(f).parameters.values() for f in (get_ppr, utils.get_ppr))
    assert [(p.name, p.default) for p in ours] == [(p.name, p.default) for p in theirs]


def test_scores_agree_with_pygs_up_to_the_bound():
    edge_index, target, eps = KarateClub()[0].edge_index, torch.tensor([33, 0, 5]), 1e-5
    ours, theirs = (f(edge_index, 0.2, eps, target) for f in (get_ppr, utils.get_ppr))
    assert [each.dtype for each in ours] == [each.dtype for each in theirs]
    assert ours[0][0].unique_consecutive().tolist() == [33, 0, 5]
    ours, theirs = (torch.zeros(34, 34).index_put(tuple(i), w, True) for i, w in (ours, theirs))
    assert ((ours - theirs).abs() < eps * utils.degree(edge_index[0])).all()


def test_threads_and_input_types_do_not_change_the_result():
    edge_index, before = KarateClub()[0].edge_index, torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        expected = get_ppr(edge_index)
        torch.set_num_threads(3)
        for given in (edge_index.int(), EdgeIndex(edge_index), edge_index.t().contiguous().t()):
            assert all(map(torch.equal, get_ppr(given), expected))
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("target", [-1, 3])
def test_a_target_outside_the_graph_is_an_error(target):
    with pytest.raises(ValueError, match=f"target holds node {target}"):
        get_ppr(PATH, target=torch.tensor([0, target]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edge_index": PATH, "num_nodes": 2}, "edge_index holds node 2"),
        ({"edge_index": PATH.t()}, r"shape \[2, num_edges\], not \[4, 2\]"),
        ({"edge_index": PATH.float()}, "integer ids"),
        ({"edge_index": PATH, "target": torch.tensor([True, False, True])}, "not bool"),
        ({"edge_index": PATH, "eps": 0.0}, "eps must"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        get_ppr(**arguments)


def test_no_target_or_no_graph_gives_an_empty_result():
    for pairs, weight in (get_ppr(PATH, target=torch.tensor([])), get_ppr(PATH[:, :0])):
        assert (pairs.shape, pairs.dtype, weight.shape) == ((2, 0), torch.int64, (0,))


def test_an_isolated_last_node_keeps_alpha():
    pairs, weight = get_ppr(PATH, alpha=0.25, target=torch.tensor([3, 3]), num_nodes=4)
    assert (pairs.tolist(), weight.tolist()) == ([[3, 3], [3, 3]], [0.25, 0.25])
