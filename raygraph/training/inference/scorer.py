"""Scoring chosen nodes of one graph, again and again, in the calling process."""

from typing import Any

import pyarrow as pa

from raygraph.errors import InputError
from raygraph.importing.additions import Additions, StoredTables
from raygraph.store.location import Location
from raygraph.store.predictions import publish_parts, publish_predictions, write_part
from raygraph.training.inference.in_time import InTime
from raygraph.training.inference.output import Predictor, Sums, with_columns


class Scorer:
    """Keeps the model and the index of the ids. A call changes neither, so threads can share it."""

    def __init__(self, predictor: Predictor) -> None:
        self.fingerprint = predictor.store.fingerprint
        self._predictor, self._in_time = predictor, InTime(predictor.store)
        self._tables = StoredTables(predictor.store, predictor.setup.problem.edge_columns)

    def table(self, ids: Any, nodes: Any, edges: Any, time: Any, **columns: bool) -> pa.Table:
        if isinstance(ids, str | bytes) or not hasattr(ids, "__len__"):
            raise InputError(f"ids must be a list or an array of ids, such as [{ids!r}].")
        try:
            ids = pa.array(ids.tolist() if hasattr(ids, "tolist") else ids)
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            raise InputError(f"Cannot use the ids: {error}. Give integers, or strings.") from error
        self._predictor.model  # noqa: B018 - Loaded once, here, for all choices of columns.
        predictor = with_columns(self._predictor, **columns)
        if predictor.store.has_targets != (time is not None) and not self._in_time.has_own_times:
            needs = "needs a time" if time is None else "takes no time, as its graph has no targets"
            raise InputError(f"With this run, score {needs}.")
        if predictor.store.has_targets:
            if nodes is not None or edges is not None:
                raise InputError("With a time, score takes no new rows. Import them with --like.")
            return pa.table(self._in_time.rows(predictor, {"id": ids}, time))
        additions = self._tables.additions(nodes, edges)
        rows, _ = self._scored(predictor, {"id": ids}, additions, with_metrics=False)
        return pa.table(rows)

    def write(self, source: Any, place: Location, *, in_parts: bool) -> dict[str, float]:
        """For the ids in a table. Returns their number, and the metrics among them."""
        if self._in_time.has_own_times:
            rows, sums = self._in_time.rows(self._predictor, source, None), Sums()
        elif self._predictor.store.has_targets:
            raise InputError("This run predicts targets, not --nodes. Import others with --like.")
        else:
            rows, sums = self._scored(self._predictor, source, Additions(), with_metrics=True)
        if in_parts:
            with publish_parts(place) as parts:
                write_part(parts, 0, rows)
        else:
            publish_predictions(place, [rows], "")
        return {"nodes": len(rows), **self._predictor.metrics(sums)}

    def _scored(
        self, predictor: Predictor, source: Any, additions: Additions, *, with_metrics: bool
    ) -> tuple[pa.RecordBatch, Sums]:
        from raygraph.training.inference.nearby import answers_near  # Loads torch and PyG.

        asked, ids = self._tables.asked_for(source, additions)
        found, sums = answers_near(predictor, asked, ids, additions, with_metrics=with_metrics)
        return predictor.rows(found, ids), sums
