"""The drop-ins for torch_brain's window samplers."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import DistributedSampler, Sampler

from raygraph.batching.schedule import least_loaded
from raygraph.errors import InputError, require_integer
from raygraph.recordings import grid
from raygraph.recordings.grid import Spans, Window
from raygraph.runtime.ranks import rank_and_world_size


class DistributedStitchingFixedWindowSampler(DistributedSampler):
    """One rank's overlapping windows, for predictions that are stitched afterwards.

    Windows start at `start + k * step`, and each interval's last one ends with it. Whole intervals
    go, largest first, to the rank with the fewest windows.

    Args:
        sampling_intervals: For each recording, anything with `.start` and `.end` arrays.
        step: `window_length` by default.
        num_replicas, rank: By default from Ray Train or torch.distributed, else 1 and 0.

    Attributes:
        indices: This rank's windows, as a sequence.
        sequence_index: For each of them, the number of its interval on this rank.
    """

    def __init__(
        self,
        *,
        sampling_intervals: Mapping[Any, Any],
        batch_size: int,
        window_length: float,
        step: float | None = None,
        num_replicas: int | None = None,
        rank: int | None = None,
    ) -> None:
        self.step = grid.check_lengths(window_length, step, overlapping=True)
        own_rank, world_size = rank_and_world_size()
        self.rank = own_rank if rank is None else rank
        replicas = world_size if num_replicas is None else num_replicas
        self.num_replicas = require_integer("num_replicas", replicas, minimum=1)
        if not 0 <= self.rank < self.num_replicas:
            raise InputError(
                f"Invalid rank {self.rank}: it must be from 0 to {self.num_replicas - 1}."
            )
        self.sampling_intervals, self.batch_size = sampling_intervals, batch_size
        self.window_length = window_length
        self.epoch = 0
        self.shuffle = False
        self.drop_last = False

        intervals = Spans.of(sampling_intervals).long_enough(window_length, drop_short=True)
        counts = grid.count_windows(intervals, window_length, self.step)
        own = np.array(least_loaded(counts, self.num_replicas)[self.rank], np.int64)
        self.indices = grid.regular_windows(intervals.take(own), window_length, self.step)
        self.sequence_index = torch.from_numpy(np.repeat(np.arange(len(own)), counts[own]))
        self.num_samples = len(self.indices)

    def __iter__(self) -> Iterator[Window]:
        return iter(self.indices)


class SequentialFixedWindowSampler(Sampler[Window]):
    """Every interval's windows in order: at `start + k * step`, and a last one that ends with it.

    An interval that is shorter than a window is an error, or with `drop_short` a warning.
    """

    def __init__(
        self,
        *,
        sampling_intervals: Mapping[Any, Any],
        window_length: float,
        step: float | None = None,
        drop_short: bool = False,
    ) -> None:
        self.sampling_intervals, self.drop_short = sampling_intervals, drop_short
        self.window_length = window_length
        self.step = grid.check_lengths(window_length, step or None, overlapping=False)
        intervals = _usable(sampling_intervals, window_length, drop_short)
        self._windows = grid.regular_windows(intervals, window_length, self.step)

    def __len__(self) -> int:
        return len(self._windows)

    def __iter__(self) -> Iterator[Window]:
        return iter(self._windows)


class RandomFixedWindowSampler(Sampler[Window]):
    """As many windows as fit in each interval, shifted at random and shuffled in each pass.

    An interval that is shorter than a window is a warning, or without `drop_short` an error.
    """

    def __init__(
        self,
        *,
        sampling_intervals: Mapping[Any, Any],
        window_length: float,
        generator: torch.Generator | None = None,
        drop_short: bool = True,
    ) -> None:
        grid.check_lengths(window_length, None, overlapping=False)
        self.sampling_intervals, self.drop_short = sampling_intervals, drop_short
        self.window_length, self.generator = window_length, generator
        self._intervals = _usable(sampling_intervals, window_length, drop_short)

    def __len__(self) -> int:
        return int(grid.count_random_windows(self._intervals, self.window_length).sum())

    def __iter__(self) -> Iterator[Window]:
        shifts = torch.rand(len(self._intervals), generator=self.generator).double().numpy()
        windows = grid.random_windows(self._intervals, self.window_length, shifts)
        yield from windows.take(torch.randperm(len(windows), generator=self.generator).numpy())


def _usable(given: Mapping[Any, Any], length: float, drop_short: bool) -> Spans:
    everything = Spans.of(given)
    if len(everything) and not len(usable := everything.long_enough(length, drop_short=drop_short)):
        raise InputError(f"All intervals are too short to sample from, for a window of {length}.")
    return usable if len(everything) else everything
