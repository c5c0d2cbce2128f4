"""Kills in the middle of a run, on three nodes that share a disk."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import ray
import torch

from raygraph import Graph, NodeWise
from raygraph.batching.executor import Threads
from raygraph.batching.plans import PlanRequest
from raygraph.runtime.ray.actors import Actors
from raygraph.store.location import Location
from tests.clusters import ended_at_exit, private_mounts, processes_of, three_nodes, wait_until
from tests.conftest import ROOT
from tests.graphs import generated_tables

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
FLAGS = [
    "--batching=neighbor",
    "--batch-size=60",
    "--epochs=8",
    "--checkpoint-steps=3",
    "--dropout=0.5",
]


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    return Graph.from_tables(*generated_tables(folder, 1500), folder / "graph", partitions=3)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with three_nodes(tmp_path_factory.mktemp("nodes")) as cluster:
        yield cluster


def after_a_checkpoint(run):
    file = run / "checkpoint/last.ckpt"
    before = file.exists() and file.stat().st_mtime_ns
    wait_until(lambda: file.exists() and file.stat().st_mtime_ns != before, 300)


def counts(run):
    epochs = json.loads((run / "metrics.json").read_text())["epochs"]
    return [(each["epoch"], each["train_nodes"], each["val_nodes"]) for each in epochs]


def each_node_once(graph):
    store = graph._store
    sizes = [len(store.labelled(store.nodes, split)) for split in ("train", "val")]
    return [(epoch, *sizes) for epoch in range(1, 9)]


def test_a_killed_compute_actor_changes_no_plan(cluster, graph, tmp_path):
    request = PlanRequest.of(graph._store, NodeWise(batch_size=20), "train")
    root = Location.of(tmp_path)
    with closing(Actors(graph._store, 2)) as actors, ThreadPoolExecutor() as pool:
        actors.await_all()
        victim = actors._actors[0]
        process = ray.get(victim.__ray_call__.remote(lambda _: os.getpid()))
        victim.__ray_call__.options(max_task_retries=0).remote(lambda _: time.sleep(60))
        planned = pool.submit(request.build, actors, root / "a")
        time.sleep(2)
        assert not planned.done()
        os.kill(process, signal.SIGKILL)
        digest = planned.result().digest
    assert digest == request.build(Threads(graph._store.topology(), 1), root / "b").digest


def test_an_interrupted_run_resumes_on_another_number_of_workers(
    cluster, graph, tmp_path, command, refusal
):
    words = ["train", graph.path, "--out", tmp_path, *FLAGS]
    with ended_at_exit(
        [sys.executable, "-m", "raygraph", *map(str, words), "--workers", "2"]
    ) as job:
        after_a_checkpoint(tmp_path)
        after_a_checkpoint(tmp_path)
        job.kill()
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["checkpoint"]
    assert torch.load(tmp_path / "checkpoint/last.ckpt", weights_only=True)["global_step"] % 8
    assert "Pass --resume" in refusal(*words)
    assert "has lr 0.01 and not 0.1" in refusal(*words, "--resume", "--lr", 0.1)
    command(*words, "--resume", "--workers", 1)
    assert counts(tmp_path) == each_node_once(graph)
    assert not (tmp_path / "checkpoint").exists()


def test_ray_trains_own_restart_resumes_a_users_script(cluster, graph, tmp_path):
    words = [
        sys.executable,
        ROOT / "jobs/lightning_loop.py",
        graph.path,
        "--storage",
        tmp_path,
        "--epochs",
        "90",
    ]
    with ended_at_exit(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as job:
        wait_until(lambda: list(tmp_path.rglob("last.ckpt")), 300)
        time.sleep(1)
        os.kill(processes_of("RayTrainWorker")[0], signal.SIGKILL)
        printed = job.communicate(timeout=400)[0]
    assert job.returncode == 0, printed[-3000:]
    assert "Restored all states" in printed


def test_a_path_that_a_node_cannot_see_is_refused(cluster, graph, tmp_path, refusal):
    # As `Cluster.add_node` does: `ray start` joins no cluster that is held to the loopback address.
    node = (
        "import signal, ray; own = ray._private;"
        f"options = own.parameter.RayParams(gcs_address='{cluster.address}', num_cpus=0,"
        "node_ip_address='127.0.0.1', object_store_memory=100 << 20, no_monitor=True);"
        "node = own.node.Node(options, head=False); signal.pause()"
    )
    hide = f'mount -t tmpfs none {tmp_path} && exec {sys.executable} -c "$0"'
    with ended_at_exit([*private_mounts(), "sh", "-c", hide, node]):
        wait_until(lambda: sum(node["Alive"] for node in ray.nodes()) == 4)
        assert "cannot see" in refusal("train", graph.path, "--out", tmp_path / "run")
        hidden = Graph.from_tables(*generated_tables(tmp_path, 300), tmp_path / "graph")
        assert f"cannot see {hidden.path}, which is for the graph" in refusal("plan", hidden.path)
    assert not (tmp_path / "run").exists()
    wait_until(lambda: sum(node["Alive"] for node in ray.nodes()) == 3)


def test_a_single_worker_restarts_after_a_kill(cluster, graph, tmp_path, command):
    def disturb():
        after_a_checkpoint(tmp_path / "run")
        os.kill(processes_of("TrainingActor")[-1], signal.SIGKILL)

    with ThreadPoolExecutor() as pool:
        disturbed = pool.submit(disturb)
        command("train", graph.path, "--out", tmp_path / "run", "--runtime", "ray", *FLAGS)
        disturbed.result(0)
    assert counts(tmp_path / "run") == each_node_once(graph)


def test_kills_of_a_feature_actor_a_trainer_and_a_node_change_no_weight(
    cluster, graph, tmp_path, command, capsys
):
    calm, rough = tmp_path / "calm", tmp_path / "rough"
    command("train", graph.path, "--out", calm, "--workers", 2, *FLAGS)

    def disturb():
        for kind in ("PartitionActor", "RayTrainWorker"):
            after_a_checkpoint(rough)
            os.kill(processes_of(kind)[-1], signal.SIGKILL)
        time.sleep(3)
        after_a_checkpoint(rough)
        actors = ray._private.state.actors().values()
        busy = {
            a["Address"]["NodeID"]
            for a in actors
            if "RayTrainWorker" in a["ActorClassName"] and a["State"] == "ALIVE"
        }
        cluster.remove_node(next(node for node in cluster.worker_nodes if node.node_id in busy))

    with ThreadPoolExecutor() as pool:
        disturbed = pool.submit(disturb)
        command("train", graph.path, "--out", rough, "--workers", 2, *FLAGS)
        disturbed.result(0)
    assert counts(rough) == each_node_once(graph)
    found, expected = (torch.load(run / "best.pt") for run in (rough, calm))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    last = (json.loads((run / "metrics.json").read_text())["epochs"][-1] for run in (rough, calm))
    assert len({epoch["val_loss"] for epoch in last}) == 1
