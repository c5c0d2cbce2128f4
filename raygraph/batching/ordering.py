"""IBMB's batch orders, which keep batches of similar labels apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from raygraph.batching.schedule import permutation, uniform
from raygraph.errors import InputError

_SHARE_UNIT, _LOG_UNIT = 1 << 26, 1 << 22
_LEAST_DISTANCE = 1e-5
_MOST_PASSES = 8


def label_counts(labels: np.ndarray, batches: Sequence[np.ndarray]) -> np.ndarray:
    """`[batches, classes]`, from class numbers or from one 0/1 column for each class.

    Negative values and NaN mean no label.
    """
    labels = labels.reshape(len(labels), -1)
    used = labels[np.concatenate(batches)].astype(np.float64)
    known = used[used >= 0]
    if np.any(known % 1 != 0) or (labels.shape[1] > 1 and np.any(known > 1)):
        raise InputError(
            'The batch orders "order" and "sample" compare the classes in each batch, but y holds '
            'other numbers. Use "rand".'
        )
    if labels.shape[1] > 1:
        return np.stack([(labels[nodes] == 1).sum(0) for nodes in batches])
    classes = int(labels[labels >= 0].max(initial=0)) + 1
    if classes > len(labels):  # Sparse numbers, such as ids: count those that occur.
        values = np.unique(labels[labels >= 0])
        labels = np.where(labels >= 0, np.searchsorted(values, labels), -1)
        classes = len(values)
    own = (labels[nodes] for nodes in batches)
    return np.stack([np.bincount(y[y >= 0].astype(np.int64), minlength=classes) for y in own])


@dataclass(frozen=True)
class LabelDistances:
    """Symmetric KL divergences of add-one-smoothed label counts, plus 1e-5 off the diagonal.

    They are summed in fixed point. Ranks on different CPUs then draw the very same order from
    them, on which visiting each batch exactly once depends.
    """

    shares: np.ndarray
    logs: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray) -> "LabelDistances":
        shares = (counts + 1) / (counts + 1).sum(1, keepdims=True)
        scaled = shares * _SHARE_UNIT, np.log(shares) * _LOG_UNIT
        return cls(*(np.rint(each).astype(np.int64) for each in scaled))

    def __len__(self) -> int:
        return len(self.shares)

    def row(self, batch: int) -> np.ndarray:
        sums = np.einsum("bc,bc->b", self.shares - self.shares[batch], self.logs - self.logs[batch])
        distances = sums / (_SHARE_UNIT * _LOG_UNIT) + _LEAST_DISTANCE
        distances[batch] = 0
        return distances

    def matrix(self) -> np.ndarray:
        return np.stack([self.row(batch) for batch in range(len(self))])


def longest_tour(distances: np.ndarray) -> np.ndarray:
    """A long round trip: always on to the farthest batch, then improved by reversing stretches."""
    count = len(distances)
    tour, unvisited = np.zeros(count, np.int64), np.arange(count) > 0
    for place in range(1, count):
        tour[place] = np.where(unvisited, distances[tour[place - 1]], -1).argmax()
        unvisited[tour[place]] = False
    for _ in range(_MOST_PASSES):
        if not _reverse_stretches(tour, distances):
            break
    return tour


def _reverse_stretches(tour: np.ndarray, distances: np.ndarray) -> bool:
    """One pass of 2-opt, in place. Returns whether it made the tour longer."""
    improved = False
    following = np.roll(tour, -1)
    legs = distances[tour, following]
    for place in range(len(tour) - 2):
        later = slice(place + 2, None)
        new_legs = (
            distances[tour[place]][tour[later]] + distances[following[place]][following[later]]
        )
        gains = new_legs - legs[place] - legs[later]
        if gains.max() > 1e-9:
            stretch = slice(place + 1, place + 3 + int(gains.argmax()))
            tour[stretch] = tour[stretch][::-1].copy()
            following = np.roll(tour, -1)
            legs, improved = distances[tour, following], True
    return improved


def weighted_walk(
    distances_from: Callable[[int], np.ndarray], last: int | None, draws: np.ndarray
) -> list[int]:
    """Every batch once, each drawn in proportion to its distance from the one before.

    `draws` has one number in [0, 1) for each batch. Where no distance is left, or there is no
    `last` batch to start from, the remaining batches are equally likely.
    """
    remaining, walk = np.ones(len(draws)), []
    for draw in draws:
        weights = remaining if last is None else distances_from(last) * remaining
        cumulative = np.cumsum(weights if weights.any() else remaining)
        last = int(np.searchsorted(cumulative / cumulative[-1], draw, side="right"))
        remaining[last] = 0
        walk.append(last)
    return walk


@dataclass(frozen=True)
class Fixed:
    key = "Fixed"
    order: list[int]

    def __call__(self, epoch: int) -> list[int]:
        return self.order


@dataclass(frozen=True)
class Shuffled:
    key = "Shuffled"
    count: int
    seed: int

    def __call__(self, epoch: int) -> list[int]:
        return permutation(self.count, self.seed, epoch).tolist()


@dataclass(frozen=True)
class Sampled:
    """Each epoch's walk starts where the one before ended, so a late epoch replays the others."""

    key = "Sampled"
    distances: LabelDistances
    seed: int
    _ends: list[int] = field(default_factory=list, compare=False)

    def __call__(self, epoch: int) -> list[int]:
        while len(self._ends) < epoch:
            self(len(self._ends))
        draws = uniform(len(self.distances), self.seed, epoch)
        walk = weighted_walk(self.distances.row, self._ends[epoch - 1] if epoch else None, draws)
        self._ends[epoch : epoch + 1] = walk[-1:]
        return walk


class Order(Protocol):
    @property
    def key(self) -> str:
        """Part of the digest in a loader's stored state, so it never changes."""

    def __call__(self, epoch: int) -> list[int]:
        """The numbers of that epoch's batches."""
