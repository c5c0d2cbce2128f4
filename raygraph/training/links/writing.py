"""What a link run writes: each source's top k, the scores of given pairs, or the vectors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.importing.additions import StoredTables
from raygraph.progress import counted
from raygraph.runtime.interface import Runtime
from raygraph.store.columns import ranges
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.predictions import publish_parts, publish_predictions, write_part
from raygraph.training.inference.job import retried
from raygraph.training.links.pipeline import link_split, predicted
from raygraph.training.links.ranker import Ranker, source_ranges
from raygraph.training.setup import Setup

if TYPE_CHECKING:
    from raygraph.training.links.scores import Scores

_ROWS_PER_PIECE = 1 << 16


@dataclass(frozen=True)
class Rows:
    """`make` gives the rows of one of `pieces`, on a worker."""

    make: Callable[["Scores", Any], pa.RecordBatch]
    pieces: Sequence[Any]


def recommendations(store: GraphStore, setup: Setup, k: int, nodes: Any) -> Rows:
    edges = predicted(store, setup.problem.link_settings)
    if nodes is None:
        return Rows(partial(_top_of_range, k), source_ranges(store.node_type(edges.src).count, k))
    sources, ids = StoredTables(store).sources(nodes, edges)
    _warn_of_unknown(sources, ids, store.node_type(edges.src).count)
    spans = source_ranges(len(sources), k) or [(0, 0)]
    return Rows(partial(_top, k), [(sources[a:b], ids.take(np.arange(a, b))) for a, b in spans])


def scored_pairs(store: GraphStore, setup: Setup, pairs: Any) -> Rows:
    edges = predicted(store, setup.problem.link_settings)
    src, ids, dst = StoredTables(store).pairs(pairs, edges)
    _warn_of_unknown(src, ids, store.node_type(edges.src).count)
    spans = ranges(0, len(src), _ROWS_PER_PIECE) or [(0, 0)]
    return Rows(_pairs, [(src[a:b], ids.take(np.arange(a, b)), dst[a:b]) for a, b in spans])


def embeddings(store: GraphStore, setup: Setup) -> Rows:
    key = setup.problem.link_settings.key
    kinds = {end: store.node_type(key[end]) for end in (0, 2)}
    spans = {end: ranges(0, kind.count, _ROWS_PER_PIECE) for end, kind in kinds.items()}
    return Rows(_embeddings, [(end, *span) for end in kinds for span in spans[end]])


@dataclass(frozen=True)
class Writer:
    """Scores with every edge of the graph as context."""

    setup: Setup
    store: GraphStore
    weights: bytes
    runtime: Runtime
    workers: int
    gpu: bool

    def write(self, rows: Rows, place: Location, source: str, *, in_parts: bool) -> int:
        """Returns the number of rows."""
        store, runtime = self.store, self.runtime
        links = replace(self.setup.problem.link_settings, edge_split=None, holdout=(0, 0))
        stage = runtime.share(link_split(store, links).stage("all"))
        runtime.require_shared(store.location, "the graph")
        with closing(runtime.serve_features(store)) as features:
            ranker = Ranker(self.setup, store, features, stage, self.weights, self.gpu)
            if in_parts:
                return retried(partial(self._to_folder, ranker, rows, place))
            return retried(partial(self._to_file, ranker, rows, place, source))

    def _to_file(self, ranker: Ranker, rows: Rows, file: Location, source: str) -> int:
        counts: list[int] = []

        def groups() -> Iterator[pa.RecordBatch]:
            for group in ranker.map(self.runtime, self.workers, hidden, rows.make, rows.pieces):
                counts.append(len(group))
                yield group

        with ranker.vectors(self.runtime, self.workers) as hidden:
            publish_predictions(file, groups(), source)
        return sum(counts)

    def _to_folder(self, ranker: Ranker, rows: Rows, folder: Location) -> int:
        with publish_parts(folder) as parts, ranker.vectors(self.runtime, self.workers) as hidden:
            self.runtime.require_shared(folder, "the predictions")
            work, pieces = partial(_part, rows.make, parts), list(enumerate(rows.pieces))
            return sum(ranker.map(self.runtime, self.workers, hidden, work, pieces))


def _warn_of_unknown(sources: np.ndarray, ids: pa.Array, count: int) -> None:
    if len(rows := np.flatnonzero(sources >= count)):
        progress.warn(
            f'The graph lacks the source of {counted(len(rows), "row")}, such as "{ids[rows[0]]}". '
            "Those go by popularity alone."
        )


def _ids(scores: "Scores", end: int, nodes: np.ndarray) -> pa.Array:
    return scores.store.ids(scores.store.node_type(scores.links.key[end])).take(nodes)


def _part(make: Any, folder: Location, scores: "Scores", numbered: tuple[int, Any]) -> int:
    write_part(folder, numbered[0], rows := make(scores, numbered[1]))
    return len(rows)


def _top_of_range(k: int, scores: "Scores", span: tuple[int, int]) -> pa.RecordBatch:
    return _top(k, scores, (np.arange(*span), _ids(scores, 0, np.arange(*span))))


def _top(k: int, scores: "Scores", piece: tuple[np.ndarray, pa.Array]) -> pa.RecordBatch:
    sources, ids = piece
    ranking = scores.top(sources, k)
    rows, ranks = np.nonzero(ranking.best >= 0)
    return pa.record_batch(
        {
            "src": ids.take(rows),
            "dst": _ids(scores, 2, ranking.best[rows, ranks]),
            "rank": (ranks + 1).astype(np.int32),
            "score": ranking.scores[rows, ranks],
        }
    )


def _pairs(scores: "Scores", piece: tuple[np.ndarray, pa.Array, np.ndarray]) -> pa.RecordBatch:
    src, ids, dst = piece
    columns = {"src": ids, "dst": _ids(scores, 2, dst), "score": scores.of_pairs(src, dst)}
    return pa.record_batch(columns)


def _embeddings(scores: "Scores", piece: tuple[int, int, int]) -> pa.RecordBatch:
    """A source's and a destination's have the pair's score as their dot product."""
    end, nodes = piece[0], np.arange(*piece[1:])
    vectors = scores.vectors(end, nodes).numpy()
    if end == 0:
        rows = np.column_stack([vectors * scores.links.scale, np.ones(len(nodes), "f4")])
    else:
        rows = np.column_stack([vectors, scores.priors(nodes).numpy()])
    ids = {name: _ids(scores, at, nodes[:0]) for name, at in (("src", 0), ("dst", 2))}
    columns = {name: pa.nulls(len(nodes), none.type) for name, none in ids.items()}
    columns["dst" if end else "src"] = _ids(scores, end, nodes)
    embedding = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    return pa.record_batch(columns | {"embedding": embedding})
