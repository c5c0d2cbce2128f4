"""Batch-wise IBMB: a batch's outputs are those of one part, and they share one PageRank."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from raygraph import progress
from raygraph.batching.executor import Executor
from raygraph.batching.journal import Flat, Journal
from raygraph.batching.partition import partition, weights_favouring
from raygraph.batching.planner import Selection
from raygraph.batching.settings import BatchWise
from raygraph.kernels.context import anchors
from raygraph.kernels.devices import Site
from raygraph.kernels.edges import bucket
from raygraph.kernels.power import MOST_SETS, SETS_AT_ONCE, best_nodes

# Where few nodes are outputs, this keeps a batch from being most of a large graph.
_MOST_NODES_PER_PART = 100_000


@dataclass(frozen=True, kw_only=True)
class BatchWisePlanner:
    num_partitions: int
    output_weight: float  # of an output node in METIS's balance, where any other has 1
    expand_ratio: float
    alpha: float
    iterations: int
    max_nodes: int | None = None
    version: int = 1  # of the algorithm

    @classmethod
    def of(
        cls, settings: BatchWise, num_nodes: int, num_outputs: int, *, training: bool
    ) -> "BatchWisePlanner":
        size = settings.batch_size if training else settings.eval_batch_size
        return cls(
            num_partitions=max(-(-num_outputs // size), -(-num_nodes // _MOST_NODES_PER_PART)),
            # The outputs get at least half of the weight, so that parts have similar numbers.
            output_weight=float(max(math.ceil(num_nodes / num_outputs) - 1, 1)),
            expand_ratio=settings.expand_ratio,
            alpha=settings.alpha,
            iterations=settings.iterations,
            max_nodes=settings.max_nodes,
            version=settings._algorithm_version,
        )

    def key(self) -> dict[str, Any]:
        return {
            "num_partitions": self.num_partitions,
            "output_weight": self.output_weight,
            "expand_ratio": self.expand_ratio,
            "alpha": self.alpha,
            "iterations": self.iterations,
            "max_nodes": self.max_nodes,
        }

    def seconds(self, num_outputs: int, num_edges: int) -> float:
        # Partitioning, and one pass over the edges for each part and iteration.
        return num_edges * (1e-6 + 5e-10 * self.num_partitions * self.iterations)

    def select(
        self, executor: Executor, num_nodes: int, outputs: np.ndarray, journal: Journal
    ) -> list[Selection]:
        weights = weights_favouring(outputs, self.output_weight, num_nodes)
        part = journal.once("parts", lambda: partition(executor, weights, self.num_partitions))
        by_part = bucket(part[outputs], outputs, int(part.max()) + 1)
        parts = [seeds for seeds in np.split(by_part.indices, by_part.indptr[1:-1]) if len(seeds)]
        context_size = math.ceil(self.expand_ratio * num_nodes / self.num_partitions)
        sets = [seeds for part in parts for seeds in self._within_cap(part, context_size)]
        size = min(
            MOST_SETS if executor.on_device else SETS_AT_ONCE, -(-len(sets) // executor.width)
        )
        pieces = [sets[start : start + size] for start in range(0, len(sets), size)]
        contexts: Flat = []
        with progress.stage("Topic-sensitive PageRank", len(sets), "parts") as advance:
            for piece in journal.map(executor, _add_context, (self, context_size, part), pieces):
                contexts += piece
                advance(len(piece))
        return list(map(Selection, sets, contexts))

    def _within_cap(self, seeds: np.ndarray, context_size: int) -> list[np.ndarray]:
        if self.max_nodes is None or len(seeds) + context_size <= self.max_nodes:
            return [seeds]
        return np.array_split(seeds, -(-len(seeds) // max(self.max_nodes // 2, 1)))


def _add_context(
    site: Site, shared: tuple[BatchWisePlanner, int, np.ndarray], sets: list[np.ndarray]
) -> Flat:
    planner, context_size, part = shared
    # Within a part, runs of equal degree spare the CPU a mispredicted branch for each node.
    order = np.lexsort((site.symmetric.short_degree, part))
    scores = site.kernels.power_iteration(sets, planner.alpha, planner.iterations, order)
    contexts = []
    for seeds, column in zip(sets, scores, strict=True):
        context = best_nodes(column, context_size)
        if planner.version >= 2:
            context = _anchored(site, seeds, context)[:context_size]
        if planner.max_nodes is not None:
            context = context[~np.isin(context, seeds)][: planner.max_nodes - len(seeds)]
        contexts.append(context)
    return contexts


def _anchored(site: Site, seeds: np.ndarray, context: np.ndarray) -> np.ndarray:
    """A neighbour for each seed comes first, so that a budget cuts those last. No seed is in it."""
    first = np.setdiff1d(anchors(site, seeds, context), seeds).astype(context.dtype)
    return np.concatenate([first, context[~np.isin(context, np.concatenate([first, seeds]))]])
