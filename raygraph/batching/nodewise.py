"""Node-wise IBMB: an output's context is its top nodes by PPR, and close outputs share a batch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from raygraph import progress
from raygraph.batching.executor import Executor
from raygraph.batching.schedule import permutation
from raygraph.batching.settings import NodeWise
from raygraph.kernels import ppr
from raygraph.kernels.csr import CSR, Topology, index_dtype
from raygraph.kernels.grouping import group_by_influence
from raygraph.kernels.subgraph import Subgraph, induce

# Part of a plan's key. Raise it when the same recipe would give other batches.
ALGORITHM_VERSION = 1

SEEDS_PER_BLOCK = 1024  # what the kernels take at a time
_MOST_BLOCKS_PER_PIECE = 32
_MIXING_KEY = 0


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings that decide one plan. Without `mixed_batch_size`, a batch is one group."""

    num_auxiliary_nodes: int
    alpha: float
    eps: float
    group_size: int
    mixed_batch_size: int | None = None

    @classmethod
    def of(cls, settings: NodeWise, *, training: bool) -> "Recipe":
        small_groups = min(settings.group_size, settings.batch_size)
        return cls(
            num_auxiliary_nodes=settings.num_auxiliary_nodes,
            alpha=settings.alpha,
            eps=settings.eps,
            group_size=small_groups if training else settings.eval_batch_size,
            mixed_batch_size=settings.batch_size if training else None,
        )


def plan_batches(
    executor: Executor, num_nodes: int, outputs: np.ndarray, recipe: Recipe
) -> Iterator[Subgraph]:
    """Yields batches in which each of the distinct `outputs` is an output exactly once."""
    if len(outputs) == 0:
        return
    context, influence = score_outputs(executor, num_nodes, outputs, recipe)
    batches = _pack(group_by_influence(influence, recipe.group_size), recipe)
    del influence
    pieces = ((outputs[members], context.entries_of(members)) for members in batches)
    with progress.stage("Cutting subgraphs", len(batches), "batches") as advance:
        for subgraph in executor.map(_induce_piece, None, pieces):
            yield subgraph
            advance(1)


def score_outputs(
    executor: Executor, num_nodes: int, outputs: np.ndarray, recipe: Recipe
) -> tuple[CSR, list[ppr.Scores]]:
    """Each output's auxiliary nodes, and its PPR on the other outputs, by place in `outputs`."""
    position = np.full(num_nodes, -1, index_dtype(num_nodes))
    position[outputs] = np.arange(len(outputs))
    pieces = _shrinking_pieces(outputs, executor.width)
    context, influence = [], []
    with progress.stage("Personalized PageRank", len(outputs), "nodes") as advance:
        results = executor.map(_score_piece, (recipe, position), pieces)
        for best, among_outputs in chain.from_iterable(results):
            context.append(best)
            influence.append(among_outputs)
            advance(best.num_rows)
    return CSR.stack(context), influence


def _shrinking_pieces(seeds: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """Large pieces keep the calls to actors few, and small last ones let them finish together."""
    while len(seeds):
        blocks = min(max(len(seeds) // (2 * width * SEEDS_PER_BLOCK), 1), _MOST_BLOCKS_PER_PIECE)
        piece, seeds = np.split(seeds, [blocks * SEEDS_PER_BLOCK])
        yield piece


def _pack(groups: CSR, recipe: Recipe) -> list[np.ndarray]:
    if recipe.mixed_batch_size is None:
        return np.split(groups.indices, groups.indptr[1:-1])
    # Cutting the shuffled groups evenly splits one group a batch at most, and evens out the steps.
    shuffled = groups.entries_of(permutation(groups.num_rows, _MIXING_KEY))
    return np.array_split(shuffled, -(-len(shuffled) // recipe.mixed_batch_size))


def _score_piece(
    topology: Topology, shared: tuple[Recipe, np.ndarray], seeds: np.ndarray
) -> list[tuple[CSR, ppr.Scores]]:
    recipe, position = shared
    results = []
    for block in np.array_split(seeds, -(-len(seeds) // SEEDS_PER_BLOCK)):
        scores = ppr.push(topology.symmetric, block, recipe.alpha, recipe.eps)
        best = ppr.top_k(scores, recipe.num_auxiliary_nodes)
        results.append((best, ppr.restrict(scores, position)))
    return results


def _induce_piece(topology: Topology, _: None, piece: tuple[np.ndarray, np.ndarray]) -> Subgraph:
    return induce(topology.incoming, *piece)
