"""Training a stock model, and the run that comes of it."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from raygraph import progress
from raygraph.batching.settings import ALL_NODES, DEVICES
from raygraph.errors import InputError, RaygraphError, require_choice, require_integer
from raygraph.graph import Graph
from raygraph.pipeline import Pipeline
from raygraph.progress import counted
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.interface import Runtime, require_workers
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location, PathLike
from raygraph.store.lock import one_writer
from raygraph.store.manifest import digest_of
from raygraph.store.predictions import check_replaceable, is_made_from, write_predictions
from raygraph.store.publish import check_destination, check_writable, publish_file, publish_folder
from raygraph.store.run import CURVES, RUN_FORMAT, Checkpoint, read_metrics, read_run, write_run
from raygraph.streaming.unused import warn_of_unused_attributes
from raygraph.training.flags import given_flags
from raygraph.training.job import Job
from raygraph.training.predicting import Prediction
from raygraph.training.setup import Setup, earlier_run

if TYPE_CHECKING:
    from torch.nn import Module


def train(
    graph: Graph | PathLike,
    out: PathLike,
    model: str | None = None,
    *,
    workers: int = 1,
    device: str = "auto",
    runtime: str | Runtime = "auto",
    resume: bool = False,
    overwrite: bool = False,
    plans: PathLike | None = None,
    checkpoint_steps: int = 200,
    row_cache_bytes: int = 0,
    verbose: bool = False,
    **flags: Any,
) -> "Run":
    """Trains a stock model on the labelled nodes, as `raygraph train` does.

    Example:
        >>> run = raygraph.train("graph", "run", model="gcn", hidden=32)
        >>> run.metrics["test_accuracy"]
        0.815

    Args:
        graph: An opened graph, or the path of one.
        out: A new or empty folder for the run.
        model: "sage", which is the default, "gcn" or "gat".
        runtime: "local" or "ray". "auto" takes Ray for several workers, or if this process has a
            cluster. A Ray that is started here stays up for later calls.
        resume: Goes on with the run at `out`, under the settings that it began with. A finished
            one is returned as it is, and without any, training starts from the beginning.
        **flags: The command's other flags, such as `epochs`, `weight_decay` or `batch_size`. See
            docs/commands.md. `batching` can also be a `NodeWise`, `BatchWise` or `Neighbors`.

    Raises:
        RaygraphError: For a bad setting, a graph without labels, or a run that diverges.
    """
    workers = require_integer("--workers", workers, minimum=1)
    require_integer("--checkpoint-steps", checkpoint_steps, minimum=1)
    require_choice("device", device, DEVICES)
    flags = given_flags(flags | {"model": model})
    store = (graph if isinstance(graph, Graph) else Graph.open(graph))._store
    folder = Location.of(out)
    with one_writer(folder):
        earlier = earlier_run(folder, resume=resume, overwrite=overwrite)
        checkpoint = Checkpoint(folder)
        if earlier is None:
            setup = Setup.of(store, flags, workers)
        else:
            setup = Setup.resumed(earlier, folder, store, flags)
            if not checkpoint.file.is_file():
                return Run(folder)
        replacing = overwrite or earlier is not None
        check_destination(folder, RUN_FORMAT, overwrite=replacing)
        warn_of_unused_attributes(store)

        record = setup.record(store, None if plans is None else Location.of(plans), workers)
        pipeline = _pipeline(store, setup, plans=plans, row_cache_bytes=row_cache_bytes)
        runtime = choose_runtime(runtime, workers=workers, quiet=not verbose)
        with _keeping_only_a_written(checkpoint):
            with ThreadPoolExecutor(1) as meanwhile:  # Each of the two takes seconds.
                meanwhile.submit(import_module, "torch")
                runtime.start()
            gpu = require_workers(runtime, workers, device, "training worker")
            runtime.require_shared(folder, "the run")
            if earlier is None:
                checkpoint.start(record)
            with pipeline.prepare(device=_planning_device(device), runtime=runtime):
                job = _job(setup, pipeline, checkpoint, checkpoint_steps)
                weights, metrics = job.launch(runtime, workers, gpu)

            from raygraph.training.curves import plot_curves  # Loads matplotlib, which is slow.

            with publish_folder(folder, RUN_FORMAT, overwrite=replacing) as staged:
                plot_curves(staged / CURVES, metrics)
                write_run(staged, record, weights, metrics)
        return Run(folder)


class Run:
    """A finished training run: its best weights, its settings and its metrics.

    Example:
        >>> run = Run.open("run")
        >>> run.metrics["best_epoch"], run.metrics["val_accuracy"]
        (31, 0.798)
        >>> run.predict("predictions.parquet")

    Attributes:
        metrics: The content of `metrics.json`. See docs/commands.md.
    """

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._record, self._weights = read_run(folder)
        self._setup = Setup.stored(self._record, folder)
        model, problem = self._setup.model, self._setup.problem
        sizes = [model.layers, problem.num_outputs, *(given.size for given in problem.inputs)]
        if model.layers > 1:
            sizes.append(model.hidden)
        if 4 * max(sizes) > len(self._weights):
            raise RUN_FORMAT.damaged(folder, "its model is larger than its weights")
        self.metrics = read_metrics(folder)

    @classmethod
    def open(cls, path: PathLike) -> "Run":
        """Opens the run in a folder or at a URI. Raises `RaygraphError` if it is not whole."""
        return cls(Location.of(path))

    @property
    def path(self) -> str:
        return self._folder.address

    def model(self) -> "Module":
        """A new module with the best weights, on the CPU and in evaluation mode.

        `model(batch)` takes a `Pipeline`'s batch, and gives a row for each of its output nodes.
        """
        from raygraph.training.models import trained_model

        return trained_model(self._setup.model, self._setup.problem, self._weights)

    def predict(
        self,
        out: PathLike,
        *,
        graph: Graph | PathLike | None = None,
        probabilities: bool = False,
        embeddings: bool = False,
        workers: int = 1,
        device: str = "auto",
        runtime: str | Runtime = "auto",
        resume: bool = False,
        plans: PathLike | None = None,
        verbose: bool = False,
    ) -> int:
        """Writes `id`, `prediction` and `score` for every node, and returns their number.

        Args:
            out: A Parquet file. It replaces earlier predictions, and no other file.
            graph: The run's graph if it has moved, or another one with the same feature columns.
            probabilities, embeddings: Add a column with those of all classes, and one with the
                input of the last layer.
            resume: Keeps the file if it holds these very predictions already.
        """
        workers = require_integer("--workers", workers, minimum=1)
        require_choice("device", device, DEVICES)
        if probabilities and self._setup.problem.task == "regression":
            raise InputError("--probabilities needs classes, and this run predicts quantities.")
        store, file = self._store_for(graph), Location.of(out)
        weights = hashlib.sha256(self._weights).hexdigest()
        source = digest_of([weights, store.fingerprint, bool(probabilities), bool(embeddings)])
        if resume and is_made_from(file, source):
            progress.say(
                f"The predictions for {counted(store.nodes.count, 'node')} are there already."
            )
            return store.nodes.count
        check_replaceable(file)
        check_writable(file)

        pipeline = _pipeline(store, self._setup, plans=plans or self._record.plans, cache_bytes=0)
        runtime = choose_runtime(runtime, workers=workers, quiet=not verbose)
        runtime.start()
        gpu = require_workers(runtime, workers, device, "prediction worker")
        with pipeline.prepare([ALL_NODES], device=_planning_device(device), runtime=runtime):
            prediction = Prediction(
                runtime, pipeline, self._setup, self._weights, gpu, probabilities, embeddings
            )
            rows = prediction.rows(store.ids(store.nodes), self._classes(store), workers)
            with publish_file(file) as staged:
                write_predictions(staged, rows, source)
                check_replaceable(file)
        return store.nodes.count

    def __repr__(self) -> str:
        return f"Run({self.path!r}, model={self._setup.model.kind!r})"

    def _store_for(self, graph: Graph | PathLike | None) -> GraphStore:
        trained_on = self._record.graph
        if graph is None and not Location.of(trained_on).is_folder():
            raise RaygraphError(
                f"The run was trained on {trained_on}, which is gone. Say where it is with --graph."
            )
        store = (graph if isinstance(graph, Graph) else Graph.open(graph or trained_on))._store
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


def _pipeline(store: GraphStore, setup: Setup, **options: Any) -> Pipeline:
    pipeline = Pipeline(
        Graph(store),
        setup.batching,
        node_type=setup.problem.node_type,
        order=setup.fit.order,
        seed=setup.fit.seed,
        attributes=setup.problem.attributes,
        **options,
    )
    pipeline._algorithm_version = setup.algorithm_version
    return pipeline


def _planning_device(device: str) -> str:
    """Workers that are asked onto GPUs can still use a stored plan that CPUs made."""
    return "cpu" if device == "cpu" else "auto"


def _job(setup: Setup, pipeline: Pipeline, checkpoint: Checkpoint, steps: int) -> Job:
    assert pipeline._features is not None
    plans = [plan.file.folder for plan in pipeline._plans.values()]
    return Job(setup, pipeline._store, pipeline, pipeline._features, plans, checkpoint.file, steps)


@contextmanager
def _keeping_only_a_written(checkpoint: Checkpoint) -> Iterator[None]:
    """After a failure, says how to go on, or leaves nothing behind."""
    try:
        yield
    except BaseException:
        with suppress(OSError):
            if checkpoint.file.is_file():
                run = checkpoint.folder.parent
                progress.say(f"A checkpoint is in {run}. The same command with --resume goes on.")
            else:
                checkpoint.remove()
        raise
