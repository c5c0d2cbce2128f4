"""A `ConcatLoader` resumes with exactly what was left, or refuses."""

import copy
import json
import random
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

from raygraph import ConcatLoader, Neighbors, Pipeline, RaygraphError


class Unsized:
    def __init__(self, shuffles=False):
        self.shuffles = shuffles

    def __iter__(self):
        values = random.sample(range(1 << 30), 4) if self.shuffles else range(4)
        return ({"x": torch.tensor([value])} for value in values)


def steps_of(loader, epochs, *, tells_epoch, first=0):
    for epoch in range(first, epochs):
        if tells_epoch:
            loader.set_epoch(epoch)
        for batch, name in loader:
            yield epoch, name, str(getattr(batch, "n_id", batch))


@pytest.mark.parametrize("tells_epoch", [False, True])
@pytest.mark.parametrize("unsized", [False, True])
def test_it_resumes_from_every_step_of_three_epochs(numbered, tells_epoch, unsized):
    def new():
        own = copy.copy(pipeline)
        by_epoch = DataLoader(range(9), 4, sampler=DistributedSampler(range(9), 1, 0))
        loaders = {"list": [1, 2], "train": own.loader("train"), "none": [], "dealt": by_epoch}
        return ConcatLoader(loaders | {"last": Unsized() if unsized else own.loader("val")})

    batching = Neighbors(num_neighbors=[1], batch_size=21, eval_batch_size=30)
    with Pipeline(numbered, batching).prepare(runtime="local") as pipeline:
        loader, whole, states = new(), [], []
        for step in steps_of(loader, 3, tells_epoch=tells_epoch):
            whole.append(step)
            states.append(json.loads(json.dumps(loader.state_dict())))
        assert len({batch for _, name, batch in whole if name == "train"}) == 9
        for taken, state in enumerate(states, 1):
            loader = new()
            loader.load_state_dict(state)
            assert loader.state_dict()["taken"] == state["taken"] > 0
            first = state["epoch"] + (not unsized and state["taken"] == len(loader))
            assert list(steps_of(loader, 3, tells_epoch=tells_epoch, first=first)) == whole[taken:]


def state_after(steps, loaders):
    loader = ConcatLoader(loaders)
    assert len(list(islice(loader, steps))) == steps
    return loader.state_dict()


def test_it_refuses_the_middle_of_a_loader_that_shuffles_anew():
    loaders = {"a": DataLoader(range(4), shuffle=True), "b": [7, 8]}
    with pytest.raises(RaygraphError, match='middle of "a", which shuffles anew'):
        ConcatLoader(loaders).load_state_dict(state_after(2, loaders))
    resumed = ConcatLoader(loaders)
    resumed.load_state_dict(state_after(4, loaders))
    assert list(resumed) == [(7, "b"), (8, "b")]


def test_it_refuses_an_iterable_that_gives_other_batches():
    resumed = ConcatLoader({"a": Unsized(shuffles=True)})
    resumed.load_state_dict(state_after(2, resumed.loaders))
    with pytest.raises(RaygraphError, match='"a" does not give the batches that it gave'):
        list(resumed)


def test_a_state_of_version_1_takes_the_epoch_that_is_set_or_says_that_it_has_none(
    numbered, capsys
):
    state = {"format": "raygraph.concat", "version": 1, "lengths": [3], "taken": 1}
    with Pipeline(numbered, Neighbors(batch_size=21)).prepare(runtime="local") as pipeline:
        whole, told, untold = (
            ConcatLoader({"a": copy.copy(pipeline).loader("train")}) for _ in range(3)
        )
        expected = list(steps_of(whole, 3, tells_epoch=True))
        told.load_state_dict(state)
        assert list(steps_of(told, 3, tells_epoch=True, first=1)) == expected[4:]
        assert "Warning" not in capsys.readouterr().err
        untold.load_state_dict(state)
        assert list(steps_of(untold, 3, tells_epoch=False)) == expected[1:]
        assert "has no epoch" in capsys.readouterr().err


def test_a_state_of_version_1_counts_through_a_loader_without_a_length():
    loader = ConcatLoader({"a": Unsized(), "b": [7, 8]})
    state = {"format": "raygraph.concat", "version": 1, "lengths": [None, 2], "taken": 5}
    loader.load_state_dict(state)
    assert list(loader) == [(8, "b")]
