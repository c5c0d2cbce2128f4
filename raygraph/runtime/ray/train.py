"""Launching training workers, and restarting them when one is lost."""

import tempfile
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from raygraph import progress
from raygraph.batching.executor import Result
from raygraph.errors import RaygraphError
from raygraph.runtime.interface import Report
from raygraph.runtime.ray import private, resources
from raygraph.runtime.ray.relay import relayed
from raygraph.runtime.ray.session import find_own_error, stay_warm
from raygraph.runtime.ray.sharing import on_node
from raygraph.runtime.tuning import heavy_module, tune_process
from raygraph.scoped import environment_defaults
from raygraph.store.location import Location

_RESTARTS_WITHOUT_PROGRESS = 2
_SECONDS_TO_FIND_ROOM = 60.0
# A lost peer, machine or connection never shows as one of these.
_RECURRING = ArithmeticError, AttributeError, ImportError, IndexError, TypeError


class _NoRoomError(Exception):
    """The workers have not started in time."""


class _FailedError(Exception):
    """Its message has the workers' own errors whole. Ray Train's cuts out the middle of each."""

    def __init__(self, error: Exception, by_rank: Mapping[int, BaseException]) -> None:
        lines = (f"Worker {k} failed: {type(each).__name__}: {each}" for k, each in by_rank.items())
        super().__init__("\n".join(lines) or str(error))
        self.causes = list(by_rank.values())


def launch(
    work: Callable[[Report, bool], Result],
    workers: int,
    gpu: bool,
    report: Report,
    checkpoint: Location,
    needed_next: Sequence[str],
) -> Result:
    restarts, last_written = 0, None
    with relayed(report) as relay:

        def train_loop() -> Result:
            tune_process()
            return work(relay, gpu)

        while True:
            least = workers, {"CPU": 1, "GPU": int(gpu)}, "training worker"
            resources.require(*least)
            resources.bring_up(*least)  # Before its machines are up, a worker's share is unknown.
            each, free = resources.share_for_each(workers, gpu=gpu), resources.free()
            try:
                if workers == 1:
                    return _in_an_actor(train_loop, each, needed_next)
                return _with_ray_train(train_loop, workers, each)
            except _NoRoomError:
                continue  # The next turn waits again, or refuses a cluster that has shrunk.
            except _FailedError as error:
                if own := next(filter(None, map(find_own_error, error.causes)), None):
                    raise own from error
                written = checkpoint.info().mtime_ns
                restarts = restarts + 1 if written == last_written else 1
                last_written = written
                would_recur = any(isinstance(cause, _RECURRING) for cause in error.causes)
                if restarts > _RESTARTS_WITHOUT_PROGRESS or would_recur:
                    raise RaygraphError(str(error)) from error
                progress.warn(f"{str(error).splitlines()[0][:200]} Restarting the workers.")
            finally:
                resources.await_free(free)


def _with_ray_train(loop: Callable[[], Result], workers: int, each: dict[str, float]) -> Result:
    # Ray Train notices the end of a run, or a failure, only when it polls.
    polling = environment_defaults({"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5"})
    with polling, tempfile.TemporaryDirectory() as storage:
        from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
        from ray.train.torch import TorchTrainer

        # Its own restarts would repeat a run that has diverged, and would ask for the same CPUs
        # on a cluster that has shrunk, for ever.
        never = FailureConfig(max_failures=0, controller_failure_limit=0, max_preemption_failures=0)
        gpu, is_one_machine = "GPU" in each, len(ray.nodes()) == 1 and not private.has_autoscaler()
        meeting = f"{storage}/{uuid.uuid4().hex}"
        trainer = TorchTrainer(
            loop,
            scaling_config=ScalingConfig(
                num_workers=workers, use_gpu=gpu, resources_per_worker=each
            ),
            torch_config=private.meeting_in_a_file(meeting, gpu=gpu) if is_one_machine else None,
            run_config=RunConfig(storage_path=storage, failure_config=never),
        )
        try:
            return trainer.fit().return_value
        except TrainingFailedError as error:
            if private.found_no_room(error):
                raise _NoRoomError from error
            raise _FailedError(error, getattr(error, "worker_failures", {})) from error


def _warm_up() -> None:
    """Ray Data's processes then start while the worker imports its libraries."""
    for _ in range(2):
        _load_ray_data.options(scheduling_strategy=on_node()).remote()


@ray.remote(num_cpus=0)
def _load_ray_data() -> None:
    heavy_module("raygraph.runtime.ray.data")
    stay_warm()


class TrainingActor:
    def run(self, loop: Callable[[], Any]) -> Any:
        return loop()


def _in_an_actor(
    loop: Callable[[], Result], each: dict[str, float], modules: Sequence[str]
) -> Result:
    """One worker has nobody to meet, and Ray Train's five helpers take longer to start than it."""
    # So it gets no idle process in which torch has already counted its threads and GPUs.
    fresh = {"env_vars": {"RAYGRAPH_PROCESS": "training"}}
    kind: Any = ray.remote(num_cpus=each["CPU"], num_gpus=each.get("GPU", 0), runtime_env=fresh)
    actor = kind(TrainingActor).remote()
    try:
        if not ray.wait([actor.run.remote(_warm_up)], timeout=_SECONDS_TO_FIND_ROOM)[0]:
            raise _NoRoomError
        call = actor.run.remote(loop)
        for name in modules:
            heavy_module(name)
        return ray.get(call)
    except RayError as error:
        cause = error.cause if isinstance(error, RayTaskError) else error
        raise _FailedError(error, {0: cause}) from error
    finally:
        ray.kill(actor)
