import os
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.clusters import ended_at_exit, wait_until
from tests.conftest import ROOT


@pytest.fixture(scope="package")
def head():
    """The environment of a client of a real head, with token authentication on."""
    scripts = Path(sys.executable).parent
    environment = os.environ | {
        "PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    environment.pop("RAY_ADDRESS", None)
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
