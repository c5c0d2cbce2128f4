"""Ray's real autoscalers, with the provider that starts its nodes on this machine."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import ray
import yaml
from ray.autoscaler._private.fake_multi_node import node_provider

from raygraph.cluster import resources

pytestmark = pytest.mark.slow


@pytest.fixture(params=["v1", "v2"])
def head_without_cpus(request, tmp_path, monkeypatch):
    config = yaml.safe_load(Path(node_provider.__file__).with_name("example.yaml").read_text())
    config["available_node_types"] = {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {"resources": {"CPU": 2}, "node_config": {}, "min_workers": 0, "max_workers": 1},
    }
    head = node_provider.FAKE_HEAD_NODE_ID
    environment = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    environment |= {"RAY_enable_autoscaler_v2": str(int(request.param == "v2"))}
    if request.param == "v2":
        config["provider"] |= {"launch_multiple": True, "head_node_id": head}
        environment |= {"RAY_CLOUD_INSTANCE_ID": head, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head}
    (tmp_path / "cluster.json").write_text(json.dumps(config))
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")

    ray_command = str(Path(sys.executable).with_name("ray"))
    subprocess.run([ray_command, "get-auth-token", "--generate"], check=True, capture_output=True)
    options = ["--num-cpus=0", "--include-dashboard=false", "--port=6379"]
    process = subprocess.Popen(
        [ray_command, "start", "--head", "--block", "--autoscaling-config=cluster.json", *options],
        cwd=tmp_path,
        env=os.environ | environment,
        start_new_session=True,
    )
    try:
        wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", 6379)) == 0)
        ray.init("127.0.0.1:6379", log_to_driver=False)
        yield
    finally:
        ray.shutdown()
        process.terminate()
        process.wait(60)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.mark.usefixtures("head_without_cpus")
def test_planning_waits_for_a_new_node_and_says_so(numbered, tmp_path, capsys):
    from raygraph import Pipeline

    wait_until(resources.can_grow)  # Version 1 shows itself with its first report.
    with Pipeline(numbered, plans=tmp_path / "plans").prepare(["train"]):
        printed = capsys.readouterr().err
    assert "Waiting for the autoscaler to make room for 1 planning actor with 1 CPU" in printed
    assert "Plan for train: 62 nodes" in printed
