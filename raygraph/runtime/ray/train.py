"""Launching workers with Ray Train, and restarting them when one is lost."""

import tempfile
import uuid
from collections.abc import Callable
from typing import Any

import ray

from raygraph import progress
from raygraph.batching.executor import Result
from raygraph.errors import RaygraphError
from raygraph.runtime.interface import Report
from raygraph.runtime.ray import private, resources
from raygraph.runtime.ray.relay import relayed
from raygraph.runtime.ray.session import find_own_error
from raygraph.runtime.tuning import tune_process
from raygraph.scoped import environment_defaults
from raygraph.store.location import Location

_RESTARTS_WITHOUT_PROGRESS = 2


def launch(
    work: Callable[[Report, bool], Result],
    workers: int,
    gpu: bool,
    report: Report,
    checkpoint: Location,
) -> Result:
    # Ray Train notices the end of a run, or a failure, only when it polls.
    polling = environment_defaults({"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5"})
    restarts, last_written = 0, None
    with polling, relayed(report) as relay, tempfile.TemporaryDirectory() as storage:
        from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
        from ray.train.torch import TorchTrainer

        # Ray Train's own restarts would also repeat a run that has diverged, and would ask for the
        # same CPUs on a cluster that has shrunk, for ever.
        never = FailureConfig(max_failures=0, controller_failure_limit=0, max_preemption_failures=0)
        while True:
            least = workers, {"CPU": 1, "GPU": int(gpu)}, "training worker"
            resources.require(*least)
            resources.bring_up(*least)  # Before its machines are up, a worker's share is unknown.
            each = resources.share_for_each(workers, gpu=gpu)
            trainer = TorchTrainer(
                _train_loop(work, relay, gpu),
                scaling_config=ScalingConfig(
                    num_workers=workers, use_gpu=gpu, resources_per_worker=each
                ),
                torch_config=private.meeting_in_a_file(f"{storage}/{uuid.uuid4().hex}", gpu=gpu)
                if len(ray.nodes()) == 1 and not private.has_autoscaler()
                else None,
                run_config=RunConfig(storage_path=storage, failure_config=never),
            )
            free = resources.free()
            try:
                return trainer.fit().return_value
            except TrainingFailedError as error:
                if (own := _own_error(error)) is not None:
                    raise own from error
                if private.found_no_room(error):  # The next turn waits again, or refuses.
                    continue
                written = checkpoint.info().mtime_ns
                restarts = restarts + 1 if written == last_written else 1
                last_written = written
                if restarts > _RESTARTS_WITHOUT_PROGRESS or _would_recur(error):
                    raise RaygraphError(_summary(error)) from error
                progress.warn(f"{_summary(error).splitlines()[0][:200]} Restarting the workers.")
            finally:
                resources.await_free(free)


def _train_loop(work: Callable[[Report, bool], Any], relay: Report, gpu: bool) -> Callable[[], Any]:
    def train_loop() -> Any:
        tune_process()
        return work(relay, gpu)

    return train_loop


def _own_error(error: Exception) -> RaygraphError | None:
    failures = getattr(error, "worker_failures", {}).values()
    return next(filter(None, map(find_own_error, failures)), None)


def _would_recur(error: Exception) -> bool:
    """A lost peer, machine or connection never shows as one of these."""
    faults = ArithmeticError, AttributeError, ImportError, IndexError, TypeError
    return any(isinstance(each, faults) for each in getattr(error, "worker_failures", {}).values())


def _summary(error: Exception) -> str:
    """The workers' own errors, whole: Ray Train's summary cuts out the middle of each."""
    failures = getattr(error, "worker_failures", {}).items()
    lines = [f"Worker {rank} failed: {type(each).__name__}: {each}" for rank, each in failures]
    return "\n".join(lines) or str(error)
