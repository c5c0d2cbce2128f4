"""Ray's real autoscalers, with the provider that starts its nodes on this machine."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

import pytest
import ray
from ray.autoscaler._private.fake_multi_node import node_provider
from ray.autoscaler._private.util import prepare_config
from ray.train import ScalingConfig

from raygraph import Graph, Pipeline, RaygraphError, train
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.ray import private, resources
from tests.clusters import ended_at_exit, node_of, wait_until
from tests.conftest import ROOT
from tests.graphs import generated_tables

pytestmark = pytest.mark.slow


@pytest.fixture(params=["v1", "v2"])
def head_without_cpus(request, tmp_path, monkeypatch):
    config = {
        "cluster_name": "test",
        "max_workers": 3,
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
            "worker": {"resources": {"CPU": 2}, "node_config": {}, "max_workers": 3},
        },
        "file_mounts": {},
        "cluster_synced_files": [],
        "idle_timeout_minutes": 0.2,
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
    with head_node(["--num-cpus=0", f"--autoscaling-config={tmp_path}/cluster.json"], environment):
        wait_until(private.has_autoscaler)  # Version 1 shows itself with its first report.
        yield request.param


@contextmanager
def head_node(options, variables):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        command = str(Path(sys.executable).with_name("ray"))
        subprocess.run([command, "get-auth-token", "--generate"], check=True, capture_output=True)
        # Or Ray would note it as the current cluster. pytest's paths are too long for sockets.
        scratch = tempfile.TemporaryDirectory()
        start = [command, "start", "--head", "--block", "--include-dashboard=false", "--port=6379"]
        start += [*options, f"--temp-dir={scratch.name}"]
        with scratch, ended_at_exit(start, env=os.environ | variables):
            wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", 6379)) == 0)
            with ray.init("127.0.0.1:6379", log_to_driver=False):
                yield


def workers_up():
    return {node["NodeID"] for node in ray.nodes() if node["Alive"] and "CPU" in node["Resources"]}


def test_features_go_to_the_workers_node_and_other_nodes_leave(
    head_without_cpus, numbered, tmp_path, capsys
):
    scaling = ScalingConfig(num_workers=2)
    with Pipeline(numbered, plans=tmp_path, cache_bytes=0) as pipeline:
        pipeline.prepare(["train"], scaling_config=scaling, num_actors=1)
        assert "Waiting for the autoscaler to make room for 2 training" in capsys.readouterr().err
        (host,) = {node_of(actor) for actor in pipeline._features.actors}
        assert host in workers_up()
        # Work that is worth six cores.
        with choose_runtime("ray").executor(numbered._store, None, gpu=False, seconds=1800):
            wait_until(lambda: len(workers_up()) == 3)
        assert sum(batch.batch_size for batch in pipeline.loader("train")) == 62
        wait_until(lambda: workers_up() == {host}, 120)
    if head_without_cpus == "v2":
        with pytest.raises(
            RaygraphError, match=r"never run 1 training worker with 1 CPU and 1 GPU"
        ):
            train(numbered, tmp_path / "run", device="gpu")


def test_an_import_gets_a_node(head_without_cpus, tmp_path):
    graph = Graph.from_tables(*generated_tables(tmp_path, 300), tmp_path / "graph", num_actors=4)
    assert (graph.num_nodes, len(workers_up()) > 0) == (300, True)


def test_a_fixed_kuberay_cluster_that_is_too_small_is_refused(numbered, tmp_path):
    """With the variables that KubeRay gives each pod, Ray runs an autoscaler that only watches."""
    pod = {"RAY_USAGE_STATS_KUBERAY_IN_USE": "1", "RAY_CLOUD_INSTANCE_ID": "head-pod"}
    with head_node(["--num-cpus=1"], pod | {"RAY_NODE_TYPE_NAME": "headgroup"}):
        with pytest.raises(RaygraphError, match=r"can never run 2 training workers .* room for 1"):
            train(numbered, tmp_path / "run", workers=2)
        assert not (tmp_path / "run").exists()


def test_a_pod_that_is_being_replaced_is_waited_for():
    pod = {"RAY_USAGE_STATS_KUBERAY_IN_USE": "1", "RAY_NODE_TYPE_NAME": "group"}
    join = [Path(sys.executable).with_name("ray"), "start", "--block", "--num-cpus=1"]

    def worker(name):
        variables = os.environ | pod | {"RAY_CLOUD_INSTANCE_ID": name}
        variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"  # Without it, no node may join.
        addresses = "--address=127.0.0.1:6379", "--node-ip-address=127.0.0.1"
        return ended_at_exit([*join, *addresses], env=variables)

    with (
        head_node(["--num-cpus=1"], pod | {"RAY_CLOUD_INSTANCE_ID": "head"}),
        ThreadPoolExecutor(1) as pool,
    ):
        with worker("first"):
            wait_until(lambda: len(workers_up()) == 2)
        wait_until(lambda: len(workers_up()) == 1, 120)
        waiting = pool.submit(resources.bring_up, 2, {"CPU": 1}, "worker")
        assert not wait([waiting], timeout=20).done
        with worker("second"):
            assert set(waiting.result(60)) == workers_up()


@pytest.mark.parametrize("workers", [1, 2])
def test_training_is_refused_once_the_cluster_has_shrunk_under_its_start(
    numbered, tmp_path, monkeypatch, workers
):
    """Left to itself, Ray Train would go on asking for the workers for ever."""
    monkeypatch.setenv("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "3")
    monkeypatch.setattr("raygraph.runtime.ray.train._SECONDS_TO_FIND_ROOM", 3)
    require, starts = resources.require, []

    def gone_at_the_start(count, *, gpu):
        starts.append(count)
        if len(starts) == 2:  # After one time-out it has waited again.
            monkeypatch.setattr(resources, "require", lambda count, *what: require(9, *what))
        return {"CPU": 9}

    monkeypatch.setattr(resources, "share_for_each", gone_at_the_start)
    with head_node(["--num-cpus=2"], {}), pytest.raises(RaygraphError, match="can never run"):
        train(numbered, tmp_path / "run", model="sage", workers=workers)
    assert starts == [workers] * 2


def test_ray_client_is_refused(numbered):
    script = "import ray, raygraph, sys; ray.init('ray://127.0.0.1:10001')\n"
    script += "raygraph.Pipeline(sys.argv[1]).prepare()"
    with head_node(["--num-cpus=1", "--ray-client-server-port=10001"], {}):
        wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", 10001)) == 0)
        words = [sys.executable, "-c", script, numbered.path]
        variables = os.environ | {"RAY_AUTH_MODE": "token"}
        done = subprocess.run(words, env=variables, capture_output=True, text=True, timeout=150)
    assert "RaygraphError: This process is connected through Ray Client" in done.stderr
