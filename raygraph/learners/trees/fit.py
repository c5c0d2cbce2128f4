"""Fitting the trees, in this process, on the table's rows for a bounded sample of the nodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from raygraph.batching.schedule import permutation
from raygraph.errors import InputError
from raygraph.importing.leaks import LabelSample
from raygraph.inference.kept import outputs_once
from raygraph.inference.view import GraphView
from raygraph.inference.whole import Outputs
from raygraph.inference.writing import matrix_of
from raygraph.learners.trees.aggregates import WIDEST_OWN, WIDEST_SENT, Aggregates
from raygraph.learners.trees.booster import MOST_PAIRS, Booster, Examples
from raygraph.learners.trees.histories import Histories
from raygraph.learners.trees.linear import projection_of
from raygraph.learners.trees.settings import TreeSettings
from raygraph.learners.trees.substructures import Substructures
from raygraph.learners.weights import HEAD, KNOWN, TREES, as_data, known_labels, prefixed
from raygraph.models.heads import Head, Multiclass, Regression
from raygraph.runtime.workers import Workers
from raygraph.seams.task import Prepared, Questions

_MOST_CELLS = 1 << 25  # of the table, and of the targets
_FEWEST_ROWS, _MOST_ROWS, _MOST_VALIDATION_ROWS = 10_000, 150_000, 20_000
_CELLS_FOR_A_PROJECTION = 1 << 23
# With few labels, the later components would fit noise.
_FEWEST_COMPONENTS, _LABELS_FOR_A_COMPONENT = 48, 32
# Every run fits a baseline, so it has to be quick.
_MOST_ROWS_OF_A_BASELINE, _MOST_PAIRS_OF_A_BASELINE = 30_000, 20_000
_ROWS_FOR_A_LEAK = 4000


class _Table(NamedTuple):
    training: Examples
    validation: Examples | None
    votes: np.ndarray
    weights: dict[str, Any]  # what the run has to store, to make such rows again


def fit_trees(
    prepared: Prepared, workers: Workers, hops: int, settings: TreeSettings, seed: int
) -> tuple[bytes, list[dict[str, float]], int]:
    """The weights, the losses after each tree, and the number of trees that are kept."""
    head, reads_batches = prepared.fitted_head(), prepared.task.signature.signal is not None
    table = (_table_of_batches if reads_batches else _table_of_nodes)(
        prepared, workers, head, hops, seed
    )
    most_pairs = MOST_PAIRS * (2 if prepared.task.signature.history else 1)  # Its trees are small.
    booster, history = Booster.fit(
        table.training,
        table.validation,
        table.votes,
        picks_one=isinstance(head, Multiclass),
        are_quantities=isinstance(head, Regression),
        settings=settings,
        seed=seed,
        most_pairs=most_pairs if hops else _MOST_PAIRS_OF_A_BASELINE,
    )
    weights = prefixed(HEAD, head.state_dict()) | prefixed(TREES, booster.stored()) | table.weights
    return as_data(weights), history, len(booster.forest.roots)


def _table_of_batches(
    prepared: Prepared, workers: Workers, head: Head, hops: int, seed: int
) -> _Table:
    """From one epoch, of which each row has the same chance."""
    task, rng, found = prepared.task, np.random.default_rng(seed), {}
    for split, loader in replace(prepared, runtime=Workers.here().runtime).batches().items():
        table, labels, keys = [], [], np.empty(0)
        for batch in (batch for batch in loader if batch.batch_size):
            table.append(task.table_in(batch, hops))
            labels.append(batch.y.numpy())
            keys, most = (
                np.append(keys, rng.random(batch.batch_size)),
                _most_rows(table[0].shape[1], hops)[split],
            )
            if len(keys) > 1.5 * most:
                kept = keys.argsort()[:most]
                table, labels, keys = (
                    [np.vstack(table)[kept]],
                    [np.concatenate(labels)[kept]],
                    keys[kept],
                )
        kept, width = keys.argsort()[:most], task.signature.num_outputs
        found[split] = _examples(head, width, np.vstack(table)[kept], np.concatenate(labels)[kept])
    return _Table(found["train"], found.get("val"), task.vote_columns(), {})


def _table_of_nodes(
    prepared: Prepared, workers: Workers, head: Head, hops: int, seed: int
) -> _Table:
    signature, store = prepared.task.signature, prepared.store
    known, width = known_labels(prepared), signature.num_outputs
    with workers.on_cpus().predicting(store, prepared.features) as (workers, features):
        graph = GraphView(store, features)
        projections = {} if signature.history else _projections(prepared, graph, hops)
        aggregates, more = Aggregates(signature, graph, known, projections, hops), {}
        if signature.history is not None:
            aggregates = Histories(signature, graph, known, {}, 0, has_rows=hops > 0)
        if signature.graph_size is not None:
            aggregates = Substructures(signature, graph, known, projections, 0)
            if hops:
                colours = aggregates.common_colours(prepared.questions("train").nodes)
                aggregates, more = (
                    replace(aggregates, colours=colours),
                    {"colours": colours.view("i8")},
                )

        @contextmanager
        def start() -> Iterator[Outputs]:
            with outputs_once(workers, lambda: aggregates, aggregates.digest) as outputs:
                assert outputs is not None
                yield outputs

        most = _most_rows(max(aggregates.width, width), hops)
        train, val = (_sample(prepared.questions(split), most[split], seed) for split in most)
        nodes = np.union1d(train.nodes, val.nodes)
        table = matrix_of(start, nodes)

    training, validation = (
        _examples(head, width, table[nodes.searchsorted(own.nodes)], own.labels)
        if len(own.nodes)
        else None
        for own in (train, val)
    )
    assert training is not None
    if hops:
        _check_edge_columns(
            aggregates, training, train.labels if isinstance(head, Multiclass) else None
        )
    names = [given.name for given in signature.inputs]
    more |= {f"projections.{names.index(name)}": each for name, each in projections.items()}
    weights = prefixed(TREES, more) | prefixed(KNOWN, known.stored(store, store.nodes))
    return _Table(training, validation, _vote_columns(aggregates, width), weights)


def _most_rows(width: int, hops: int) -> dict[str, int]:
    most = int(np.clip(_MOST_CELLS // width, _FEWEST_ROWS, _MOST_ROWS))
    most = most if hops else min(most, _MOST_ROWS_OF_A_BASELINE)
    return {"train": most, "val": min(most // 3, _MOST_VALIDATION_ROWS)}


def _examples(head: Head, width: int, rows: np.ndarray, labels: np.ndarray) -> Examples:
    weights = head.target_weights(y := torch.from_numpy(labels))
    return Examples(
        rows, head.targets(y, width).numpy(), None if weights is None else weights.numpy()
    )


def _sample(questions: Questions, count: int, seed: int) -> Questions:
    """In random order."""
    chosen = permutation(len(questions.nodes), seed)[:count]
    return Questions(questions.nodes[chosen].astype(np.int64), questions.labels[chosen])


def _projections(prepared: Prepared, graph: GraphView, hops: int) -> dict[str, np.ndarray]:
    """For the types whose features are too wide to send, or to be a node's own columns."""
    signature, projections = prepared.task.signature, {}
    hops = hops or int(signature.graph_size is not None)  # Its nodes are part of a graph.
    widest, reached = WIDEST_SENT if hops else WIDEST_OWN, signature.types_at(hops)[0]
    worth = len(prepared.questions("train").nodes) // _LABELS_FOR_A_COMPONENT
    width = min(max(worth, _FEWEST_COMPONENTS), WIDEST_SENT) if hops else WIDEST_SENT
    for given in signature.inputs:
        if given.kind == "features" and given.size > widest and given.name in reached:
            kind = graph.store.node_type(given.name)
            step = -(-kind.count * given.size // _CELLS_FOR_A_PROJECTION)
            x = graph.features_of(kind, np.arange(0, kind.count, step))
            projections[given.name] = projection_of(x, min(width, len(x)))
    return projections


def _vote_columns(aggregates: Aggregates, width: int) -> np.ndarray:
    """For `Booster.votes`."""
    outputs, groups = aggregates.known.outputs, aggregates.num_votes
    starts = aggregates.width - (len(outputs) + 1) * np.arange(groups, 0, -1)
    columns = np.full((groups, width), -1)
    columns[:, outputs] = starts[:, None] + np.arange(len(outputs))
    return columns


def _check_edge_columns(
    aggregates: Aggregates, train: Examples, classes: np.ndarray | None
) -> None:
    """The import has checked the nodes' own columns in the same way."""
    signature, rows = aggregates.signature, np.arange(min(len(train.table), _ROWS_FOR_A_LEAK))
    y = np.nan_to_num(train.targets[rows]).astype(np.float64) if classes is None else classes[rows]
    labels = LabelSample(rows, y, np.ones(len(rows)), are_classes=classes is not None)
    names = signature.structure_columns(signature.node_type)
    for name in dict.fromkeys(filter(None, names)):
        places = [aggregates.own_width + at for at, other in enumerate(names) if other == name]
        x = train.table[: len(rows), places]
        counts = [aggregates.own_width + at for at, other in enumerate(names) if other is None]
        if (
            name not in signature.edge_columns
            and labels.are_given_away_by(x, rows)
            and not labels.are_given_away_by(train.table[: len(rows), counts], rows)
        ):
            raise InputError(
                f'The edges\' "{name}" alone gives the label away. If it will not be known when '
                f'you predict, import with --encode "{name}=skip". If it will, name it '
                "with --edge-weight or --edge-kind."
            )
