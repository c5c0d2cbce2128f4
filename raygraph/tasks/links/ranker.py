"""A link model at work on a stage's graph, in pieces that the workers take in turn."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from raygraph.batching.executor import Shared
from raygraph.batching.link_graph import Stage
from raygraph.batching.link_split import LinkSplit
from raygraph.batching.schedule import permutation
from raygraph.inference.view import LAYER_TABLES
from raygraph.inference.whole import Span, exact_outputs, spans_of
from raygraph.inference.writing import Piece, Work, total_of
from raygraph.runtime.interface import Features, HiddenRows, Runtime
from raygraph.runtime.workers import Workers
from raygraph.store.columns import ranges
from raygraph.store.graph import GraphStore
from raygraph.store.schema import EdgeType
from raygraph.tasks.links.settings import LinkSettings

if TYPE_CHECKING:
    from raygraph.inference.forward import Forward
    from raygraph.inference.layered import Block
    from raygraph.tasks.links.scores import PairScores
    from raygraph.tasks.links.vectors import Vectors

_MOST_SOURCES_PER_PIECE = 4096
_SOURCES_IN_A_SAMPLE = 4096
_RANKS_PER_PIECE = 1 << 20
_SECONDS_TO_SPLIT_AN_EDGE = 4e-7

Maker = Callable[["PairScores", Any], Piece]


class HasModel(Protocol):
    @property
    def model(self) -> Any: ...


@dataclass(frozen=True)
class Ranker:
    """It is sent to each worker, where `owner.model` is a `LinkModel`."""

    links: LinkSettings
    store: GraphStore
    features: Features
    stage: Shared[Stage]
    owner: HasModel

    def sums(self, workers: Workers, sources: np.ndarray, *scorings: LinkSettings) -> np.ndarray:
        """`PairScores.metric_sums` for each way of scoring."""
        spans = source_ranges(len(sources), self.links.top)
        pieces = [sources[low:high] for low, high in spans] or [sources]
        make = partial(_metric_sums, scorings)
        return total_of(partial(self.work, workers, make, pieces))["ranking"]

    @contextmanager
    def work(self, workers: Workers, make: Maker, pieces: Sequence[Any]) -> Iterator[Work]:
        """Computes every node's vector. Scoring then needs neither the weights nor a GPU."""
        count = self.store.num_nodes
        with workers.runtime.hidden_rows() as hidden:
            outputs = exact_outputs(workers, hidden, self._forward)
            keep = partial(self._keep, hidden, outputs.blocks if outputs else None)
            list(workers.map(keep, spans_of(count) if outputs else [(0, count)]))
            hidden.drop(LAYER_TABLES)
            scored = partial(_with_scores, self.store, self.links, self.stage, hidden, make)
            yield Work(workers.on_cpus(), scored, pieces)

    def _vectors(self) -> "Vectors":
        from raygraph.tasks.links.vectors import Vectors  # Loads PyG, which a driver can spare.

        return Vectors.of(self.owner.model, self.store, self.features, self.stage.get())

    def _forward(self) -> "Forward | None":
        return self._vectors().forward()

    def _keep(
        self,
        hidden: HiddenRows,
        blocks: Callable[[np.ndarray], Iterator["Block"]] | None,
        span: Span,
    ) -> None:
        vectors = self._vectors()
        for block in blocks(np.arange(*span)) if blocks else [vectors.all_at_once()]:
            vectors.keep(block, hidden)


def predicted(store: GraphStore, links: LinkSettings) -> EdgeType:
    return next(edges for edges in store.edge_types if edges.key == links.key)


def link_split(
    runtime: Runtime, store: GraphStore, links: LinkSettings, names: Sequence[str]
) -> tuple[LinkSplit, dict[str, Stage]]:
    """With those of its stages."""
    how = predicted(store, links), links.edge_split, links.edge_time, links.holdout
    seconds = store.num_edges * _SECONDS_TO_SPLIT_AN_EDGE
    with runtime.executor(store, None, gpu=False, seconds=seconds) as executor:
        split = LinkSplit.of(executor, store, *how)
        return split, split.stages(executor, names)


def asked_sources(stage: Stage, *, sample: bool) -> np.ndarray:
    """The sources that have a held-out link, or with `sample` always the same few of them."""
    sources = np.flatnonzero(np.diff(stage.wanted.indptr))
    if not sample:
        return sources
    return np.sort(sources[permutation(len(sources), 0)[:_SOURCES_IN_A_SAMPLE]])


def source_ranges(count: int, k: int) -> list[Span]:
    return ranges(0, count, min(max(_RANKS_PER_PIECE // k, 1), _MOST_SOURCES_PER_PIECE))


def _with_scores(
    store: GraphStore,
    links: LinkSettings,
    stage: Shared[Stage],
    hidden: HiddenRows,
    make: Maker,
    piece: Any,
) -> Piece:
    from raygraph.tasks.links.scores import PairScores  # Loads torch, which a driver can spare.

    return make(PairScores(store, links, stage.get(), hidden), piece)


def _metric_sums(
    scorings: Sequence[LinkSettings], scores: "PairScores", sources: np.ndarray
) -> Piece:
    sums = [replace(scores, links=links).metric_sums(sources, links.top) for links in scorings]
    return Piece(None, {"ranking": np.array(sums)})
