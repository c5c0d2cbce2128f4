"""Attaching to a running Ray cluster, or starting a private one."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

import ray
from ray.exceptions import RayTaskError

from raygraph import progress
from raygraph.errors import RaygraphError
from raygraph.runtime.ray import private
from raygraph.runtime.tuning import tune_process
from raygraph.scoped import environment_defaults, handler_kept

_WARM_SECONDS = 120.0
_owned: list[tuple[threading.Timer, ray.ObjectRef]] = []


Value = TypeVar("Value")


class InObjectStore(Generic[Value]):
    """A value from this process's memory, whose arrays others map from the object store."""

    def __init__(self, value: Value) -> None:
        self._reference = ray.put(value)

    def get(self) -> Value:
        return ray.get(self._reference)


def connect(*, quiet: bool = False, tuned: bool = False) -> bool:
    """Uses the current connection, else `RAY_ADDRESS`, else a new Ray on the loopback address.

    The options are for commands. With `quiet`, Ray's and the workers' output stays in Ray's log
    files. With `tuned`, every process of a new Ray gets `tune_process`. Returns whether the
    connection is new.
    """
    if ray.is_initialized():
        if private.is_client():
            raise RaygraphError(
                "This process is connected through Ray Client (ray://), and raygraph has to run on "
                "the cluster itself. Use `ray job submit -- python your_script.py`."
            )
        return False
    options: dict[str, Any] = {"log_to_driver": not quiet, "logging_level": logging.WARNING}
    address = os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        hook = _set_up_tuned_process if tuned else _set_up_process
        options["runtime_env"] = {"worker_process_setup_hook": f"{__name__}.{hook.__name__}"}
        _start_local(options, quiet)
    elif "://" in address:
        raise RaygraphError(
            f"RAY_ADDRESS is {address}, which is for submitting jobs, and raygraph has to run on "
            "the cluster itself. Use `ray job submit -- raygraph ...`, or unset RAY_ADDRESS."
        )
    else:
        try:
            _init(address, options)
        except ConnectionError as error:
            raise RaygraphError(
                f"No Ray cluster answers at RAY_ADDRESS={address}. Start it, or unset RAY_ADDRESS."
            ) from error
    return True


def _start_local(options: dict[str, Any], quiet: bool) -> None:
    progress.say("Starting a local Ray.")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    for_its_processes = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "TORCH_CPP_LOG_LEVEL": "ERROR",
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # Only clouds preempt.
    }
    if sys.platform != "win32":
        for_its_processes |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    # The dashboard slows the start, but without it Ray Train keeps warning whoever sees its logs.
    # Ray names a port for it even when it is off, and the default one may be another cluster's.
    dashboard = {"include_dashboard": not quiet, "dashboard_port": 0 if quiet else None}
    with private.on_loopback(), environment_defaults(for_its_processes):
        _init("local", options | dashboard)


def _init(address: str, options: dict[str, Any]) -> None:
    with handler_kept(signal.SIGTERM):  # Ray's own answers with a native stack dump.
        ray.init(address, **options)


def _set_up_process() -> None:
    """Without an address, Ray Train looks its controller up in the cluster of the last `ray start`.

    It stalls if that cluster is gone, and takes the controller for dead if that cluster is up.
    """
    os.environ["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address


def _set_up_tuned_process() -> None:
    _set_up_process()
    tune_process()


def stay_warm() -> None:
    """Keeps this task's process for a while, so that the next epoch's tasks need no new one.

    Ray ends a surplus worker after a second of idleness, unless it owns an object.
    """
    for earlier, _ in list(_owned):
        earlier.cancel()
    timer = threading.Timer(_WARM_SECONDS, _owned.clear)
    timer.daemon = True
    _owned[:] = [(timer, ray.put(None))]
    timer.start()


def scratch_folder(name: str) -> Path:
    """A folder on this machine's disk, beside the cluster's logs and spilled objects."""
    return Path(private.session_folder(), "raygraph", name)


@contextmanager
def own_errors() -> Iterator[None]:
    """Raises a `RaygraphError` from a task or an actor as itself, without Ray's wrapping."""
    try:
        yield
    except RayTaskError as error:
        if (own := find_own_error(error)) is not None:
            raise own from error
        raise


def result_of(call: ray.ObjectRef) -> Any:
    with own_errors():
        return ray.get(call)


def find_own_error(error: BaseException | None) -> RaygraphError | None:
    while error is not None:
        if isinstance(error, RayTaskError):
            error = error.cause
        elif isinstance(error, RaygraphError):
            return error
        else:
            error = error.__cause__
    return None
