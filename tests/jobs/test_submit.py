"""Each script in jobs/, through `ray job submit`."""

import json
import re

import pytest
from pyarrow import parquet

from benchmarks.signals import write_los_loop, write_w_maze
from raygraph import Graph, Run
from tests.graphs import acm_schema, generated_tables

pytestmark = [pytest.mark.slow, pytest.mark.timeout(700)]


def figure(name, printed):
    return float(re.search(rf"^{name}.*: ([\d.]+)", printed, re.MULTILINE)[1])


def test_the_main_job(submit, tmp_path):
    nodes, edges = generated_tables(tmp_path)
    submit(
        "sh", "jobs/tables_to_predictions.sh", nodes, edges, tmp_path, "--epochs", 8, "--workers", 2
    )
    found, given = parquet.read_table(tmp_path / "predictions.parquet"), parquet.read_table(nodes)
    assert (found["prediction"].to_numpy() == given["label"].to_numpy()).mean() > 0.8
    assert len(json.loads((tmp_path / "run/metrics.json").read_text())["epochs"]) == 8


def test_a_wrong_token_and_an_output_that_would_be_lost_are_refused(submit, tmp_path):
    assert "uthentic" in submit("true", succeeds=False, RAY_AUTH_TOKEN="not the token")
    nodes, edges = generated_tables(tmp_path)
    printed = submit("sh", "jobs/tables_to_predictions.sh", nodes, edges, "out", succeeds=False)
    assert "which is deleted with the job" in printed


@pytest.mark.parametrize("script", ["torch_loop", "lightning_loop"])
def test_a_users_own_model(submit, tmp_path, script):
    graph = Graph.from_tables(*generated_tables(tmp_path), tmp_path / "graph")
    storage = ["--storage", tmp_path / "kept"] * (script == "lightning_loop")
    printed = submit("python", f"jobs/{script}.py", graph.path, "--epochs", 10, *storage)
    assert figure("Test accuracy", printed) > 80
    assert len(list(tmp_path.rglob("last.ckpt"))) == bool(storage)


def test_nodes_of_acm(submit, real_data, tmp_path):
    graph = Graph.from_schema(acm_schema(real_data, tmp_path), tmp_path / "graph")
    assert (
        figure("Test accuracy", submit("python", "jobs/heterogeneous_nodes.py", graph.path)) >= 85
    )


def test_links_of_collegemsg(submit, real_data, tmp_path):
    graph = Graph.from_tables(None, real_data / "collegemsg/CollegeMsg.txt.gz", tmp_path / "graph")
    printed = submit("python", "jobs/link_prediction.py", graph.path)
    assert figure("Test ROC AUC", printed) > figure("Baseline", printed) > 0.6


def test_position_in_the_w_maze(submit, real_data, tmp_path):
    printed = submit("python", "jobs/decode_position.py", real_data / "w_maze", tmp_path)
    assert figure("Test error", printed) < 0.6 * figure("Baseline", printed)


def test_a_forecast_and_a_decoding_on_two_workers(submit, real_data, tmp_path):
    for name, write in (("forecast", write_los_loop), ("decode", write_w_maze)):
        flags = write(real_data, tmp_path).split()
        submit("python", "-m", "raygraph", "run", *flags, "--workers", 2, "--out", tmp_path / name)
    forecast, decoded = (Run.open(tmp_path / f"{name}/run") for name in ("forecast", "decode"))
    assert forecast.metrics["test_rmse_by_horizon"][2] < 5.4
    assert forecast.metrics["epochs"][0]["train_nodes"] == 207 * 1410
    assert decoded.metrics["test_mae"] < 34.3
