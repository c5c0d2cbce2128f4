import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from raygraph.kernels.csr import CSR, offsets_of
from raygraph.kernels.grouping import group_by_influence
from raygraph.kernels.ppr import PageRanks
from tests.graphs import rows_of


def in_pieces(matrix, count):
    return [
        PageRanks(
            CSR(offsets_of((part > 0).sum(1)), part.nonzero()[1].astype(np.int32)), part[part > 0]
        )
        for part in np.array_split(matrix, count)
    ]


def greedy_by_hand(matrix, max_size):
    groups = [{item} for item in range(len(matrix))]
    weight = np.triu(matrix + matrix.T)
    for i, j in sorted(zip(*weight.nonzero(), strict=True), key=lambda pair: -weight[pair]):
        if len(joined := groups[i] | groups[j]) <= max_size:
            for item in joined:
                groups[item] = joined
    return {frozenset(group) for group in groups}


@given(st.integers(1, 30), st.integers(1, 12), st.floats(0, 0.5), st.integers(0, 99))
def test_groups_are_the_greedy_ones_with_the_smallest_merged(count, max_size, density, seed):
    rng = np.random.default_rng(seed)
    matrix = (rng.random((count, count)) * (rng.random((count, count)) < density)).astype("f4")
    np.fill_diagonal(matrix, 0)
    groups = rows_of(group_by_influence(in_pieces(matrix, 1), max_size))

    assert sorted(item for group in groups for item in group) == list(range(count))
    greedy = greedy_by_hand(matrix, max_size)
    assert all(any(part <= set(group) for group in groups) for part in greedy)
    sizes = sorted(map(len, greedy))
    while len(sizes) > 1 and sizes[0] + sizes[1] <= max_size:
        sizes = sorted([sizes[0] + sizes[1], *sizes[2:]])
    assert sorted(map(len, groups)) == sizes
    assert rows_of(group_by_influence(in_pieces(matrix, 3), max_size)) == groups


def test_influence_counts_in_both_directions():
    matrix = np.array([[0, 0.3, 0.4], [0.3, 0, 0], [0, 0, 0]], np.float32)
    assert rows_of(group_by_influence(in_pieces(matrix, 2), 2)) == [[0, 1], [2]]
