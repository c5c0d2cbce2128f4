"""Training a model, from a graph to a run."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from raygraph import progress
from raygraph.api.graph import Graph, store_of
from raygraph.api.run import ModelName, Run
from raygraph.api.setup import Setup, given_flags
from raygraph.api.start import Start, run_at
from raygraph.errors import RaygraphError
from raygraph.inference.kept import layers_kept
from raygraph.learners.loggers import Loggers
from raygraph.learners.lookup import contenders
from raygraph.learners.settings import Watching
from raygraph.metrics import Metrics
from raygraph.runtime.interface import Runtime
from raygraph.runtime.settings import Placement
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Saving
from raygraph.seams.task import Prepared
from raygraph.settings import flags_of
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location, PathLike
from raygraph.store.lock import one_writer
from raygraph.store.publish import check_destination, check_writable, publish_folder
from raygraph.store.recipe import Recipe
from raygraph.store.run import CURVES, RUN_FORMAT, Checkpoint, RunRecord, run_to_resume, write_run
from raygraph.tasks.lookup import refuse_foreign_flags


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
    start: Run | PathLike | None = None,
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
        model: "auto", the default, blends a network with trees: see docs/answers.md. Or "trees",
            "sage", "gcn" or "gat". Or one of PyG's, such as "GIN", or your own: "MODULE:NAME",
            "FILE.py:NAME", a class or a function. See docs/models.md.
        runtime: "local" or "ray". "auto" takes Ray for several workers, or if this process has a
            cluster. A Ray that is started here stays up for later calls.
        resume: Goes on with the run at `out`, under the settings that it began with. A finished
            one is returned as it is, and without any, training starts from the beginning.
        start: An earlier job or run, whose model and weights it begins with. The graph has to be
            imported `like` that run. See docs/production.md.
        logger: A Lightning logger, or several. They get each epoch's metrics, in this process.
        tensorboard: A folder for TensorBoard's logs.
        **flags: The command's other flags, such as `epochs`, `model_args` or `batch_size`. See
            docs/commands.md. `batching` can also be a `NodeWise`, `BatchWise` or `Neighbors`.

    Raises:
        RaygraphError: For a bad setting, a graph without labels, or a run that diverges.
    """
    placement = Placement(
        workers=workers,
        device=device,
        runtime=runtime,
        plans=plans,
        row_cache_bytes=row_cache_bytes,
        verbose=verbose,
    )
    steps = Watching(checkpoint_steps=checkpoint_steps).checkpoint_steps
    flags, store, folder = given_flags(flags | {"model": model}), store_of(graph), Location.of(out)
    begun = None if start is None else Start(run_at(start, model), store)
    with one_writer(folder):
        earlier = run_to_resume(folder, resume=resume, overwrite=overwrite)
        checkpoint = Checkpoint(folder)
        if earlier is None:
            setup = (
                begun.setup(flags, placement.workers)
                if begun
                else Setup.of(store, flags, placement.workers)
            )
            setup.learner.check(setup.task)
        else:
            setup = Setup.resumed(earlier, folder, store, flags)
            if not checkpoint.file.is_file():
                return Run(folder, model)
        replacing = overwrite or earlier is not None
        check_destination(folder, RUN_FORMAT, overwrite=replacing)
        refuse_foreign_flags(type(setup.task), flags_of(placement))

        loggers = Loggers.of(logger, tensorboard)
        with _keeping_only_a_written(checkpoint), loggers.logging(setup.flags()):
            check_writable(checkpoint.folder)
            started = Workers.start(placement, "training worker")
            started.runtime.require_shared(folder, "the run")
            preparing = setup.task.prepare(store, started, placement, is_resumed=bool(earlier))
            with preparing as prepared, _naming_lost_input(prepared), layers_kept():
                if earlier is None:
                    checkpoint.start(setup.record(store, plans, started.count))
                saving = Saving(checkpoint.file, steps)
                learning = replace(prepared, start=begun.weights) if begun else prepared
                fitted, metrics = setup.learner.fit(learning, started, loggers.log_epoch, saving)
                if begun is not None:
                    with progress.redirected(lambda _: None):
                        metrics["earlier"] = begun.metrics(prepared, started)
                rows = contenders(setup.learner, fitted, prepared, started)
                task, exact = prepared.evaluate(fitted, started, rows)
            loggers.log_result(metrics := exact | metrics)
            record = replace(setup, task=task).record(store, plans, started.count)
            publish_run(folder, store, record, fitted.data, metrics, overwrite=replacing)
        return Run(folder, model)


def publish_run(
    folder: Location,
    store: GraphStore,
    record: RunRecord,
    weights: bytes,
    metrics: Metrics,
    *,
    overwrite: bool,
) -> None:
    from raygraph.learners.curves import plot_curves  # Loads matplotlib, which is slow.

    with publish_folder(folder, RUN_FORMAT, overwrite=overwrite) as staged:
        plot_curves(staged / CURVES, metrics)
        write_run(staged, record, weights, metrics, Recipe.of(store))


@contextmanager
def _naming_lost_input(prepared: Prepared) -> Iterator[None]:
    """If the graph or a plan was taken away, the error says so and not what could not be read."""
    try:
        yield
    except RaygraphError as error:
        if (reason := prepared.lost_input()) is not None:
            raise RaygraphError(reason) from error
        raise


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
