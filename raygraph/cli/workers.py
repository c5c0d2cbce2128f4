"""What the commands that run on Ray share: a quiet connection, and resources for each worker."""

import logging
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module

import ray

from raygraph.runtime.ray import resources
from raygraph.runtime.ray.session import connect
from raygraph.runtime.tuning import tune_process


@contextmanager
def ray_session(*, verbose: bool, with_torch: bool = False) -> Iterator[None]:
    """Connects for the length of a command. Unless `verbose`, Ray's output stays in its logs.

    `with_torch` loads torch while Ray starts, since each of the two takes seconds.
    """
    if ray.is_initialized():
        yield
        return
    if not verbose:
        warnings.filterwarnings("ignore", module=r"ray\b")
        # `log_to_driver` does not cover the raylet's advice, such as on the number of processes.
        ray._private.worker._worker_logs_enabled = False
        logging.getLogger("ray.train").setLevel(logging.ERROR)
    tune_process()
    with ThreadPoolExecutor() as meanwhile:
        if with_torch:
            meanwhile.submit(import_module, "torch")
        connect(quiet=not verbose, tuned=True)
    try:
        yield
    finally:
        ray.shutdown()


def require_workers(count: int, device: str, noun: str) -> bool:
    """Refuses workers that can never start. Returns whether each of them takes a GPU."""
    gpu = resources.uses_gpus(device)
    resources.require(count, {"CPU": 1, "GPU": int(gpu)}, noun)
    return gpu


def planning_device(device: str) -> str:
    """Workers that are asked onto GPUs can still use a stored plan that CPUs made."""
    return "cpu" if device == "cpu" else "auto"
