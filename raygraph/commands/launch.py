"""Running the stock training loop on Ray Train, and showing its progress on the driver."""

import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from ray.util.queue import Queue

from raygraph import progress
from raygraph.cluster import resources
from raygraph.cluster.session import find_own_error
from raygraph.errors import RaygraphError
from raygraph.pipeline import Pipeline
from raygraph.progress import counted
from raygraph.training.settings import FitSettings, ModelSettings

_EPOCH_LINES = 20


def fit_on_workers(
    pipeline: Pipeline, model: ModelSettings, settings: FitSettings, workers: int, gpu: bool
) -> tuple[bytes, dict[str, Any]]:
    """Returns the best weights as a torch file, and the metrics."""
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
                test="test" in pipeline._splits,
                on_epoch=report,
            )

        each = resources.share_for_each(workers, gpu=gpu)
        scaling = ScalingConfig(num_workers=workers, use_gpu=gpu, resources_per_worker=each)
        trainer = TorchTrainer(
            train_loop, scaling_config=scaling, run_config=RunConfig(storage_path=storage)
        )
        start = time.perf_counter()
        try:
            with _ctrl_c_interrupts():
                weights, metrics = trainer.fit().return_value
        except TrainingFailedError as error:
            raise _explain(error) from error
    return weights, {"seconds": time.perf_counter() - start, **metrics}


@contextmanager
def _ctrl_c_interrupts() -> Iterator[None]:
    """Ray Train takes over Ctrl-C for good, and exits with status 0 once it has aborted."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as exit:
        raise KeyboardInterrupt from exit
    finally:
        if signal.getsignal(signal.SIGINT) is not handler:
            signal.signal(signal.SIGINT, handler)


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
        reports = iter(queue.get, None)
        first = next(reports, None)  # A bar that counted the start-up would estimate badly.
        with progress.stage("Training", epochs, "epochs", in_logs=False) as advance:
            for metrics in chain([first], reports) if first else ():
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
