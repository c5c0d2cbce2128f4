"""A link model at work on a stage's graph, in pieces that a runtime's workers take in turn."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from raygraph import progress
from raygraph.batching.executor import Piece, Result, Shared
from raygraph.batching.link_graph import Stage
from raygraph.batching.schedule import permutation
from raygraph.runtime.interface import Features, HiddenRows, Runtime
from raygraph.store.columns import ranges
from raygraph.store.graph import GraphStore
from raygraph.training.links.settings import LinkSettings
from raygraph.training.setup import Setup

if TYPE_CHECKING:
    from raygraph.training.links.model import LinkModel
    from raygraph.training.links.scores import Scores

_NODES_PER_PIECE = 1 << 16
_MOST_SOURCES_PER_PIECE = 4096
_SOURCES_IN_A_SAMPLE = 4096
_RANKS_PER_PIECE = 1 << 20


@dataclass(frozen=True)
class Ranker:
    """What is sent to each worker. `weights` is a torch file, or a model in this process."""

    setup: Setup
    store: GraphStore
    features: Features
    stage: Shared[Stage]
    weights: "bytes | LinkModel" = field(repr=False)
    gpu: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_model"}

    def sums(
        self, runtime: Runtime, workers: int, sources: np.ndarray, *scorings: LinkSettings
    ) -> np.ndarray:
        """A row of `Scores.metric_sums` for each way of scoring."""
        k = self.setup.problem.link_settings.top
        pieces = [sources[low:high] for low, high in source_ranges(len(sources), k)] or [sources]
        with self.vectors(runtime, workers) as hidden:
            work = partial(_metric_sums, k, scorings)
            return np.sum(list(self.map(runtime, workers, hidden, work, pieces)), 0)

    @contextmanager
    def vectors(self, runtime: Runtime, workers: int) -> Iterator[HiddenRows]:
        count = self.store.num_nodes
        (layers,) = runtime.map(Ranker._depth, [self], workers=workers, gpu=self.gpu)
        spans = ranges(0, count, _NODES_PER_PIECE if layers else count)
        with runtime.hidden_rows() as hidden:
            for depth in range(layers + 1):
                work = partial(self._fill, hidden, depth)
                list(runtime.map(work, spans, workers=workers, gpu=self.gpu))
                hidden.drop(f"{depth - 1}-")
            yield hidden

    def map(
        self,
        runtime: Runtime,
        workers: int,
        hidden: HiddenRows,
        work: Callable[["Scores", Piece], Result],
        pieces: Sequence[Piece],
    ) -> Iterator[Result]:
        """Scoring needs neither the weights nor a GPU."""
        links = self.setup.problem.link_settings
        scored = partial(_with_scores, self.store, links, self.stage, hidden, work)
        with progress.stage("Ranking", len(pieces), "pieces") as advance:
            for result in runtime.map(scored, pieces, workers=workers):
                advance(1)
                yield result

    @cached_property
    def _model(self) -> Any:
        from raygraph.training.building import trained_model

        if not isinstance(self.weights, bytes):
            return self.weights
        model = trained_model(self.setup.model, self.setup.problem, self.weights)
        return model.to("cuda" if self.gpu else "cpu")

    def _depth(self) -> int:
        from raygraph.training.links.vectors import depth_of

        return depth_of(self._model)

    def _fill(self, hidden: HiddenRows, depth: int, span: tuple[int, int]) -> None:
        from raygraph.training.links.vectors import Vectors

        Vectors.of(self._model, self.store, self.features, self.stage.get()).fill(
            depth, *span, hidden
        )


def asked_sources(stage: Stage, *, sample: bool) -> np.ndarray:
    """Those that have a held-out link, or always the same few of them."""
    sources = np.flatnonzero(np.diff(stage.wanted.indptr))
    return (
        np.sort(sources[permutation(len(sources), 0)[:_SOURCES_IN_A_SAMPLE]]) if sample else sources
    )


def source_ranges(count: int, k: int) -> list[tuple[int, int]]:
    return ranges(0, count, min(max(_RANKS_PER_PIECE // k, 1), _MOST_SOURCES_PER_PIECE))


def _with_scores(
    store: GraphStore,
    links: LinkSettings,
    stage: Shared[Stage],
    hidden: HiddenRows,
    work: Callable[["Scores", Piece], Result],
    piece: Piece,
) -> Result:
    from raygraph.training.links.scores import Scores  # Loads torch, which a driver can spare.

    return work(Scores(store, links, stage.get(), hidden), piece)


def _metric_sums(
    k: int, scorings: Sequence[LinkSettings], scores: "Scores", sources: np.ndarray
) -> np.ndarray:
    return np.array([replace(scores, links=each).metric_sums(sources, k) for each in scorings])
