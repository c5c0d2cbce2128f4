"""`raygraph train`: a stock model under Ray Train."""

import json
from contextlib import suppress
from dataclasses import asdict

from raygraph import progress
from raygraph.batching.plans import output_nodes
from raygraph.batching.settings import Batching
from raygraph.cli.launch import Job, fit_on_workers
from raygraph.cli.workers import planning_device, ray_session, require_workers
from raygraph.errors import InputError, RaygraphError, require_integer
from raygraph.graph import Graph
from raygraph.pipeline import Pipeline
from raygraph.runtime.ray.sharing import require_shared
from raygraph.store.location import Location
from raygraph.store.publish import check_destination, publish_folder
from raygraph.store.run import (
    CHECKPOINT_FORMAT,
    CURVES,
    RUN_FORMAT,
    Checkpoint,
    Run,
    read_run,
    write_run,
)
from raygraph.training.problem import Problem
from raygraph.training.settings import (
    FitSettings,
    ModelSettings,
    described,
)


def train(
    graph_path: str,
    out: str,
    model: ModelSettings,
    batching: Batching,
    *,
    node_type: str | None,
    node_features: str,
    epochs: int | None,
    lr: float,
    weight_decay: float | None,
    order: str,
    seed: int,
    workers: int,
    device: str,
    plans: str | None,
    row_cache_bytes: int,
    checkpoint_steps: int,
    resume: bool,
    overwrite: bool,
    verbose: bool,
) -> None:
    """None for a setting takes its default."""
    require_integer("--workers", workers, minimum=1)
    require_integer("--checkpoint-steps", checkpoint_steps, minimum=1)
    store, destination = Graph.open(graph_path)._store.focused(node_type), Location.of(out)
    num_labels = len(output_nodes(store, "train"))
    problem, checkpoint = Problem.of(store, node_features), Checkpoint(destination)
    earlier = _earlier(destination, checkpoint, resume=resume, overwrite=overwrite)
    if epochs is None and earlier is not None:
        epochs = earlier.fit["epochs"]  # The default depends on the workers, which may change.
    chosen = {"epochs": epochs, "lr": lr, "weight_decay": weight_decay, "seed": seed}
    settings = FitSettings.of(num_labels, batching.batch_size * workers, **chosen)
    run = Run(
        graph=store.location.address,
        graph_fingerprint=store.fingerprint,
        plans=plans and Location.of(plans).address,
        problem=asdict(problem),
        model=asdict(model),
        batching={"kind": batching.kind, **asdict(batching)},
        fit=asdict(settings) | {"order": order},
        workers=workers,
    )
    if earlier is not None:
        _check_same(earlier, run, destination)
        if not checkpoint.file.is_file():
            print(f"The run in {destination} is finished already.")
            return
    replacing = overwrite or earlier is not None
    check_destination(destination, RUN_FORMAT, overwrite=replacing)
    pipeline = Pipeline(
        Graph(store),
        batching,
        order=order,
        seed=seed,
        attributes=problem.attributes,
        plans=plans,
        row_cache_bytes=row_cache_bytes,
    )
    existed = destination.is_folder()
    try:
        with ray_session(verbose=verbose, with_torch=True), pipeline:
            require_workers(workers, device, "training worker")
            require_shared(destination, "the run")
            if earlier is None:
                checkpoint.start(run)
            pipeline.prepare(device=planning_device(device))
            if "val" not in pipeline._splits:
                progress.say(
                    "There is no labelled validation node, so the last epoch will be kept."
                )
            job = Job(pipeline, model, problem, settings, checkpoint.file, checkpoint_steps)
            weights, metrics = fit_on_workers(job, workers, device)
    except BaseException:
        _after_failure(checkpoint, destination, existed=existed)
        raise

    from raygraph.cli.curves import plot_curves  # Loads matplotlib, which is slow.

    with publish_folder(destination, RUN_FORMAT, overwrite=replacing) as folder:
        plot_curves(folder / CURVES, metrics)
        write_run(folder, run, weights, metrics)
    scores = described(metrics, "val") + described(metrics, "test")
    print(f"Kept epoch {metrics['best_epoch']}{scores}. The run is in {destination}")


def _earlier(
    folder: Location, checkpoint: Checkpoint, *, resume: bool, overwrite: bool
) -> Run | None:
    """What is to be resumed: an unfinished run, or else a finished one."""
    if checkpoint.folder.listing() and CHECKPOINT_FORMAT.peek(checkpoint.folder) is None:
        raise RaygraphError(
            f"{checkpoint.folder} holds something else. Choose a new or empty folder."
        )
    if checkpoint.file.is_file() and not (resume or overwrite):
        raise RaygraphError(
            f"{folder} holds an unfinished run. Pass --resume to go on with it, or --overwrite to "
            "start again."
        )
    if resume and checkpoint.file.is_file():
        return checkpoint.run()
    if resume and not overwrite and RUN_FORMAT.peek(folder) is not None:
        return read_run(folder)[0]
    return None


def _check_same(earlier: Run, run: Run, folder: Location) -> None:
    """Only the workers, and where the graph and its plans are, may differ."""
    if earlier.graph_fingerprint != run.graph_fingerprint:
        raise InputError(f"The run in {folder} was started on another graph, at {earlier.graph}.")
    for group in ("problem", "model", "batching", "fit"):
        before = getattr(earlier, group)
        now = json.loads(json.dumps(getattr(run, group), default=str))
        for name in now:
            if before.get(name) != now[name]:
                raise InputError(
                    f"The run in {folder} has {name} {str(before.get(name))[:200]} and not "
                    f"{str(now[name])[:200]} in its {group} settings. Resume with the same flags."
                )


def _after_failure(checkpoint: Checkpoint, folder: Location, *, existed: bool) -> None:
    with suppress(OSError):
        if checkpoint.file.is_file():
            progress.say(f"A checkpoint is in {folder}. The same command with --resume goes on.")
            return
        checkpoint.remove()
        if not existed and not folder.listing():
            folder.remove()
