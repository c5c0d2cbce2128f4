"""`raygraph train`: a stock model under Ray Train."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from ray.util.queue import Queue

from raygraph import progress
from raygraph.batching.plans import output_nodes
from raygraph.batching.settings import Batching
from raygraph.cluster import resources
from raygraph.cluster.session import find_own_error
from raygraph.commands.workers import ray_session, require_workers
from raygraph.errors import InputError, RaygraphError, require_integer
from raygraph.graph import Graph
from raygraph.pipeline import Pipeline
from raygraph.progress import counted
from raygraph.store.location import Location
from raygraph.store.publish import publish_folder
from raygraph.store.run import RUN_FORMAT, Run, write_run
from raygraph.store.schema import FEATURES
from raygraph.training.settings import (
    FitSettings,
    ModelSettings,
    default_epochs,
    default_weight_decay,
)

_EPOCH_LINES = 20


def train(
    graph_path: str,
    out: str,
    model: ModelSettings,
    batching: Batching,
    *,
    epochs: int | None,
    lr: float,
    weight_decay: float | None,
    order: str,
    seed: int,
    workers: int,
    device: str,
    plans: str | None,
    overwrite: bool,
    verbose: bool,
) -> dict[str, Any]:
    """Writes the run and returns its metrics. None for a setting takes its default."""
    require_integer("--workers", workers, minimum=1)
    graph, destination = Graph.open(graph_path), Location.of(out)
    num_labels = len(output_nodes(graph._store, "train"))
    feature_columns = _check_trainable(graph)
    steps = -(-num_labels // (batching.batch_size * workers))
    settings = FitSettings(
        epochs=default_epochs(steps) if epochs is None else epochs,
        lr=lr,
        weight_decay=default_weight_decay(num_labels) if weight_decay is None else weight_decay,
        seed=seed,
    )
    run = Run(
        graph=graph.path,
        graph_fingerprint=graph._store.fingerprint,
        plans=plans and Location.of(plans).address,
        feature_columns=feature_columns,
        num_features=graph.num_features,
        classes=graph.classes,
        model=asdict(model),
        batching={"kind": batching.kind, **asdict(batching)},
        fit=asdict(settings) | {"order": order},
        workers=workers,
    )
    with (
        publish_folder(destination, RUN_FORMAT, overwrite=overwrite) as folder,
        ray_session(verbose=verbose),
        Pipeline(
            graph, batching, order=order, seed=seed, attributes=[FEATURES], plans=plans
        ) as pipeline,
    ):
        gpu = require_workers(workers, device, "training worker")
        pipeline.prepare()
        if "val" not in pipeline._plans:
            progress.say("There is no labelled validation node, so the last epoch will be kept.")
        weights, metrics = _fit_on_workers(pipeline, model, settings, workers, gpu)
        write_run(folder, run, weights, metrics)

    scores = "".join(
        f", {name} accuracy {metrics[key]:.1%}"
        for name, key in (("validation", "val_accuracy"), ("test", "test_accuracy"))
        if key in metrics
    )
    print(f"Kept epoch {metrics['best_epoch']}{scores}. The run is in {destination}")
    return metrics


def _check_trainable(graph: Graph) -> list[str]:
    """Returns the feature columns."""
    features = graph._store.nodes.attribute(FEATURES)
    if features is None or len(features.shape) > 1:
        raise InputError(
            f"{graph.path} has no feature vector for each node, which the stock models need. "
            "Import it again and name numeric columns with --features."
        )
    if graph.num_classes < 2:
        held = "are all one class (-1 means no label)" if graph.classes else "are not classes"
        raise InputError(
            f"The labels of {graph.path} {held}, and the stock models are classifiers. Check "
            "--label, or train your own model with raygraph.Pipeline."
        )
    return features.columns


def _fit_on_workers(
    pipeline: Pipeline, model: ModelSettings, settings: FitSettings, workers: int, gpu: bool
) -> tuple[bytes, dict[str, Any]]:
    progress.say(f"Starting {counted(workers, 'worker')} to train {model.kind}.")
    # Ray Train notices the end of a run, or a failure, only when it polls.
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    with _epoch_reports(settings.epochs) as report, tempfile.TemporaryDirectory() as storage:
        from ray.train import RunConfig, ScalingConfig, TrainingFailedError
        from ray.train.torch import TorchTrainer

        def train_loop() -> tuple[bytes, dict[str, Any]]:
            from raygraph.training.fit import fit
            from raygraph.training.models import build_model

            graph = pipeline.graph
            return fit(
                lambda: build_model(model, graph.num_features, graph.num_classes),
                settings,
                pipeline.datamodule(),
                test="test" in pipeline._plans,
                on_epoch=report,
            )

        each = resources.share_for_each(workers, gpu=gpu)
        scaling = ScalingConfig(num_workers=workers, use_gpu=gpu, resources_per_worker=each)
        trainer = TorchTrainer(
            train_loop, scaling_config=scaling, run_config=RunConfig(storage_path=storage)
        )
        start = time.perf_counter()
        try:
            result = trainer.fit().return_value
        except TrainingFailedError as error:
            raise _explain(error) from error
    if result is None:  # Ray Train returns from a run that Ctrl-C has aborted.
        raise KeyboardInterrupt
    weights, metrics = result
    return weights, {"seconds": time.perf_counter() - start, **metrics}


def _explain(error: Exception) -> RaygraphError:
    """The workers' own errors, whole: Ray Train's summary cuts out the middle of each."""
    failures = getattr(error, "worker_failures", {})
    for failure in failures.values():
        if (own := find_own_error(failure)) is not None:
            return own
    lines = [
        f"Worker {rank} failed: {type(each).__name__}: {each}" for rank, each in failures.items()
    ]
    return RaygraphError("\n".join(lines) or str(error))


@contextmanager
def _epoch_reports(epochs: int) -> Iterator[Callable[[dict[str, float]], None]]:
    """Yields a function with which a worker shows an epoch's metrics on the driver."""
    queue = Queue(actor_options={"num_cpus": 0})

    def show() -> None:
        with progress.stage("Training", epochs, "epochs", in_logs=False) as advance:
            while (metrics := queue.get()) is not None:
                epoch = metrics["epoch"]
                if epoch in (1, epochs) or epoch % max(epochs // _EPOCH_LINES, 1) == 0:
                    accuracy = metrics.get("val_accuracy")
                    progress.say(
                        f"Epoch {epoch}/{epochs}: loss {metrics['train_loss']:.3f}"
                        + ("" if accuracy is None else f", validation accuracy {accuracy:.1%}")
                        + f" ({metrics['seconds']:.1f} s)"
                    )
                advance(1)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield queue.put
    finally:
        queue.put(None)
        thread.join()
        queue.shutdown(force=True)
