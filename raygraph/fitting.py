"""Training a model, from a graph to a run."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from importlib import import_module
from typing import Any

from raygraph import progress
from raygraph.batching.settings import DEVICES
from raygraph.errors import require_choice, require_integer
from raygraph.graph import Graph
from raygraph.run import ModelName, Run
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.interface import Runtime, require_workers
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location, PathLike
from raygraph.store.lock import one_writer
from raygraph.store.publish import check_destination, publish_folder
from raygraph.store.recipe import Recipe
from raygraph.store.run import CURVES, RUN_FORMAT, Checkpoint, RunRecord, write_run
from raygraph.training.flags import check_plan_flags, given_flags
from raygraph.training.loggers import Loggers
from raygraph.training.setup import Setup, earlier_run
from raygraph.workloads import Placement, prepared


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
    workers = check_placement(workers, device, checkpoint_steps, row_cache_bytes)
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

        record = setup.record(store, None if plans is None else Location.of(plans), workers)
        check_plan_flags(setup.flags(), plans, row_cache_bytes)
        runtime = choose_runtime(runtime, workers=workers, quiet=not verbose)
        loggers = Loggers.of(logger, tensorboard)
        with _keeping_only_a_written(checkpoint), loggers.logging(setup.flags()):
            with ThreadPoolExecutor(1) as meanwhile:  # Each of the two takes seconds.
                meanwhile.submit(import_module, "torch")
                runtime.start()
            gpu = require_workers(runtime, workers, device, "training worker")
            runtime.require_shared(folder, "the run")
            where = Placement(device=device, gpu=gpu, plans=plans, row_cache_bytes=row_cache_bytes)
            with prepared(store, setup, runtime, where, is_resumed=earlier is not None) as workload:
                if earlier is None:
                    checkpoint.start(record)
                steps = checkpoint_steps or setup.checkpoint_steps
                job = workload.job(setup, checkpoint.file, steps)
                with job.naming_lost_input():
                    weights, metrics = job.launch(runtime, workers, gpu, loggers.log_epoch)
                    setup, exact = workload.evaluated(job, weights, runtime, workers)
            metrics = exact | metrics
            loggers.log_result(metrics)
            record = replace(record, problem=asdict(setup.problem))
            _publish(folder, store, record, weights, metrics, overwrite=replacing)
        return Run(folder, model)


def check_placement(
    workers: int = 1,
    device: str = "auto",
    checkpoint_steps: int | None = None,
    row_cache_bytes: int = 0,
) -> int:
    """Returns the number of workers."""
    if checkpoint_steps is not None:
        require_integer("--checkpoint-steps", checkpoint_steps, minimum=1)
    require_integer("row_cache_bytes", row_cache_bytes, minimum=0)
    require_choice("device", device, DEVICES)
    return require_integer("--workers", workers, minimum=1)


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
