"""A split's windows in numbered batches, and what the stitcher needs to know of each window."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from raygraph.batching.schedule import permutation, uniform
from raygraph.batching.subgraphs import batch_sizes
from raygraph.kernels.csr import offsets_of
from raygraph.recordings import grid
from raygraph.recordings.grid import Spans


class Membership(NamedTuple):
    """A sequence is the windows of one interval, and on a graph of one subgraph too."""

    sequence: int
    number: int  # within the sequence
    total: int
    is_shared: bool  # whether other batches have windows of the sequence too
    recording_id: Any
    start: float


@dataclass(frozen=True)
class WindowBatches:
    """Random windows if there is no `step`, and else the stitching windows in order of time."""

    intervals: Spans
    length: float
    step: float | None
    batch_size: int
    seed: int

    @cached_property
    def counts(self) -> np.ndarray:
        if self.step is None:
            return grid.count_random_windows(self.intervals, self.length)
        return grid.count_windows(self.intervals, self.length, self.step)

    @property
    def sizes(self) -> list[int]:
        return batch_sizes(int(self.counts.sum()), self.batch_size)

    def windows(self, epoch: int) -> Spans:
        if self.step is not None:
            return grid.regular_windows(self.intervals, self.length, self.step)
        shifts = uniform(len(self.intervals), self.seed, epoch, 4)
        windows = grid.random_windows(self.intervals, self.length, shifts)
        return windows.take(permutation(len(windows), self.seed, epoch, 5))

    def memberships(self, places: range) -> np.ndarray:
        """`[windows, 4]`: the first four fields of `Membership`, for one batch's windows."""
        first = offsets_of(self.counts)
        sequence = first.searchsorted(places, "right") - 1
        start, end = first[sequence], first[sequence + 1]
        shared = (start < places.start) | (end > places.stop)
        return np.stack([sequence, np.array(places) - start, end - start, shared], 1)
