import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import ray
import torch
from pyarrow import csv, parquet

from raygraph import Graph, NodeWise, Pipeline, Run
from raygraph.cli import main
from raygraph.synthetic import generate_graph
from tests.clusters import ended_at_exit, processes_of, wait_until
from tests.graphs import snapshot, write_table

pytestmark = pytest.mark.usefixtures("two_cpus")
EPOCHS = 40


def kill_after_a_checkpoint(words, address):
    checkpoint = Path("run/checkpoint/last.ckpt")
    environment = os.environ | {"RAY_ADDRESS": address}
    with ended_at_exit([sys.executable, "-m", "raygraph", *words], env=environment) as driver:
        wait_until(checkpoint.exists, 200)
        for process in [*processes_of("RayTrainWorker"), driver.pid]:
            os.kill(process, signal.SIGKILL)
    wait_until(lambda: ray.available_resources().get("CPU") == 2)
    shutil.copy(checkpoint, "killed.ckpt")


@pytest.fixture(scope="module", params=["calm", pytest.param("killed", marks=pytest.mark.slow)])
def job(request, two_cpus, tmp_path_factory):
    """A run on two workers, with string ids and features far from unit size."""
    folder = tmp_path_factory.mktemp("job")
    tables = generate_graph(
        num_nodes=900, num_edges=4000, num_features=8, num_classes=3, community_size=100
    )
    names = np.array([f"node {i:04}" for i in range(900)])[::-1]
    nodes = {
        "id": names,
        "features": list(np.stack(tables.nodes["features"].to_numpy()) * 1e3 + 5e5),
        "label": np.array(["red", "green", "blue"])[tables.nodes["label"]],
        "split": tables.nodes["split"],
    }
    write_table(folder / "nodes", nodes)
    write_table(folder / "edges", {end: names[tables.edges[end]] for end in ("src", "dst")})
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["import", "--nodes", "nodes", "--edges", "edges", "--out", "graph"]) == 0
        sizes = ["--batch-size", "200", "--eval-batch-size", "400", "--epochs", str(EPOCHS)]
        flags = ["--model", "gat", "--workers", "2", *sizes]
        words = ["train", "graph", "--out", "run", *flags]
        if request.param == "killed":
            kill_after_a_checkpoint([*words, "--checkpoint-steps", "3"], two_cpus)
        assert main([*words, "--resume"]) == 0
        assert main(["predict", "run", "--out", "predictions.parquet"]) == 0
    return folder


def test_predictions_have_the_users_ids_and_labels(job):
    nodes, predictions = (
        parquet.read_table(job / name) for name in ("nodes", "predictions.parquet")
    )
    assert predictions.schema == pa.schema(
        {"id": "string", "prediction": "string", "score": "float32"}
    )
    assert predictions["id"].equals(nodes["id"])
    assert (predictions["prediction"].to_numpy() == nodes["label"].to_numpy()).mean() > 0.85
    assert all(1 / 3 <= score <= 1 for score in predictions["score"].to_pylist())


def test_the_checkpoint_is_that_of_the_best_epoch(job):
    run = Run.open(job / "run")
    metrics, model = run.metrics, run.model()
    best = max(metrics["epochs"], key=lambda epoch: (epoch["val_accuracy"], -epoch["val_loss"]))
    assert metrics["best_epoch"] == best["epoch"] < len(metrics["epochs"]) == EPOCHS

    with Pipeline(job / "graph", NodeWise(eval_batch_size=400)).prepare(["val"]) as pipeline:
        (batch,) = pipeline.loader("val")
        loss = torch.nn.functional.cross_entropy(model(batch), batch.y[batch.output_node_mask])
        assert loss.item() == pytest.approx(best["val_loss"], rel=1e-4)


def test_metrics_count_each_node_once(job):
    splits = parquet.read_table(job / "nodes")["split"].to_pylist()
    metrics = json.loads((job / "run/metrics.json").read_text())
    counts = {(epoch["train_nodes"], epoch["val_nodes"]) for epoch in metrics["epochs"]}
    assert counts == {(splits.count("train"), splits.count("val"))}
    assert metrics["test_nodes"] == splits.count("test")


def test_a_run_has_logs_a_plot_and_its_traffic(job):
    metrics = json.loads((job / "run/metrics.json").read_text())
    assert csv.read_csv(job / "run/metrics.csv").to_pylist() == metrics["epochs"]
    assert (job / "run/curves.png").read_bytes().startswith(b"\x89PNG")
    rows = metrics["features"]
    assert rows["cached_rows"] > 5 * rows["local_rows"] > rows["remote_bytes"] == 0
    assert 0 < metrics["data_wait_share"] < 1


