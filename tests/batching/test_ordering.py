from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygraph import RaygraphError
from raygraph.batching.ordering import LabelDistances, Sampled, label_counts, longest_tour

BATCHES = [np.array([0, 1]), np.array([2, 3])]


def random_distances(count, seed=0):
    return LabelDistances.of(np.random.default_rng(seed).integers(30, size=(count, 4)))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([0, 2, 2, 2], [[1, 0, 1], [0, 0, 2]]),
        ([[0], [-1], [-100], [1]], [[1, 0], [0, 1]]),
        ([1.0, np.nan, 0.0, 0.0], [[0, 1], [2, 0]]),
        ([10**12, 5, 5, -1], [[1, 1], [1, 0]]),
        ([[1, 1], [1, 0], [0, np.nan], [0, 1]], [[2, 1], [0, 1]]),
    ],
)
def test_label_counts(labels, expected):
    assert label_counts(np.array(labels), BATCHES).tolist() == expected


def test_quantities_are_not_counted():
    with pytest.raises(RaygraphError, match='Use "rand"'):
        label_counts(np.array([0.5, 1, 2, 3]), BATCHES)


def test_distances_are_symmetric_kl_divergences():
    p, q = np.array([4, 1, 2]) / 7, np.array([1, 9, 1]) / 11
    expected = (p * np.log(p / q) + q * np.log(q / p)).sum() + 1e-5
    found = LabelDistances.of(np.array([[3, 0, 1], [0, 8, 0], [0, 8, 0]])).matrix()
    np.testing.assert_allclose(found[:2], [[0, expected, expected], [expected, 0, 1e-5]], rtol=1e-6)


@given(st.integers(1, 7), st.integers(0, 999))
def test_the_tour_is_nearly_the_longest(count, seed):
    distances = random_distances(count, seed).matrix()
    tour = longest_tour(distances)
    assert sorted(tour) == list(range(count))
    tours = np.array([tour, *permutations(range(count))])
    lengths = distances[tours, np.roll(tours, 1, axis=1)].sum(1)
    assert lengths[0] >= 0.9 * lengths.max()


def test_a_sampled_epoch_does_not_depend_on_which_were_asked_for_before():
    in_turn = Sampled(random_distances(9), seed=3)
    epochs = [in_turn(epoch) for epoch in range(5)]
    assert all(sorted(order) == list(range(9)) for order in epochs)
    assert len(set(map(tuple, epochs))) == 5
    at_random = Sampled(random_distances(9), seed=3)
    assert [at_random(epoch) for epoch in (3, 0, 4, 3)] == [epochs[i] for i in (3, 0, 4, 3)]


def test_an_epoch_starts_in_proportion_to_the_distance_from_the_last():
    distances = LabelDistances.of(np.array([[9, 0], [5, 4], [0, 9]]))
    order, steps = Sampled(distances, seed=0), Counter()
    for epoch in range(10_000):
        steps[order(epoch)[-1], order(epoch + 1)[0]] += 1
    for last in range(3):
        counts = np.array([steps[last, first] for first in range(3)])
        row = distances.row(last)
        np.testing.assert_allclose(
            counts / counts.sum(), row / row.sum(), atol=2 / np.sqrt(counts.sum())
        )
