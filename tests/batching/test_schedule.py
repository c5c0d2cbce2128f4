import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygraph.batching.schedule import deal, permutation, steps_per_rank


@given(st.lists(st.integers(1, 50), min_size=1, max_size=12), st.integers(1, 14), st.integers(0, 9))
def test_ranks_share_one_order_and_weights_make_a_mean(num_outputs, world_size, epoch):
    order = permutation(len(num_outputs), 0, epoch).tolist()
    ranks = [deal(order, num_outputs, rank, world_size) for rank in range(world_size)]
    steps = list(zip(*ranks, strict=True))
    assert len(steps) == steps_per_rank(len(order), world_size)
    assert [each.batch for step in steps for each in step if each.batch is not None] == order
    for step in steps:
        assert step[0].batch is not None
        counts = [0 if each.batch is None else num_outputs[each.batch] for each in step]
        expected = [world_size * count / sum(counts) for count in counts]
        assert [each.loss_weight for each in step] == pytest.approx(expected)


def test_the_example_in_the_docstring():
    assert deal([2, 0, 1], [1, 5, 3], 0, 2) == [(2, 1.5), (1, 2.0)]
    assert deal([2, 0, 1], [1, 5, 3], 1, 2) == [(0, 0.5), (None, 0.0)]


def test_the_order_is_the_same_in_every_release():
    assert permutation(8, 7, 3).tolist() == [3, 4, 0, 7, 5, 2, 6, 1]


def test_seed_and_epoch_are_hashed_together():
    keys = [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0), (2**32, 0), (0, 2**32), (2**32, 1)]
    assert len({tuple(permutation(30, *key)) for key in keys}) == len(keys)
