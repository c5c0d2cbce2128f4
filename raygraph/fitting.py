"""Training a model, from a graph to a run."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from importlib import import_module
from typing import Any

from raygraph import progress
from raygraph.batching.settings import DEVICES
from raygraph.errors import require_choice, require_integer
from raygraph.graph import Graph
from raygraph.pipeline import Pipeline
from raygraph.run import ModelName, Run, _all_batches, _pipeline, _planning_device
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.interface import Runtime, require_workers
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location, PathLike
from raygraph.store.lock import one_writer
from raygraph.store.publish import check_destination, publish_folder
from raygraph.store.recipe import Recipe
from raygraph.store.run import CURVES, RUN_FORMAT, Checkpoint, RunRecord, write_run
from raygraph.streaming.unused import warn_of_unused_attributes
from raygraph.training.flags import given_flags
from raygraph.training.inference.job import Inference
from raygraph.training.inference.output import Predictor
from raygraph.training.job import Job
from raygraph.training.links.evaluation import evaluated_links
from raygraph.training.links.pipeline import LinkPipeline
from raygraph.training.loggers import Loggers
from raygraph.training.setup import Setup, earlier_run


def train(
    graph: Graph | PathLike,
    out: PathLike,
    model: ModelName | None = None,
    *,
    workers: int = 1,
    device: str = "auto",
    runtime: str | Runtime = "auto",
    resume: bool = False,
    overwrite: bool = False,
    plans: PathLike | None = None,
    checkpoint_steps: int | None = None,
    row_cache_bytes: int = 0,
    logger: Any = None,
    tensorboard: PathLike | None = None,
    verbose: bool = False,
    **flags: Any,
) -> Run:
    """Trains on the labelled nodes, or with `task="link"` on edges, as `raygraph train` does.

    Example:
        >>> run = raygraph.train("job/graph", "gcn", model="gcn", epochs=30)
        >>> run.metrics["test_accuracy"]
        0.96

    Args:
        graph: An opened graph, or the path of one.
        out: A new or empty folder for the run.
        model: "sage", which is the default, "gcn" or "gat". Or one of PyG's, such as "GIN", or
            your own: "MODULE:NAME", "FILE.py:NAME", a class or a function. See docs/models.md.
        runtime: "local" or "ray". "auto" takes Ray for several workers, or if this process has a
            cluster. A Ray that is started here stays up for later calls.
        resume: Goes on with the run at `out`, under the settings that it began with. A finished
            one is returned as it is, and without any, training starts from the beginning.
        logger: A Lightning logger, or several. They get each epoch's metrics, in this process.
        tensorboard: A folder for TensorBoard's logs.
        **flags: The command's other flags, such as `epochs`, `model_args` or `batch_size`. See
            docs/commands.md. `batching` can also be a `NodeWise`, `BatchWise` or `Neighbors`.

    Raises:
        RaygraphError: For a bad setting, a graph without labels, or a run that diverges.
    """
    workers = require_integer("--workers", workers, minimum=1)
    if checkpoint_steps is not None:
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
            setup.require_model()
        else:
            setup = Setup.resumed(earlier, folder, store, flags)
            if not checkpoint.file.is_file():
                return Run(folder, model)
        replacing = overwrite or earlier is not None
        check_destination(folder, RUN_FORMAT, overwrite=replacing)
        _warn_of_the_graph(store, setup)

        record = setup.record(store, None if plans is None else Location.of(plans), workers)
        require_integer("row_cache_bytes", row_cache_bytes, minimum=0)
        runtime = choose_runtime(runtime, workers=workers, quiet=not verbose)
        loggers = Loggers.of(logger, tensorboard)
        with _keeping_only_a_written(checkpoint), loggers.logging(setup.flags()):
            with ThreadPoolExecutor(1) as meanwhile:  # Each of the two takes seconds.
                meanwhile.submit(import_module, "torch")
                runtime.start()
            gpu = require_workers(runtime, workers, device, "training worker")
            runtime.require_shared(folder, "the run")
            if earlier is None:
                checkpoint.start(record)
            options = {"plans": plans, "row_cache_bytes": row_cache_bytes}
            with _ready(store, setup, runtime, device, gpu, **options) as pipeline:
                job = _job(setup, pipeline, checkpoint, checkpoint_steps or setup.checkpoint_steps)
                with job.naming_lost_input():
                    weights, metrics = job.launch(runtime, workers, gpu, loggers.log_epoch)
                    setup, metrics = _evaluated(
                        job, weights, metrics, runtime, workers, gpu, plans, device
                    )
            loggers.log_result(metrics)
            record = replace(record, problem=asdict(setup.problem))
            _publish(folder, store, record, weights, metrics, overwrite=replacing)
        return Run(folder, model)


def _warn_of_the_graph(store: GraphStore, setup: Setup) -> None:
    if setup.problem.links is None:
        warn_of_unused_attributes(store, setup.problem.edge_columns)


def _ready(
    store: GraphStore, setup: Setup, runtime: Runtime, device: str, gpu: bool, **options: Any
) -> Pipeline | LinkPipeline:
    if setup.problem.links is not None:
        return LinkPipeline(store, setup).prepare(runtime)
    return _prepared(_pipeline(store, setup, **options), runtime, device, gpu)


def _prepared(pipeline: Pipeline, runtime: Runtime, device: str, gpu: bool) -> Pipeline:
    pipeline._contents = replace(pipeline._contents, widens=not gpu)
    store = pipeline._store
    splits = ["train", "val"] if len(store.labelled(store.nodes, "val")) else ["train"]
    return pipeline.prepare(splits, device=_planning_device(device), runtime=runtime)


def _evaluated(
    job: Job,
    weights: bytes,
    metrics: dict[str, Any],
    runtime: Runtime,
    workers: int,
    gpu: bool,
    plans: PathLike | None,
    device: str,
) -> tuple[Setup, dict[str, Any]]:
    """The set-up with whatever validation was to choose, and the metrics with the exact ones."""
    if job.setup.problem.links is not None:
        setup, final = evaluated_links(job, weights, runtime, workers, gpu)
        return setup, final | metrics
    from raygraph.training.outcome import warn_of_one_answer, with_best_threshold  # Loads torch.

    setup, store = job.setup, job.store
    classes = store.classes(store.nodes)
    predictor = Predictor(setup=setup, weights=weights, store=store, classes=classes, gpu=gpu)
    batches = partial(_all_batches, store, setup, plans, device, runtime)
    inference = Inference(runtime, predictor, workers, batches, features=job.features)
    if setup.fit.threshold == "auto":
        setup = with_best_threshold(setup, inference.sums())
        inference = replace(inference, predictor=replace(predictor, setup=setup))
    sums = inference.sums()
    warn_of_one_answer(setup, sums)
    final = inference.predictor.metrics(sums)
    final = {name: value for name, value in final.items() if not name.startswith("train_")}
    if setup.problem.threshold is not None:
        final["threshold"] = setup.problem.threshold
    return setup, final | metrics


def _publish(
    folder: Location,
    store: GraphStore,
    record: RunRecord,
    weights: bytes,
    metrics: dict[str, Any],
    *,
    overwrite: bool,
) -> None:
    from raygraph.training.curves import plot_curves  # Loads matplotlib, which is slow.

    with publish_folder(folder, RUN_FORMAT, overwrite=overwrite) as staged:
        plot_curves(staged / CURVES, metrics)
        write_run(staged, record, weights, metrics, Recipe.of(store))


def _job(
    setup: Setup, pipeline: Pipeline | LinkPipeline, checkpoint: Checkpoint | None, steps: int
) -> Job:
    assert pipeline._features is not None
    plans = [plan.file.folder for plan in pipeline._plans.values()]
    file = None if checkpoint is None else checkpoint.file
    return Job(setup, pipeline._store, pipeline, pipeline._features, plans, file, steps)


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
