"""What a link run writes: each source's top k, the scores of given pairs, or the vectors."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.importing.additions import StoredTables
from raygraph.inference.whole import spans_of
from raygraph.inference.writing import Piece, Rows, Work
from raygraph.progress import counted
from raygraph.runtime.settings import Placement
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted
from raygraph.seams.settings import Request
from raygraph.store.graph import GraphStore
from raygraph.tasks.links.ranker import Ranker, link_split, predicted, source_ranges
from raygraph.tasks.links.settings import LinkSettings

if TYPE_CHECKING:
    from raygraph.tasks.links.scores import PairScores

_RowsOf = Callable[["PairScores", Any], pa.RecordBatch]


def link_rows(links: LinkSettings, fitted: Fitted, request: Request, placement: Placement) -> Rows:
    """They are scored with every edge of the graph as context."""
    store = fitted.store
    rows_of, pieces = _pieces(store, links, request)
    started = Workers.start(placement, "prediction worker")
    started.runtime.require_shared(store.location, "the graph")
    whole = replace(links, edge_split=None, holdout=(0, 0))
    stage = link_split(started.runtime, store, whole, ["all"])[1]["all"]

    @contextmanager
    def start() -> Iterator[Work]:
        with started.predicting(store) as (workers, features):
            owner = replace(fitted, gpu=workers.gpu)
            ranker = Ranker(links, store, features, workers.runtime.share(stage), owner)
            with ranker.work(workers, partial(_piece, rows_of), pieces) as work:
                yield work

    return Rows(started.runtime, start)


def _pieces(
    store: GraphStore, links: LinkSettings, request: Request
) -> tuple[_RowsOf, Sequence[Any]]:
    edges, k = predicted(store, links), request.top or links.top
    count = store.node_type(edges.src).count
    if request.embeddings:
        counts = {end: store.node_type(links.key[end]).count for end in (0, 2)}
        return _embeddings, [(end, *span) for end in counts for span in spans_of(counts[end])]
    if request.pairs is not None:
        src, ids, dst = StoredTables(store).pairs(request.pairs, edges)
        _warn_of_unknown(src, ids, count)
        spans = spans_of(len(src)) or [(0, 0)]
        return _pairs, [(src[a:b], ids.take(np.arange(a, b)), dst[a:b]) for a, b in spans]
    if request.nodes is None:
        return partial(_top_of_range, k), source_ranges(count, k)
    src, ids = StoredTables(store).sources(request.nodes, edges)
    _warn_of_unknown(src, ids, count)
    spans = source_ranges(len(src), k) or [(0, 0)]
    return partial(top_rows, k), [(src[a:b], ids.take(np.arange(a, b))) for a, b in spans]


def _warn_of_unknown(sources: np.ndarray, ids: pa.Array, count: int) -> None:
    if len(rows := np.flatnonzero(sources >= count)):
        progress.warn(
            f'The graph lacks the source of {counted(len(rows), "row")}, such as "{ids[rows[0]]}". '
            "Those go by popularity alone."
        )


def _ids(scores: "PairScores", end: int, nodes: np.ndarray) -> pa.Array:
    return scores.store.ids(scores.store.node_type(scores.links.key[end])).take(nodes)


def _piece(rows_of: _RowsOf, scores: "PairScores", piece: Any) -> Piece:
    return Piece(rows_of(scores, piece), {})


def _top_of_range(k: int, scores: "PairScores", span: tuple[int, int]) -> pa.RecordBatch:
    return top_rows(k, scores, (np.arange(*span), _ids(scores, 0, np.arange(*span))))


def top_rows(k: int, scores: "PairScores", piece: tuple[np.ndarray, pa.Array]) -> pa.RecordBatch:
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


def _pairs(scores: "PairScores", piece: tuple[np.ndarray, pa.Array, np.ndarray]) -> pa.RecordBatch:
    src, ids, dst = piece
    columns = {"src": ids, "dst": _ids(scores, 2, dst), "score": scores.of_pairs(src, dst)}
    return pa.record_batch(columns)


def _embeddings(scores: "PairScores", piece: tuple[int, int, int]) -> pa.RecordBatch:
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
