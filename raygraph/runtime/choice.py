"""Choosing a runtime. Ray is imported only once it has been chosen."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from raygraph import progress
from raygraph.batching.executor import Executor, Threads
from raygraph.errors import RaygraphError, require_choice, require_integer
from raygraph.kernels.csr import Topology
from raygraph.runtime.interface import Runtime
from raygraph.runtime.local import LocalRuntime
from raygraph.runtime.settings import RUNTIMES


def choose_runtime(
    runtime: str | Runtime,
    *,
    workers: int = 1,
    num_actors: int | None = None,
    quiet: bool = False,
    owns_process: bool = False,
) -> Runtime:
    """The runtime of that name, not yet started. "auto" says which it takes, and why.

    Args:
        quiet: Whether a Ray that this runtime connects to keeps its output in its log files.
        owns_process: Whether the caller is a command, whose process may be tuned.
    """
    if hasattr(runtime, "launch") and not isinstance(runtime, str):
        return runtime
    require_choice("--runtime", runtime, RUNTIMES)
    if runtime == "auto":
        reason = _reason_for_ray(workers, num_actors)
        runtime = "ray" if reason else "local"
        progress.say(f"Runtime: {runtime}, {reason or 'in this process'}.")
    if runtime == "local":
        local = LocalRuntime()
        local.require(workers, {}, "worker")
        local.require(num_actors or 1, {}, "actor")
        return local
    try:
        from raygraph.runtime.ray.runtime import RayRuntime
    except ImportError as error:
        raise RaygraphError(
            f"Ray cannot be imported ({error}). Install it, or run in one process with "
            "--runtime local."
        ) from error
    return RayRuntime(quiet=quiet, owns_process=owns_process)


def _reason_for_ray(workers: int, num_actors: int | None) -> str | None:
    ray = sys.modules.get("ray")
    if os.environ.get("RAY_ADDRESS"):
        return "as RAY_ADDRESS is set"
    if ray is not None and ray.is_initialized():
        return "as this process is connected to it"
    if workers > 1:
        return f"for {workers} workers"
    if num_actors is not None:
        return f"for {progress.counted(num_actors, 'actor')}"
    return None


@contextmanager
def executor_for(
    topology: Topology,
    num_actors: int | None,
    *,
    threads: int,
    device: str | None = None,
    runtime: str | Runtime = "ray",
) -> Iterator[Executor]:
    """For work that stays in this process unless actors are asked for.

    With a torch `device`, this process computes there, or else each actor on its own GPU.
    """
    if num_actors is None:
        yield Threads(topology, threads if device is None else 1, device)
        return
    require_integer("num_actors", num_actors, minimum=1)
    chosen = choose_runtime(runtime, num_actors=num_actors)
    chosen.start()
    with chosen.executor(topology, num_actors, gpu=device is not None, seconds=0) as actors:
        yield actors
