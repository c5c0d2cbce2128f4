"""Ray's real autoscalers, with the provider that starts its nodes on this machine."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import ray
from ray.autoscaler._private.fake_multi_node import node_provider
from ray.autoscaler._private.util import prepare_config

from raygraph.runtime.ray import private
from tests.clusters import ended_at_exit, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(params=["v1", "v2"])
def head_without_cpus(request, tmp_path, monkeypatch):
    config = {
        "cluster_name": "test",
        "max_workers": 1,
        "auth": {},
        "provider": {
            "type": "external",
            "module": f"{node_provider.__name__}.FakeMultiNodeProvider",
            # The provider starts raylets itself, so no command is ever run on a node.
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "use_node_id_as_ip": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": {"CPU": 2}, "node_config": {}, "max_workers": 1},
        },
        "file_mounts": {},
        "cluster_synced_files": [],
        "idle_timeout_minutes": 5,
        "setup_commands": [],
        "initialization_commands": [],
    }
    for kind in ("head", "worker"):
        config |= {f"{kind}_setup_commands": [], f"{kind}_start_ray_commands": []}
    head = node_provider.FAKE_HEAD_NODE_ID
    environment = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    environment |= {"RAY_enable_autoscaler_v2": str(int(request.param == "v2"))}
    if request.param == "v2":
        config["provider"] |= {"launch_multiple": True, "head_node_id": head}
        environment |= {"RAY_CLOUD_INSTANCE_ID": head, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head}
    (tmp_path / "cluster.json").write_text(json.dumps(prepare_config(config)))
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")

    ray_command = str(Path(sys.executable).with_name("ray"))
    subprocess.run([ray_command, "get-auth-token", "--generate"], check=True, capture_output=True)
    options = ["--num-cpus=0", "--include-dashboard=false", "--port=6379"]
    # Keeps Ray from noting this as the current cluster. pytest's paths are too long for sockets.
    scratch = tempfile.TemporaryDirectory()
    options.append(f"--temp-dir={scratch.name}")
    start = [ray_command, "start", "--head", "--block", "--autoscaling-config=cluster.json"]
    with scratch, ended_at_exit([*start, *options], cwd=tmp_path, env=os.environ | environment):
        wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", 6379)) == 0)
        with ray.init("127.0.0.1:6379", log_to_driver=False):
            yield


@pytest.mark.usefixtures("head_without_cpus")
def test_planning_waits_for_a_new_node_and_says_so(numbered, tmp_path, capsys):
    from raygraph import Pipeline

    wait_until(private.has_autoscaler)  # Version 1 shows itself with its first report.
    with Pipeline(numbered, plans=tmp_path / "plans").prepare(["train"], num_actors=1):
        printed = capsys.readouterr().err
    assert "Waiting for the autoscaler to make room for 1 planning actor with 1 CPU" in printed
    assert "Plan for train: 62 nodes" in printed