@pytest.mark.slow
def test_a_newer_graph_is_scored_with_probabilities_and_embeddings(
    job, command, tmp_path, monkeypatch
):
    monkeypatch.setattr("raygraph.inference.whole._NODES_PER_PIECE", 256)
    nodes = parquet.read_table(job / "nodes").take(np.arange(700)[::-1].copy())
    Graph.from_tables(
        nodes.select(["id", "features"]), job / "edges", tmp_path / "g", drop_dangling=True
    )
    flags = "--graph", tmp_path / "g", "--probabilities", "--embeddings", "--workers", 2
    command("predict", job / "run", "--out", tmp_path / "out", *flags)
    found = parquet.read_table(tmp_path / "out")
    assert found["id"].equals(nodes["id"])
    assert (found["prediction"].to_numpy() == nodes["label"].to_numpy()).mean() > 0.8
    shares = np.stack(found["probabilities"].to_numpy())
    assert (
        np.array(["blue", "green", "red"])[shares.argmax(1)].tolist()
        == found["prediction"].to_pylist()
    )
    np.testing.assert_allclose(shares.max(1), found["score"])
    assert np.stack(found["embedding"].to_numpy()).shape == (700, 128)


def test_resuming_a_finished_run_checks_its_flags_and_changes_nothing(job, command, refusal):
    before = snapshot(job)
    words = ["train", job / "graph", "--out", job / "run", "--resume", "--model", "gat"]
    assert "has batch_size 200 and not 1024" in refusal(*words, "--batch-size", 1024)
    assert "finished already" in command(*words, "--batch-size", 200)
    assert snapshot(job) == before


def test_info_describes_the_store_and_its_plans(job, command):
    facts = json.loads(command("info", job / "graph", "--json"))
    edges = parquet.read_table(job / "edges").to_pylist()
    pairs = {pair for e in edges for pair in ((e["src"], e["dst"]), (e["dst"], e["src"]))}
    assert (facts["num_nodes"], facts["num_edges"]) == (900, len(pairs))
    assert [plan["split"] for plan in facts["plans"]] == ["train", "val"]
    text = command("info", job / "graph")
    assert "3 classes: blue 33.3%, green 33.3%, red 33.3%" in text
    (nodes,), train = facts["node_types"], facts["plans"][0]
    assert f"{nodes['splits']['train']['nodes']} outputs in 3 batches" in text
    assert nodes["in_degree"]["mean"] == pytest.approx(len(pairs) / 900)
    assert (nodes["partition_sizes"], 1 < train["overlap"] <= 3) == ([450, 450], True)


def test_plans_can_be_made_ahead_and_elsewhere(job, command, tmp_path):
    before = snapshot(job)
    command("plan", job / "graph", "--plans", tmp_path, "--splits", "val", "--alpha", 0.5)
    (plan,) = json.loads(command("info", job / "graph", "--plans", tmp_path, "--json"))["plans"]
    assert (plan["split"], plan["settings"]["alpha"]) == ("val", 0.5)
    assert snapshot(job) == before


@pytest.mark.parametrize(
    ("flags", "expected"),
    [(["--workers", 3], "3 training workers with 1 CPU each"), (["--device", "gpu"], "0 GPU")],
)
def test_workers_that_can_never_start_are_refused(job, refusal, tmp_path, flags, expected):
    assert expected in refusal("train", job / "graph", "--out", tmp_path / "run", *flags)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_run_that_diverges_fails_and_keeps_the_earlier_one(job, refusal):
    before = snapshot(job / "run")
    flags = ["--overwrite", "--model", "gcn", "--lr", "1e30", "--epochs", 5, "--plans", job / "p"]
    assert "training has diverged" in refusal("train", job / "graph", "--out", job / "run", *flags)
    assert snapshot(job / "run") == before


@pytest.mark.slow
def test_a_fault_in_the_code_ends_the_run_without_a_restart(job, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("raygraph.runtime.ray.train.tune_process", lambda: len(0))
    assert (
        main(
            ["train", str(job / "graph"), "--out", str(tmp_path / "run"), "--plans", str(job / "p")]
        )
        == 1
    )
    printed = capsys.readouterr().err
    assert "Worker 0 failed: TypeError" in printed
    assert "Restarting" not in printed


def test_predict_refuses_another_graph_or_file(job, refusal, numbered, tmp_path):
    before = snapshot(job)
    flags = ["--out", tmp_path / "out", "--graph", numbered.path]
    assert "other features than the run was trained on" in refusal("predict", job / "run", *flags)
    for name in ("nodes", "run/metrics.json"):
        assert "holds something other" in refusal("predict", job / "run", "--out", job / name)
    assert "is a folder" in refusal("predict", job / "run", "--out", job)
    assert snapshot(job) == before


@pytest.mark.slow
@pytest.mark.parametrize("job", ["killed"], indirect=True)
def test_a_killed_run_on_two_workers_resumes(job):
    saved, epochs = torch.load(job / "killed.ckpt"), Run.open(job / "run").metrics["epochs"]
    assert 0 < saved["global_step"] < 2 * EPOCHS - 16
    assert epochs[: len(saved["progress"][0])] == saved["progress"][0]
    assert [epoch["epoch"] for epoch in epochs] == list(range(1, EPOCHS + 1))
