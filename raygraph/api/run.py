"""A finished run, and its predictions."""

import copy
import hashlib
import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow import parquet

from raygraph import progress
from raygraph.api.graph import Graph, store_of
from raygraph.api.setup import Setup
from raygraph.errors import InputError, RaygraphError
from raygraph.runtime.interface import Runtime
from raygraph.runtime.settings import Placement
from raygraph.seams.learner import Fitted
from raygraph.seams.settings import Request
from raygraph.seams.task import Scored, Scorer, table_of_ids
from raygraph.settings import among, declared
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
        >>> run.predictions().num_rows
        3000

    Attributes:
        metrics: The content of `metrics.json`. See docs/commands.md.
    """

    def __init__(
        self, folder: Location, model: ModelName | None = None, *, changed_model: bool = False
    ) -> None:
        self._folder = folder
        self._record, weights = read_run(folder)
        stored = Setup.stored(self._record, folder)
        self._task = stored.task
        self._learner = stored.learner.with_model(model, may_differ=changed_model)
        try:
            self._fitted = self._learner.load(self._task, weights)
        except ValueError as error:
            raise RUN_FORMAT.damaged(folder, str(error)) from error
        self.metrics = read_metrics(folder)
        self._scorers: dict[str, tuple[str, Scorer]] = {}  # with the graphs' fingerprints
        self._changes: list[Any] = []  # what else than the stored run decides its rows
        self._checked: set[tuple[bool, str]] = set()
        # The file that `raygraph.run` wrote, and the options that it was written with.
        self._output: tuple[Location, dict[str, Any]] | None = None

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

    def model(self, graph: Graph | PathLike | None = None) -> "Module":
        """A new module with the best weights, on the CPU and in evaluation mode.

        `model(batch)` takes a `Pipeline`'s batch, and gives a row for each of its output nodes.
        Your own module is its `net`. That of `auto` is the blend's network. It also reads the graph
        beyond the batch, so it has to be told the `graph` if that is not the run's own.
        """
        reads_its_graph = self._task.signature.readings is not None
        return (self._fitted_for(graph) if reads_its_graph else replace(self._fitted)).model

    def predictions(self, *, graph: Graph | PathLike | None = None, **options: Any) -> pa.Table:
        """The table that `raygraph run` writes: predictions, or for links the recommendations.

        It has to fit in memory. `predict` and `recommend` write files of any size.

        Example:
            >>> run = raygraph.run(nodes=customers, edges=referrals)
            >>> run.predictions().to_pandas().head(1)
               id prediction  score
            0  17        pro   0.98

        Args:
            graph: Another graph with the same columns, as for `predict`.
            **options: Those of `predict` that choose the columns, such as `probabilities`, and
                where the work runs. A run from `raygraph.run` starts with the columns given there.
        """
        known = [*declared(Request), *declared(Placement)]
        if unknown := [name for name in options if name not in known]:
            raise InputError(f'There is no option "{unknown[0]}". There are {", ".join(known)}.')
        file, earlier = self._output or (None, {})
        request = self._task.request(**earlier | among(options, declared(Request)))
        fitted = self._fitted_for(graph, request)
        if file is not None and is_made_from(file, self._source(fitted, request)):
            with file.open() as source:
                return parquet.read_table(source).replace_schema_metadata()
        placement = Placement._among({"plans": self._record.plans} | options)
        return self._task.rows(fitted, request, placement).to_table()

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
        request = Request(
            nodes=nodes,
            pairs=pairs,
            inference=inference,
            probabilities=probabilities,
            embeddings=embeddings,
            labels=labels,
        )
        placement = Placement(
            workers=workers, device=device, runtime=runtime, plans=plans, verbose=verbose
        )
        return self._write(request, out, graph, placement, resume=resume)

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
        request = Request(recommends=True, top=top, nodes=nodes)
        placement = Placement(workers=workers, device=device, runtime=runtime, verbose=verbose)
        return self._write(request, out, graph, placement, resume=resume)

    def score(
        self,
        ids: Any = None,
        nodes: Any = None,
        edges: Any = None,
        *,
        graphs: Any = None,
        time: Any = None,
        top: int | None = None,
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
                type, and one by edge type. A database's rows come with their references and their
                time. A run of labelled edges takes no `ids`, and scores each
                row of `edges`. One of labelled graphs takes the nodes and edges of new graphs.
            graphs: The rows of those new graphs, if the run reads columns of theirs.
            time: For a graph with targets, when the question is asked: once, or for each id.
                Where the targets are a table's own rows, it defaults to each row's time.
            top: For a link run, the rows are those of `recommend`, so many for each id.
            graph, probabilities, embeddings: As for `predict`.

        Raises:
            RaygraphError: For an unknown id, a missing column or a bad value, which it names.
        """
        columns = {"probabilities": probabilities, "embeddings": embeddings}
        request = self._task.request(**{name: given for name, given in columns.items() if given})
        if top is not None and not request.recommends:
            raise InputError("top is for a run that was trained with --task link.")
        scorer = self._scorer(graph)
        self._task.check_request(request := replace(request, top=top))
        self._check_learner(request)
        return scorer.table(Scored(ids, nodes, edges, graphs, time), request)

    def explain(
        self, ids: Any, *, time: Any = None, graph: Graph | PathLike | None = None
    ) -> pa.Table:
        """Up to ten causes of each prediction, as `id`, `cause`, `kind` and `effect`.

        A cause is a column or a neighbour, and its effect is the score less the score without it.
        See docs/production.md.

        Example:
            >>> run.explain([7]).to_pylist()[0]
            {'id': 7, 'cause': 'spend', 'kind': 'column', 'effect': 0.31}

        Args:
            ids: As for `score`, or the path of a table of them. For edges, their rows' numbers.
            time: For targets, as for `score`. By default that of the latest ones.
        """
        is_table = isinstance(ids, str | os.PathLike)
        return self._scorer(graph).explained(ids if is_table else table_of_ids(ids), time)

    def with_threshold(self, threshold: float | str) -> "Run":
        """This run with another least probability for the greater of two classes.

        "auto" has the rarer class's best F1 on validation, and "precision=0.9" its best recall at
        that precision. The stored run stays as it is.
        """
        other = copy.copy(self)
        other._task = self._task.with_threshold(threshold, self.metrics)
        other._fitted = replace(self._fitted, task=other._task)
        if other._task != self._task:
            other._changes = [other._task.entries()["problem"]["threshold"]]
        return other

    def _scorer(self, graph: Graph | PathLike | None) -> Scorer:
        key = graph.path if isinstance(graph, Graph) else os.fspath(graph or "")
        kept = self._scorers.get(key)
        if not kept or (isinstance(graph, Graph) and kept[0] != graph._store.fingerprint):
            fitted = self._fitted_for(graph)
            kept = self._scorers[key] = fitted.store.fingerprint, self._task.scorer(fitted)
        return kept[1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_scorers": {}}

    def __repr__(self) -> str:
        return f"Run({self.path!r}, model={self._learner.flags()['model']!r})"

    def _write(
        self,
        request: Request,
        out: PathLike,
        graph: Graph | PathLike | None,
        placement: Placement,
        *,
        resume: bool,
    ) -> dict[str, float]:
        fitted, place = self._fitted_for(graph, request), Location.of(out)
        source = self._source(fitted, request)
        if resume and source and is_made_from(place, source):
            return {self._task.unit: count_rows(place), "kept": True}
        in_parts = _check_place(out)
        placement = replace(placement, plans=placement.plans or self._record.plans)
        rows = self._task.rows(fitted, request, placement)
        count, metrics = rows.to_folder(place) if in_parts else rows.to_file(place, source)
        return {self._task.unit: count, **metrics}

    def _source(self, fitted: Fitted, request: Request) -> str:
        """The digest that a file of these rows has. Empty if a user's table decides them."""
        key, weights = self._task.key_of(request), hashlib.sha256(fitted.data).hexdigest()
        if key is None:
            return ""
        return digest_of([weights, fitted.store.fingerprint, *key, *self._changes])

    def _fitted_for(self, graph: Graph | PathLike | None, request: Request | None = None) -> Fitted:
        if request is not None:
            self._task.check_request(request)
        self._check_learner(request or Request())
        if graph is None:
            graph = graph_of(self._record, self._folder).address
            if not Location.of(graph).is_folder():
                raise RaygraphError(
                    f"The run was trained on {graph}, which is gone. Say where it is with --graph."
                )
        fitted = replace(self._fitted, graph=self._task.applied_to(store_of(graph)))
        fitted.tell_what_it_lacks()
        return fitted

    def _check_learner(self, request: Request) -> None:
        """Once for each kind of request, since it builds a user's model."""
        if (kind := (request.embeddings, request.inference)) not in self._checked:
            self._learner.check(self._task, request)
            self._checked.add(kind)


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
