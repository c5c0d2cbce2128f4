from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_brain import samplers as original
from torch_brain.data import Interval
from torch_brain.utils import stitcher

import raygraph
from raygraph import RandomFixedWindowSampler, SequentialFixedWindowSampler, stitch

Stitching = raygraph.DistributedStitchingFixedWindowSampler


def intervals(*pairs):
    return {"a": Interval(*np.array(pairs, float).T)}


def stitching(*pairs, length, kind=Stitching, **options):
    return kind(sampling_intervals=intervals(*pairs), batch_size=1, window_length=length, **options)


def spans(sampler):
    return [(window.start, window.end) for window in sampler]


@pytest.mark.parametrize(
    ("interval", "length", "step", "expected"),
    [
        ((0, 5), 2, None, [(0, 2), (2, 4), (3, 5)]),
        ((0, 100), 2, 1, [(k, k + 2) for k in range(99)]),
        ((0, 0.9), 0.3, None, [(0, 0.3), (0.3, 0.6), (0.6, 0.9)]),
        ((0, 0.3), 0.1, None, [(0, 0.1), (0.1, 0.2), (0.2, 0.3)]),
        ((0.1, 0.3), 0.2, None, [(0.1, 0.3)]),
        ((1.7e9, 1.7e9 + 1), 1, None, [(1.7e9, 1.7e9 + 1)]),
    ],
)
def test_the_windows_of_an_interval(interval, length, step, expected):
    assert spans(stitching(interval, length=length, step=step)) == expected
    options = {"sampling_intervals": intervals(interval), "window_length": length, "step": step}
    assert spans(SequentialFixedWindowSampler(**options)) == expected


@given(
    st.sampled_from([0, -7, 86_400, 1_700_000_000]),
    *[st.integers(1, 40)] * 3,
    st.integers(0, 300),
    st.sampled_from([10, 1000, 3]),
)
def test_windows_cover_the_interval_without_doubles(origin, offset, step, extra, spare, unit):
    exact = [Fraction(value, unit) for value in (offset, step, step + extra - 1, spare)]
    start, (step, length, spare) = origin + exact[0], exact[1:]
    interval = float(start), float(start + length + spare)
    found = spans(stitching(interval, length=float(length), step=float(step)))
    assert len(found) == -(-spare // step) + 1
    assert (found[0][0], found[-1][1]) == interval
    assert all(a[0] + 1e-4 < b[0] <= a[1] for a, b in pairwise(found))
    assert np.diff(found)[:, 0] == pytest.approx(float(length), abs=2e-6)

    sampler = RandomFixedWindowSampler(
        sampling_intervals=intervals(interval), window_length=float(length)
    )
    drawn = np.array(spans(sampler))
    assert len(drawn) == len(sampler) == (length + spare) // length
    assert interval[0] <= drawn.min() <= drawn.max() <= interval[1]


@given(st.lists(st.integers(8, 60), min_size=1, max_size=6), st.integers(1, 8), st.integers(1, 3))
def test_windows_equal_torch_brains_where_its_rounding_does_no_harm(sizes, step, replicas):
    pairs = [(100 * k, 100 * k + size / 8) for k, size in enumerate(sizes)]
    options = {"length": 1, "step": step / 8, "num_replicas": replicas}
    ours, theirs = (
        sorted(
            w
            for rank in range(replicas)
            for w in spans(stitching(*pairs, kind=kind, rank=rank, **options))
        )
        for kind in (Stitching, original.DistributedStitchingFixedWindowSampler)
    )
    assert ours == theirs
    options = {"sampling_intervals": intervals(*pairs), "window_length": 1}
    ours, theirs = (
        spans(each.SequentialFixedWindowSampler(**options, step=step / 4))
        for each in (raygraph, original)
    )
    assert ours == theirs
    ours, theirs = (
        spans(
            each.RandomFixedWindowSampler(**options, generator=torch.Generator().manual_seed(step))
        )
        for each in (raygraph, original)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_ranks_get_whole_intervals_by_their_true_load_and_always_the_same():
    pairs = (0, 1), (2, 3), (4, 5.5)
    shares = [stitching(*pairs, length=1, num_replicas=2, rank=rank) for rank in range(2)]
    assert [each.sequence_index.tolist() for each in shares] == [[0, 0], [0, 1]]
    assert isinstance(shares[0], torch.utils.data.DistributedSampler)
    idle = stitching((0, 1), length=1, num_replicas=2, rank=1)
    assert (len(idle), idle.sequence_index.dtype, list(idle)) == (0, torch.int64, [])
    equal = [(2 * k, 2 * k + 1) for k in range(40)]
    assert spans(stitching(*equal, length=1, num_replicas=2, rank=0)) == equal[::2]


def test_short_intervals_and_bad_arguments_are_named():
    with pytest.warns(UserWarning, match="2 intervals shorter than a window, 0.75 seconds"):
        assert len(stitching((0, 0.5), (1, 1.25), (2, 3), length=1)) == 1
    with pytest.raises(ValueError, match=r"\(0.0, 0.5\) of .a. is too short"):
        SequentialFixedWindowSampler(sampling_intervals=intervals((0, 0.5)), window_length=1)
    faults = {
        "window_length must": {"length": 0},
        "Step must be greater": {"step": 0},
        "Step must be less": {"step": 2},
        "Invalid rank": {"rank": 1},
    }
    for message, options in faults.items():
        with pytest.raises(ValueError, match=message):
            stitching((0, 5), **{"length": 1} | options)


def test_torch_brains_datasets_take_our_windows(tmp_path):
    import h5py
    from torch_brain.data import Data, IrregularTimeSeries
    from torch_brain.datasets import Dataset, NestedDataset

    spikes = IrregularTimeSeries(timestamps=np.arange(10.0), domain=Interval(0.0, 10.0))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        Data(spikes=spikes, domain=Interval(0.0, 10.0)).to_hdf5(file)
    dataset = NestedDataset({"set": Dataset(tmp_path)})
    sampler = Stitching(
        sampling_intervals=dataset.get_sampling_intervals(), batch_size=1, window_length=4
    )
    assert [dataset[window].spikes.timestamps.tolist() for window in sampler] == [[0, 1, 2, 3]] * 3


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), min_size=1))
def test_stitch_equals_torch_brains(rows):
    times, votes = torch.tensor(rows).t()
    for values in (votes, torch.stack([votes, -votes], 1).double()):
        torch.testing.assert_close(stitch(times, values), stitcher.stitch(times, values))


def test_stitch_on_any_shape_any_label_and_nothing():
    times, values = torch.tensor([2.0, 1, 2]), torch.arange(12.0).view(3, 2, 2)
    assert torch.equal(
        stitch(times, values)[1], torch.stack([values[1], (values[0] + values[2]) / 2])
    )
    assert stitch(times, torch.tensor([-1, 10**12, -1]))[1].tolist() == [10**12, -1]
    for dtype in (torch.float32, torch.int64):
        assert [each.shape for each in stitch(times[:0], torch.empty(0, dtype=dtype))] == [
            (0,),
            (0,),
        ]
