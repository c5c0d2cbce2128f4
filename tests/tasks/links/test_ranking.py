"""The top k and the metrics, against sorting every pair's score."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygraph.batching.link_graph import Stage
from raygraph.kernels.csr import CSR, offsets_of
from raygraph.store.schema import NodeType
from raygraph.tasks.links import scores
from raygraph.tasks.links.settings import LinkSettings


def csr_of(mask):
    return CSR(offsets_of(mask.sum(1)), np.nonzero(mask)[1])


def brute_force(matrix, is_known, is_wanted, k):
    """Each source's best, and its recall, NDCG and reciprocal rank if it has wanted links."""
    tops, metrics = [], []
    for row, known, wanted in zip(matrix, is_known, is_wanted, strict=True):
        order = sorted(np.flatnonzero(~known), key=lambda node: (-row[node], node))
        tops.append(order[:k])
        if ranks := [rank for rank, node in enumerate(order, start=1) if wanted[node]]:
            gain = sum(1 / np.log2(rank + 1) for rank in ranks if rank <= k)
            ideal = sum(1 / np.log2(rank + 2) for rank in range(min(k, len(ranks))))
            metrics.append([np.mean(np.array(ranks) <= k), gain / ideal, 1 / ranks[0], 1])
    return tops, np.sum(metrics, 0)


@given(st.integers(0, 999), st.integers(1, 25), st.integers(1, 9), st.booleans(), st.booleans())
def test_any_blocks_give_the_oracles_ranking(seed, k, block, is_one_type, has_vectors):
    rng, count = np.random.default_rng(seed), 20
    vectors = rng.integers(-1, 2, size=(2 * count, 3)).astype(np.float32) / 2  # So many tie.
    drawn = rng.random((count, count))
    is_known, is_wanted = drawn < rng.random((count, 1)), drawn > 0.85
    is_self = np.eye(count, dtype=bool) & is_one_type
    is_known, is_wanted = is_known & ~is_self, is_wanted & ~is_known & ~is_self
    popularity = rng.integers(3, size=count)
    store = SimpleNamespace(
        num_nodes=2 * count,
        node_type=lambda name: NodeType(name=name, folder="", count=count),
        offset=lambda kind: count * (kind.name == "b"),
    )
    hidden = SimpleNamespace(gather=lambda name, count, ids: (vectors, ids))
    links = LinkSettings(
        key=("a", "to", "a" if is_one_type else "b"), temperature=0.5, taste=float(has_vectors)
    )
    stage = Stage(
        csr_of(is_known), np.ones(2 * count, bool), csr_of(is_known), csr_of(is_wanted), popularity
    )
    theirs = vectors[:count] if is_one_type else vectors[count:]
    matrix = has_vectors * vectors[:count] @ theirs.T / 0.5 + 0.7 * np.log1p(popularity)
    tops, sums = brute_force(matrix, is_known | is_self, is_wanted, k)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scores, "_CANDIDATES_PER_BLOCK", block)
        patch.setattr(scores, "_SOURCES_PER_BLOCK", block + 1)
        scored = scores.PairScores(store, links, stage, hidden)
        ranking = scored.top(np.arange(count), k)
        found = scored.metric_sums(np.flatnonzero(is_wanted.any(1)), k).sum(0)
    assert [row[row >= 0].tolist() for row in ranking.best] == tops
    np.testing.assert_allclose(found, sums)
    rows, ranks = np.nonzero(ranking.best >= 0)
    best = ranking.best[rows, ranks]
    np.testing.assert_allclose(ranking.scores[rows, ranks], matrix[rows, best], atol=1e-6)
    np.testing.assert_array_equal(scored.of_pairs(rows, best), ranking.scores[rows, ranks])
