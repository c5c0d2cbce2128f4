import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.clusters import ended_at_exit, wait_until
from tests.conftest import ROOT


@pytest.fixture(scope="package")
def head(tmp_path_factory):
    """The environment of a client of a real head, with token authentication on."""
    home, scripts = tmp_path_factory.mktemp("home"), Path(sys.executable).parent
    environment = os.environ | {
        "HOME": str(home),
        "PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}",
        "RAY_AUTH_MODE": "token",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    for name in ("RAY_ADDRESS", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"):
        environment.pop(name, None)
    subprocess.run(
        ["ray", "get-auth-token", "--generate"], env=environment, check=True, capture_output=True
    )
    # pytest's paths are too long for sockets.
    with tempfile.TemporaryDirectory() as scratch:
        start = ["ray", "start", "--head", "--block", "--num-cpus=2", f"--temp-dir={scratch}"]
        with ended_at_exit(start, env=environment):
            wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", 8265)) == 0)
            yield environment | {"RAY_ADDRESS": "http://127.0.0.1:8265"}


@pytest.fixture
def submit(head, record_property):
    def run(*words, succeeds=True, **variables):
        command = [
            "ray",
            "job",
            "submit",
            "--runtime-env",
            "jobs/runtime_env.yaml",
            "--",
            *map(str, words),
        ]
        done = subprocess.run(
            command, cwd=ROOT, env=head | variables, capture_output=True, text=True, timeout=600
        )
        printed = done.stdout + done.stderr
        assert (done.returncode == 0) == succeeds, printed[-6000:]
        record_property(
            "results",
            [line for line in printed.splitlines() if line.startswith(("Test ", "Baseline"))],
        )
        return printed

    return run
