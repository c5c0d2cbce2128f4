"""Node-wise IBMB: an output's context is its top nodes by PPR, and close outputs share a batch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from raygraph import progress
from raygraph.batching.executor import Executor
from raygraph.batching.journal import Flat, Journal
from raygraph.batching.planner import Selection
from raygraph.batching.schedule import permutation
from raygraph.batching.settings import NodeWise
from raygraph.kernels import ppr
from raygraph.kernels.context import with_neighbors
from raygraph.kernels.csr import CSR, index_dtype
from raygraph.kernels.devices import Site
from raygraph.kernels.grouping import group_by_influence

_FEWEST_SEEDS_WORTH_A_ROUND = 4096
_MOST_SEEDS_PER_PIECE = 32_768
_MIXING_KEY = 0


@dataclass(frozen=True, kw_only=True)
class NodeWisePlanner:
    """The settings that decide one plan. Without `mixed_batch_size`, a batch is one group."""

    num_auxiliary_nodes: int
    alpha: float
    eps: float
    group_size: int
    mixed_batch_size: int | None = None
    max_nodes: int | None = None
    version: int = 1  # of the algorithm

    @classmethod
    def of(cls, settings: NodeWise, *, training: bool) -> "NodeWisePlanner":
        small_groups = min(settings.group_size, settings.batch_size)
        return cls(
            num_auxiliary_nodes=settings.num_auxiliary_nodes,
            alpha=settings.alpha,
            eps=settings.eps,
            group_size=small_groups if training else settings.eval_batch_size,
            mixed_batch_size=settings.batch_size if training else None,
            max_nodes=settings.max_nodes,
            version=settings._algorithm_version,
        )

    def key(self) -> dict[str, Any]:
        return {
            "num_auxiliary_nodes": self.num_auxiliary_nodes,
            "alpha": self.alpha,
            "eps": self.eps,
            "group_size": self.group_size,
            "mixed_batch_size": self.mixed_batch_size,
            "max_nodes": self.max_nodes,
        }

    def seconds(self, num_outputs: int, num_edges: int) -> float:
        # A seed's pushes visit at most 1 / (alpha * eps) edges. The topology is read once.
        return 1e-9 * num_outputs / (self.alpha * self.eps) + 5e-8 * num_edges

    def select(
        self, executor: Executor, num_nodes: int, outputs: np.ndarray, journal: Journal
    ) -> Iterator[Selection]:
        context, influence = score_outputs(executor, num_nodes, outputs, self, journal)
        if self.group_size == 1:
            groups = CSR(np.arange(len(outputs) + 1), np.arange(len(outputs)))
        else:
            with progress.stage("Grouping", len(outputs), "nodes"):
                groups = group_by_influence(influence, self.group_size)
        batches = _pack(groups, self)
        return chain.from_iterable(self._within_cap(each, outputs, context) for each in batches)

    def _within_cap(
        self, members: np.ndarray, outputs: np.ndarray, context: CSR
    ) -> Iterator[Selection]:
        selection = Selection(outputs[members], context.entries_of(members))
        if self.max_nodes is None or (size := len(np.union1d(*selection))) <= self.max_nodes:
            yield selection
            return
        for part in np.array_split(members, min(-(-size // self.max_nodes), len(members))):
            yield from self._within_cap(part, outputs, context)


def score_outputs(
    executor: Executor,
    num_nodes: int,
    outputs: np.ndarray,
    planner: NodeWisePlanner,
    journal: Journal,
) -> tuple[CSR, list[ppr.PageRanks]]:
    """Each output's auxiliary nodes, and its PPR on the other outputs, by place in `outputs`.

    Groups of one need no PPR among the outputs, so then there is none.
    """
    position = None
    if planner.group_size > 1:
        position = np.full(num_nodes, -1, index_dtype(num_nodes))
        position[outputs] = np.arange(len(outputs))
    pieces = _shrinking_pieces(outputs, executor.width)
    context, influence = [], []
    with progress.stage("Personalized PageRank", len(outputs), "nodes") as advance:
        for flat in journal.map(executor, _score_piece, (planner, position), pieces):
            for at in range(0, len(flat), 2 if position is None else 5):
                context.append(CSR(*flat[at : at + 2]))
                if position is not None:
                    influence.append(ppr.PageRanks(CSR(*flat[at + 2 : at + 4]), flat[at + 4]))
                advance(context[-1].num_rows)
    return CSR.stack(context), influence


def _shrinking_pieces(seeds: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """Rounds of `width` equal pieces, each round half of what is left.

    A call costs the driver and the raylet milliseconds, so pieces start large. Small last ones
    let the actors finish together.
    """
    while len(seeds):
        size = min(len(seeds) // 2, width * _MOST_SEEDS_PER_PIECE)
        if size < width * _FEWEST_SEEDS_WORTH_A_ROUND:
            size = len(seeds)
        this_round, seeds = np.split(seeds, [size])
        yield from np.array_split(this_round, min(width, size))


def _pack(groups: CSR, planner: NodeWisePlanner) -> list[np.ndarray]:
    if planner.mixed_batch_size is None:
        return np.split(groups.indices, groups.indptr[1:-1])
    # Cutting the shuffled groups evenly splits one group a batch at most, and evens out the steps.
    shuffled = groups.entries_of(permutation(groups.num_rows, _MIXING_KEY))
    return np.array_split(shuffled, -(-len(shuffled) // planner.mixed_batch_size))


def _score_piece(
    site: Site, shared: tuple[NodeWisePlanner, np.ndarray | None], seeds: np.ndarray
) -> Flat:
    """For each block of seeds: two arrays of context, and with positions three of scores."""
    planner, position = shared
    results: Flat = []
    for block in np.array_split(seeds, -(-len(seeds) // site.kernels.seeds_at_once)):
        scores = site.kernels.push(block, planner.alpha, planner.eps)
        best = ppr.top_k(scores, planner.num_auxiliary_nodes)
        if planner.version >= 2:
            best = with_neighbors(site, block, best, planner.num_auxiliary_nodes)
        results += best.indptr, best.indices
        if position is not None:
            among = ppr.restrict(scores, position)
            results += among.nodes.indptr, among.nodes.indices, among.values
    return results
