"""A finished run, and its predictions."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from raygraph import progress
from raygraph.batching.settings import DEVICES
from raygraph.errors import InputError, RaygraphError, require_choice, require_integer
from raygraph.graph import Graph
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.interface import Runtime, require_workers
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location, PathLike
from raygraph.store.manifest import digest_of
from raygraph.store.predictions import (
    check_parts_replaceable,
    check_replaceable,
    count_rows,
    is_made_from,
)
from raygraph.store.publish import check_writable
from raygraph.store.run import RUN_FORMAT, graph_of, read_metrics, read_run
from raygraph.training.inference.job import Inference, nearest_runtime
from raygraph.training.inference.output import Predictor, with_columns
from raygraph.training.inference.scorer import Scorer
from raygraph.training.links import writing as link_rows
from raygraph.training.settings import INFERENCES, ModelSettings
from raygraph.training.setup import Setup
from raygraph.workloads import Placement, all_batches

if TYPE_CHECKING:
    from torch.nn import Module

_OTHER_FORMATS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".gz")

ModelName = str | Callable[..., "Module"]


class Run:
    """A finished training run: its best weights, its settings and its metrics.

    Example:
        >>> run = Run.open("job/run")
        >>> run.metrics["best_epoch"], run.metrics["val_accuracy"]
        (66, 0.987)
        >>> run.predict("predictions.parquet")["nodes"]
        3000

    Attributes:
        metrics: The content of `metrics.json`. See docs/commands.md.
    """

    def __init__(
        self, folder: Location, model: ModelName | None = None, *, changed_model: bool = False
    ) -> None:
        self._folder = folder
        self._record, self._weights = read_run(folder)
        self._setup = Setup.stored(self._record, folder).with_model(model, may_differ=changed_model)
        if isinstance(stock := self._setup.model, ModelSettings):
            problem = self._setup.problem
            sizes = [stock.layers, problem.num_outputs, *(given.size for given in problem.inputs)]
            if 4 * max(*sizes, stock.hidden * (stock.layers > 1)) > len(self._weights):
                raise RUN_FORMAT.damaged(folder, "its model is larger than its weights")
        self.metrics = read_metrics(folder)
        self._scorers: dict[str | None, Scorer] = {}

    @classmethod
    def open(
        cls, path: PathLike, model: ModelName | None = None, *, changed_model: bool = False
    ) -> "Run":
        """Opens the run in a folder or at a URI. Raises `RaygraphError` if it is not whole.

        A run never imports the model that it names. So for anything but its metrics, one that is
        not of a stock model needs `model`, as `train` got it. If that model's code has been edited
        since, it is refused, unless `changed_model` says that the old weights are meant for it.
        """
        return cls(Location.of(path), model, changed_model=changed_model)

    @property
    def path(self) -> str:
        return self._folder.address

    def model(self) -> "Module":
        """A new module with the best weights, on the CPU and in evaluation mode.

        `model(batch)` takes a `Pipeline`'s batch, and gives a row for each of its output nodes.
        Your own module is its `net`.
        """
        from raygraph.training.building import trained_model

        return trained_model(self._setup.model, self._setup.problem, self._weights)

    def predict(
        self,
        out: PathLike,
        *,
        graph: Graph | PathLike | None = None,
        nodes: Any = None,
        pairs: Any = None,
        inference: str = "exact",
        probabilities: bool = False,
        embeddings: bool = False,
        labels: bool = False,
        workers: int = 1,
        device: str = "auto",
        runtime: str | Runtime = "auto",
        resume: bool = False,
        plans: PathLike | None = None,
        verbose: bool = False,
    ) -> dict[str, float]:
        """Writes `id`, `prediction` and `score` for every node, in the input's order.

        Args:
            out: A Parquet file. Or a folder, which exists or ends in a slash, for parts that the
                workers write. It replaces earlier predictions, and nothing else.
            graph: The run's graph if it has moved without the run, or one with the same features.
            nodes: A table of the only ids to predict. That is done in this process, like `score`.
            pairs: For a link run, a table of sources and destinations. It gets `src`, `dst` and
                `score` for each, in its order. Or with `embeddings`, a link run writes its vectors.
            inference: "exact" is the whole graph's forward pass. With "batches", a node's context
                is the batch that it falls into, as in training.
            probabilities, embeddings, labels: Add a column with those of all classes; one with
                the input of the last layer; and the graph's `label` and `split`.
            resume: Keeps the file if it holds these very predictions already, and returns `kept`.

        Returns:
            The number of rows as `nodes`, and for what was computed the metrics of each split that
            has labels, such as `test_accuracy`.
        """
        workers = require_integer("--workers", workers, minimum=1)
        require_choice("device", device, DEVICES)
        require_choice("--inference", inference, INFERENCES)
        if self._setup.problem.links is not None:
            is_plain = nodes is None and inference == "exact" and not (probabilities or labels)
            if not is_plain or embeddings == (pairs is not None):
                raise InputError(
                    "For a link run, predict takes either --pairs or --embeddings. raygraph "
                    "recommend writes the top k."
                )
            rows = (
                link_rows.embeddings if embeddings else partial(link_rows.scored_pairs, pairs=pairs)
            )
            return self._write_links(rows, out, graph, workers, device, runtime, verbose)
        if pairs is not None:
            raise InputError("--pairs needs a run that was trained with --task link.")
        if nodes is not None and inference != "exact":
            raise InputError("--nodes is always exact, so it does not go with --inference batches.")
        columns = {"probabilities": probabilities, "embeddings": embeddings, "labels": labels}
        predictor = with_columns(self._predictor(graph), **columns)
        store, place = predictor.store, Location.of(out)
        weights = hashlib.sha256(self._weights).hexdigest()
        source = digest_of([weights, store.fingerprint, inference, *map(bool, columns.values())])
        if resume and nodes is None and is_made_from(place, source):
            return {"nodes": store.nodes.count, "kept": True}
        in_parts = _check_place(out)
        predictor.warn_of_other_labels()
        if nodes is not None:
            return Scorer(predictor).write(nodes, place, in_parts=in_parts)

        runtime = choose_runtime(runtime, workers=workers, quiet=not verbose)
        runtime.start()
        gpu = require_workers(runtime, workers, device, "prediction worker")
        placement = Placement(device=device, plans=plans or self._record.plans)
        batches = partial(all_batches, store, self._setup, placement, runtime)
        job = Inference(
            runtime, replace(predictor, gpu=gpu), workers, batches, inference == "exact"
        )
        metrics = job.to_folder(place) if in_parts else job.to_file(place, source)
        return {"nodes": store.nodes.count, **metrics}

    def recommend(
        self,
        out: PathLike,
        top: int | None = None,
        *,
        nodes: Any = None,
        graph: Graph | PathLike | None = None,
        workers: int = 1,
        device: str = "auto",
        runtime: str | Runtime = "auto",
        resume: bool = False,
        verbose: bool = False,
    ) -> dict[str, float]:
        """Writes `src`, `dst`, `rank` and `score` of each source's best new links.

        Every edge of the graph is context, and none is recommended. See docs/links.md.

        Example:
            >>> run = raygraph.train("shop/graph", "shop/run", task="link")
            >>> run.recommend("top.parquet", top=10, nodes={"id": ["c7", "c12"]})
            {'rows': 20}

        Args:
            top: How many for each source; by default the run's own, which its metrics are at.
            nodes: A table of the only sources. One that the graph lacks gets the most popular.
            out, graph, resume: As for `predict`.
        """
        if (links := self._setup.problem.links) is None:
            raise InputError("recommend needs a run that was trained with --task link.")
        workers = require_integer("--workers", workers, minimum=1)
        require_choice("device", device, DEVICES)
        k = require_integer("--top", links.top if top is None else top, minimum=1)
        rows = partial(link_rows.recommendations, k=k, nodes=nodes)
        what = f"top {k}" if nodes is None else None
        return self._write_links(rows, out, graph, workers, device, runtime, verbose, what, resume)

    def score(
        self,
        ids: Any,
        nodes: Any = None,
        edges: Any = None,
        *,
        time: Any = None,
        graph: Graph | PathLike | None = None,
        probabilities: bool = False,
        embeddings: bool = False,
    ) -> pa.Table:
        """The rows that `predict` would write for these ids, in the order asked.

        It computes only their neighbourhood, in this process and on its CPU. The first call opens
        the graph and loads the model. Several threads can call it at once.

        Example:
            >>> new = {"id": [3000], "visits": [0.2], "spend": [1.4]}
            >>> run.score([3000], nodes=new, edges={"src": [3000, 3000], "dst": [2, 5]}).to_pylist()
            [{'id': 3000, 'prediction': 'pro', 'score': 0.99}]

        Args:
            nodes, edges: New or changed rows and new edges, as tables with the import's columns.
                They count for this call only. A heterogeneous graph takes a dict of tables by node
                type, and one by edge type.
            time: For a graph with targets, when the question is asked: once, or for each id.
                Where the targets are a table's own rows, it defaults to each row's time.
            graph, probabilities, embeddings: As for `predict`.

        Raises:
            RaygraphError: For an unknown id, a missing column or a bad value, which it names.
        """
        if self._setup.problem.links is not None:
            raise InputError(
                "A link run scores pairs: see Run.predict(pairs=...) and Run.recommend."
            )
        key = (
            None if graph is None else graph.path if isinstance(graph, Graph) else os.fspath(graph)
        )
        scorer = self._scorers.get(key)
        if scorer is None or (
            isinstance(graph, Graph) and scorer.fingerprint != graph._store.fingerprint
        ):
            scorer = self._scorers[key] = Scorer(self._predictor(graph))
        return scorer.table(
            ids, nodes, edges, time, probabilities=probabilities, embeddings=embeddings
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_scorers": {}}

    def __repr__(self) -> str:
        return f"Run({self.path!r}, model={self._setup.model.kind!r})"

    def _write_links(
        self,
        rows_for: Callable[[GraphStore, Setup], link_rows.Rows],
        out: PathLike,
        graph: Graph | PathLike | None,
        workers: int,
        device: str,
        runtime: str | Runtime,
        verbose: bool,
        what: str | None = None,
        resume: bool = False,
    ) -> dict[str, float]:
        """`what` names rows that follow from the run and the graph alone."""
        self._setup.require_model()
        store, place = self._store_for(graph), Location.of(out)
        weights = hashlib.sha256(self._weights).hexdigest()
        source = digest_of([weights, store.fingerprint, what]) if what else ""
        if resume and what and is_made_from(place, source):
            return {"rows": count_rows(place), "kept": True}
        in_parts, rows = _check_place(out), rows_for(store, self._setup)
        runtime = choose_runtime(runtime, workers=workers, quiet=not verbose)
        runtime.start()
        gpu = require_workers(runtime, workers, device, "prediction worker")
        runtime = nearest_runtime(runtime, store, workers, gpu)
        writer = link_rows.Writer(self._setup, store, self._weights, runtime, workers, gpu)
        return {"rows": writer.write(rows, place, source, in_parts=in_parts)}

    def _predictor(self, graph: Graph | PathLike | None) -> Predictor:
        self._setup.require_model()
        store = self._store_for(graph)
        is_own = store.fingerprint == self._record.graph_fingerprint
        return Predictor(
            setup=self._setup,
            weights=self._weights,
            store=store,
            classes=self._classes(store),
            has_metrics=is_own
            or store.drawn_split(store.nodes) in (None, self._record.drawn_split),
        )

    def _store_for(self, graph: Graph | PathLike | None) -> GraphStore:
        if graph is None:
            graph = graph_of(self._record, self._folder).address
            if not Location.of(graph).is_folder():
                raise RaygraphError(
                    f"The run was trained on {graph}, which is gone. Say where it is with --graph."
                )
        store = (graph if isinstance(graph, Graph) else Graph.open(graph))._store
        if store.fingerprint != self._record.graph_fingerprint:
            self._setup.problem.check_applies_to(store)
            progress.say(
                f"{store.location} is not the graph that was trained on, but has its columns."
            )
        return store.focused(self._setup.problem.node_type)

    def _classes(self, store: GraphStore) -> pa.Array | None:
        """The graph's own have the input's type, which the manifest's JSON may have lost."""
        if store.fingerprint == self._record.graph_fingerprint:
            return store.classes(store.nodes)
        classes = self._setup.problem.classes
        return None if classes is None else pa.array(classes)


def _check_place(out: PathLike) -> bool:
    """Refuses what cannot or must not be written. Returns whether it is a folder for parts."""
    place = Location.of(out)
    if place.is_folder() or os.fspath(out).endswith(("/", os.sep)):
        check_parts_replaceable(place)
        return True
    if place.name.lower().endswith(_OTHER_FORMATS):
        progress.warn(f"{place.name} will be Parquet, whatever its name says.")
    check_replaceable(place)
    check_writable(place)
    return False
