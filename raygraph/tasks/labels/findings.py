"""The held-out rows of a file of predictions, for the report."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from raygraph.bounded import work_limited
from raygraph.errors import InputError
from raygraph.report.findings import Findings
from raygraph.seams.learner import Fitted
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.predictions import label_columns, time_column
from raygraph.store.schema import DATES, TIME
from raygraph.store.tasks import EDGES, TARGETS
from raygraph.tasks.labels.explaining import mean_effects

if TYPE_CHECKING:
    from raygraph.tasks.labels.task import NodeTask

_MOST_ROWS, _ROWS_EXPLAINED = 100_000, 24
_MOST_NEIGHBOURS, _LARGEST_GRAPH = 100_000, 1 << 30  # The report is to add little to a job's time.


def findings_of(task: "NodeTask", fitted: Fitted, file: Location) -> Findings | None:
    """Of several quantities, those of the first."""
    store, labels = fitted.store, task.labels
    split = next((name for name in ("test", "val") if len(store.labelled(store.nodes, name))), None)
    if split is None:
        return None
    nodes = store.labelled(store.nodes, split)
    nodes = nodes[:: len(nodes) // _MOST_ROWS + 1]
    y, names = (
        np.asarray(store.target(store.nodes))[nodes].reshape(len(nodes), -1)[:, 0],
        store.classes(store.nodes),
    )
    nodes, y = nodes[~np.isnan(y)], y[~np.isnan(y)]
    if not len(nodes):
        return None
    rows, classes, scores = _rows_at(file, nodes), labels.classes, None
    answers = rows["prediction"].combine_chunks()
    if labels.kind == "regression":
        predictions = (answers if labels.width == 1 else pc.list_element(answers, 0)).to_numpy()
    elif labels.kind == "multilabel":  # A row is right if all of its labels are.
        wanted = label_columns(store, nodes)["label"].to_pylist()
        predictions = np.array(
            [a == b for a, b in zip(answers.to_pylist(), wanted, strict=True)], np.int64
        )
        classes, y, scores = (
            ["some labels wrong", "all labels right"],
            np.ones(len(y), np.int64),
            None,
        )
    else:
        predictions = pc.index_in(answers, names).to_numpy().astype(np.int64)
        scores = rows["probability" if labels.kind == "binary" else "score"].to_numpy()
    return Findings(
        split=split,
        classes=None if labels.kind == "regression" else classes,
        rare_class=labels.rare_class,
        labels=y.astype(np.float64) if labels.kind == "regression" else y,
        predictions=predictions,
        scores=scores,
        degrees=_degrees(store, nodes),
        times=_times(store, nodes),
        columns=_columns(task, fitted, nodes[:: len(nodes) // _ROWS_EXPLAINED + 1]),
    )


def _rows_at(file: Location, places: np.ndarray) -> pa.Table:
    with file.open() as source:
        rows, parts, first = parquet.ParquetFile(source), [], 0
        names = [
            name
            for name in ("prediction", "score", "probability")
            if name in rows.schema_arrow.names
        ]
        for chunk in rows.iter_batches(columns=names):
            low, high = places.searchsorted([first, first + len(chunk)])
            parts.append(chunk.take(places[low:high] - first))
            first += len(chunk)
    return pa.Table.from_batches(parts)


def _degrees(store: GraphStore, nodes: np.ndarray) -> np.ndarray | None:
    """For a target or an edge, that of its node or of its first end, over all time."""
    if not store.num_edges:
        return None
    if store.asked not in (TARGETS, EDGES):
        return store.in_degree(store.nodes, nodes)
    end = store.edges_into(store.nodes)[0]
    kind, own = store.node_type(end.src), store.incoming(end).indices[nodes]
    return store.in_degree(kind, own) if store.edges_into(kind) else store.degree(kind)[own]


def _times(store: GraphStore, nodes: np.ndarray) -> np.ndarray | None:
    if store.nodes.attribute(TIME) is None or store.time_unit is None:
        return None
    times = time_column(store, store.values_at(store.nodes, TIME, nodes)).to_numpy()
    if store.time_unit != DATES:
        return times
    return times.astype(
        "datetime64[D]" if np.ptp(times) > np.timedelta64(6, "D") else "datetime64[s]"
    )


def _columns(task: "NodeTask", fitted: Fitted, nodes: np.ndarray) -> list[tuple[str, float]]:
    """None where that would take long, or the run cannot score single rows."""
    if fitted.store.location.local and fitted.store.num_bytes <= _LARGEST_GRAPH:
        with suppress(InputError), work_limited(_MOST_NEIGHBOURS):
            scorer = task.scorer(fitted)
            return mean_effects(scorer, scorer.subjects_among(nodes))
    return []
