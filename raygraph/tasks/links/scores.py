"""Scores of pairs from the nodes' vectors: for given pairs, and against all candidates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from raygraph.batching.link_graph import Stage
from raygraph.batching.schedule import mixed
from raygraph.kernels.csr import CSR, offsets_of
from raygraph.kernels.ranking import Ranking
from raygraph.leaderboard import GROUPS
from raygraph.runtime.interface import HiddenRows
from raygraph.store.columns import ranges
from raygraph.store.graph import GraphStore
from raygraph.tasks.links.head import prior
from raygraph.tasks.links.settings import LinkSettings
from raygraph.tasks.links.vectors import VECTORS

_SOURCES_PER_BLOCK, _CANDIDATES_PER_BLOCK = 128, 8192


@dataclass(frozen=True)
class PairScores:
    """Nodes are numbered within their types. A source past the last has no history.

    With a `taste` of 0, only popularity is left. A destination that has not appeared yet is no
    candidate, so a link to it is missed.
    """

    store: GraphStore
    links: LinkSettings
    stage: Stage
    hidden: HiddenRows

    def of_pairs(self, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
        cosines = (self.vectors(0, src) * self.vectors(2, dst)).sum(1)
        return self._scored(cosines, self.priors(dst))

    def top(self, sources: np.ndarray, k: int) -> Ranking:
        return self._ranked(sources, k, np.zeros(len(sources)), np.full(len(sources), np.inf))

    def metric_sums(self, sources: np.ndarray, k: int) -> np.ndarray:
        """For each group of sources: those of `RANKING_METRICS`, and the number of sources.

        Each source must have a wanted link.
        """
        if not len(sources):
            return np.zeros((GROUPS, 4))
        wanted, count = _rows_of(self.stage.wanted, sources), len(self.stage.popularity)
        owners, sizes = wanted.row_of_each_entry().astype(np.int64), np.diff(wanted.indptr)
        scores = self.of_pairs(sources[owners], wanted.indices)
        first = np.lexsort((-scores, owners))[wanted.indptr[:-1]]
        ranking = self._ranked(sources, k, wanted.indices[first], scores[first])
        pairs = np.arange(len(sources))[:, None] * count + ranking.best
        hits = np.isin(pairs, owners * count + wanted.indices) & (ranking.best >= 0)
        gains = 1 / np.log2(np.arange(hits.shape[1]) + 2)
        ndcg = (hits * gains).sum(1) / gains.cumsum()[np.minimum(sizes, len(gains)) - 1]
        reciprocal = np.isfinite(scores[first]) / (ranking.ahead + 1)
        groups = (mixed(sources.astype(np.uint64) + np.uint64(1)) % GROUPS).astype(np.int64)
        by_source = hits.sum(1) / sizes, ndcg, reciprocal, np.ones(len(sources))
        return np.stack([np.bincount(groups, each, GROUPS) for each in by_source], 1)

    def vectors(self, end: int, nodes: np.ndarray) -> torch.Tensor:
        """`end` is 0 for sources and 2 for destinations."""
        if not self.links.taste:
            return torch.zeros(len(nodes), 1)
        kind = self.store.node_type(self.links.key[end])
        ids = nodes.clip(max=kind.count - 1) + self.store.offset(kind)
        matrix, places = self.hidden.gather(VECTORS, self.store.num_nodes, ids)
        return torch.from_numpy(matrix.take(places, axis=0) * (nodes < kind.count)[:, None])

    def priors(self, dst: np.ndarray) -> torch.Tensor:
        """Through float64, so that equal counts give equal bits wherever they stand."""
        priors = prior(torch.from_numpy(self._popularity[dst]).double()).float()
        is_present = self.stage.of_type(self.store, self.store.node_type(self.links.key[2]))
        return priors.masked_fill_(torch.from_numpy(~is_present[dst]), -torch.inf)

    @cached_property
    def _popularity(self) -> np.ndarray:
        return self.stage.recent_popularity(self.links.half_life)

    def _scored(self, cosines: torch.Tensor, priors: torch.Tensor) -> np.ndarray:
        return cosines.mul_(self.links.scale).add_(priors).numpy()

    def _ranked(
        self, sources: np.ndarray, k: int, marked: np.ndarray, marks: np.ndarray
    ) -> Ranking:
        count, own = len(self.stage.popularity), self.vectors(0, sources)
        ranking = Ranking(self._known(sources), min(k, count), marked, marks)
        for first, stop in ranges(0, count, _CANDIDATES_PER_BLOCK):
            candidates = np.arange(first, stop)
            theirs, priors = self.vectors(2, candidates), self.priors(candidates)
            for low, high in ranges(0, len(sources), _SOURCES_PER_BLOCK):
                ranking.add(slice(low, high), first, self._scored(own[low:high] @ theirs.T, priors))
        return ranking

    def _known(self, sources: np.ndarray) -> CSR:
        """Within one type, a node is no candidate for itself."""
        known = _rows_of(self.stage.known, sources)
        if self.links.key[0] != self.links.key[2]:
            return known
        places = known.search(np.arange(len(sources)), sources)
        indptr = known.indptr + np.arange(len(sources) + 1)
        return CSR(indptr, np.insert(known.indices, places, sources))


def _rows_of(links: CSR, sources: np.ndarray) -> CSR:
    stored = sources[sources < links.num_rows]
    return CSR(offsets_of(links.lengths_of(sources)), links.entries_of(stored))
