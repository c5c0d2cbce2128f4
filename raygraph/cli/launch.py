"""Running the stock training loop on Ray Train, and showing its progress on the driver."""

import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

from ray.util.queue import Queue

from raygraph import progress
from raygraph.cli.workers import require_workers
from raygraph.errors import RaygraphError
from raygraph.pipeline import Pipeline
from raygraph.progress import counted
from raygraph.runtime.ray import resources
from raygraph.runtime.ray.session import find_own_error
from raygraph.runtime.ray.sharing import on_node
from raygraph.runtime.tuning import tune_process
from raygraph.store.location import Location
from raygraph.training.problem import Problem
from raygraph.training.settings import FitSettings, ModelSettings, described

_EPOCH_LINES = 20
_RESTARTS_WITHOUT_PROGRESS = 2

Report = Callable[[dict[str, float]], None]


@dataclass(frozen=True)
class Job:
    pipeline: Pipeline
    model: ModelSettings
    problem: Problem
    settings: FitSettings
    checkpoint: Location
    checkpoint_steps: int

    def run(self, resume: bool, report: Report) -> tuple[bytes, dict[str, Any]]:
        """On each worker."""
        tune_process()
        from raygraph.training.checkpoints import EverySoManySteps
        from raygraph.training.fit import fit
        from raygraph.training.models import build_model

        return fit(
            lambda: build_model(self.model, self.problem),
            self.settings,
            {split: self.pipeline.loader(split) for split in self.pipeline._splits},
            EverySoManySteps(self.checkpoint, self.checkpoint_steps),
            self.checkpoint if resume else None,
            report,
        )


def fit_on_workers(job: Job, workers: int, device: str) -> tuple[bytes, dict[str, Any]]:
    """Returns the best weights as a torch file, and the metrics."""
    # Ray Train notices the end of a run, or a failure, only when it polls.
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    start, restarts, last_state = time.perf_counter(), 0, None
    with _epoch_reports(job.settings.epochs) as report, tempfile.TemporaryDirectory() as storage:
        from ray.train import RunConfig, ScalingConfig, TrainingFailedError
        from ray.train.torch import TorchTrainer

        # Ray Train's own restarts would also repeat a run that has diverged, and would ask for the
        # same CPUs on a cluster that has shrunk.
        while True:
            gpu = require_workers(workers, device, "training worker")
            resume = job.checkpoint.is_file()
            verb = "resume" if resume else "train"
            progress.say(f"Starting {counted(workers, 'worker')} to {verb} {job.model.kind}.")
            each = resources.share_for_each(workers, gpu=gpu)
            trainer = TorchTrainer(
                _loop(job, resume, report),
                scaling_config=ScalingConfig(
                    num_workers=workers, use_gpu=gpu, resources_per_worker=each
                ),
                run_config=RunConfig(storage_path=storage),
            )
            free = resources.free()
            try:
                with _ctrl_c_interrupts():
                    weights, metrics = trainer.fit().return_value
                return weights, {"seconds": time.perf_counter() - start, **metrics}
            except TrainingFailedError as error:
                if (own := _own_error(error)) is not None:
                    raise own from error
                state = job.checkpoint.info().mtime_ns
                restarts, last_state = restarts + 1 if state == last_state else 1, state
                if restarts > _RESTARTS_WITHOUT_PROGRESS or _would_recur(error):
                    raise RaygraphError(_summary(error)) from error
                progress.warn(f"{_summary(error).splitlines()[0][:200]} Restarting the workers.")
                resources.await_free(free)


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


def _loop(job: Job, resume: bool, report: Report) -> Callable[[], Any]:
    def train_loop() -> Any:
        return job.run(resume, report)

    return train_loop


def _own_error(error: Exception) -> RaygraphError | None:
    failures = getattr(error, "worker_failures", {}).values()
    return next(filter(None, map(find_own_error, failures)), None)


def _would_recur(error: Exception) -> bool:
    """A lost peer, node or connection never shows as one of these."""
    faults = ArithmeticError, AttributeError, ImportError, IndexError, TypeError
    return any(isinstance(each, faults) for each in getattr(error, "worker_failures", {}).values())


def _summary(error: Exception) -> str:
    """The workers' own errors, whole: Ray Train's summary cuts out the middle of each."""
    failures = getattr(error, "worker_failures", {}).items()
    lines = [f"Worker {rank} failed: {type(each).__name__}: {each}" for rank, each in failures]
    return "\n".join(lines) or str(error)


@contextmanager
def _epoch_reports(epochs: int) -> Iterator[Report]:
    """Yields a function with which a worker shows an epoch's metrics on the driver."""
    queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": on_node()})

    def show() -> None:
        reports, shown = iter(queue.get, None), 0
        first = next(reports, None)  # A bar that counted the start-up would estimate badly.
        with progress.stage("Training", epochs, "epochs", in_logs=False) as advance:
            for metrics in chain([first], reports) if first else ():
                epoch = metrics["epoch"]
                if epoch in (1, epochs) or epoch % max(epochs // _EPOCH_LINES, 1) == 0:
                    progress.say(
                        f"Epoch {epoch}/{epochs}: loss {metrics['train_loss']:.3f}"
                        + described(metrics, "val")
                        + f" ({metrics['seconds']:.1f} s)"
                    )
                advance(int(epoch) - shown)
                shown = int(epoch)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield queue.put
    finally:
        queue.put(None)
        thread.join()
        queue.shutdown(force=True)
