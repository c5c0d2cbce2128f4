"""Clusters of several Ray nodes on this machine."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest
import ray
from ray.cluster_utils import Cluster

from tests.conftest import ROOT


@contextmanager
def three_nodes(folder, cpus=(1, 1, 1)):
    """Each has a cache folder of its own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        patch.setenv("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
        patch.delenv("RAY_OVERRIDE_RESOURCES", raising=False)
        cluster = Cluster()
        try:
            for number, count in enumerate(cpus):
                patch.setenv("RAYGRAPH_CACHE", str(folder / f"cache-{number}"))
                cluster.add_node(
                    num_cpus=count, object_store_memory=300 << 20, include_dashboard=False
                )
            patch.setenv("RAY_ADDRESS", cluster.address)
            ray.init(cluster.address, log_to_driver=False)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def node_of(actor):
    return ray.get(actor.__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id()))


@contextmanager
def ended_at_exit(command, **options):
    """A process, and all that it starts in its session."""
    process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def processes_of(kind):
    """The ids of this cluster's living actors of a class."""
    actors = ray._private.state.actors().values()
    return [a["Pid"] for a in actors if kind in a["ActorClassName"] and a["State"] == "ALIVE"]


def private_mounts():
    """The start of a command that may mount, seen by itself alone."""
    words = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*words, "true"]).returncode:
        pytest.skip("needs unshare and user namespaces")
    return words
