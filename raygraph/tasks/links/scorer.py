"""A few sources' best links, again and again, in the calling process."""

import weakref
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np
import pyarrow as pa

from raygraph.bounded import check_work
from raygraph.errors import InputError
from raygraph.importing.additions import StoredTables
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted
from raygraph.seams.settings import Request
from raygraph.seams.task import Scored, table_of_ids
from raygraph.tasks.links.ranker import Ranker, link_split, predicted
from raygraph.tasks.links.rows import top_rows
from raygraph.tasks.links.settings import LinkSettings

if TYPE_CHECKING:
    from raygraph.tasks.links.scores import PairScores


class LinkScorer:
    """It computes every node's vector once, and keeps them until it ends."""

    def __init__(self, links: LinkSettings, fitted: Fitted) -> None:
        store, here, stack = fitted.store, Workers.here(), ExitStack()
        weakref.finalize(self, stack.close)
        whole = replace(links, edge_split=None, holdout=(0, 0))
        stage = here.runtime.share(link_split(here.runtime, store, whole, ["all"])[1]["all"])
        ranker = Ranker(links, store, here.runtime.serve_features(store), stage, fitted)
        work = stack.enter_context(ranker.work(here, lambda scores, _: cast("Any", scores), []))
        self._scores = cast("PairScores", work.make(None))
        self._links, self._tables, self._edges = links, StoredTables(store), predicted(store, links)

    def table(self, given: Scored, request: Request) -> pa.Table:
        if any(each is not None for each in given[1:]):
            raise InputError("For a link run, score takes only the sources' ids, and top.")
        sources, ids = self._tables.sources(table_of_ids(given.ids), self._edges)
        check_work(len(sources) * (top := request.top or self._links.top))
        return pa.table(top_rows(top, self._scores, (sources, ids)))

    def warm(self) -> None:
        self._scores.top(np.zeros(1, np.int64), 1)

    def explained(self, ids: Any, time: Any) -> NoReturn:
        raise InputError("explain is for the labels of nodes, edges, graphs and targets.")
