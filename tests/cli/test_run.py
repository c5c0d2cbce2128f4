"""`raygraph run`, and the choice of a runtime."""

import os
import subprocess
import sys

import pytest
from pyarrow import parquet

import raygraph
from raygraph.cli import main
from raygraph.runtime.choice import choose_runtime
from tests.clusters import ended_at_exit, wait_until
from tests.graphs import generated_tables, snapshot

WITHOUT_RAY = "import sys; sys.modules['ray'] = None; from raygraph.cli import main; exit(main())"


@pytest.fixture
def words(tmp_path):
    nodes, edges = generated_tables(tmp_path, 600)
    tables = ["--nodes", str(nodes), "--edges", str(edges)]
    return ["run", *tables, "--out", str(tmp_path / "job"), "--hidden=16", "--batch-size=100"]


@pytest.fixture
def said(capsys):
    def run(*words):
        assert main(words) == 0
        return "".join(capsys.readouterr())

    return run


def test_it_is_the_three_commands(words, tmp_path, command):
    command(*words, "--epochs=3", "--probabilities", "--partitions=3")
    command("import", *words[1:5], "--out", tmp_path / "graph", "--partitions=3")
    command("train", tmp_path / "graph", "--out", tmp_path / "run", *words[7:], "--epochs=3")
    command("predict", tmp_path / "run", "--out", tmp_path / "out", "--probabilities")
    found = parquet.read_table(tmp_path / "job/predictions.parquet")
    assert found.equals(parquet.read_table(tmp_path / "out"))
    assert raygraph.Graph.open(tmp_path / "job/graph").describe()["num_partitions"] == 3


def test_the_same_command_does_only_what_is_left(words, tmp_path, said):
    job, words = tmp_path / "job", [*words, "--epochs=2"]
    assert "Runtime: local" in said(*words)
    finished = snapshot(job)
    again = said(*words)
    assert all(f"{stage} already" in again for stage in ("imported", "finished", "600 nodes"))
    assert "Wrote" not in again
    (job / "predictions.parquet").unlink()
    assert "Epoch" not in said(*words)
    assert snapshot(job) == finished
    assert "Epoch" not in said(*words, "--embeddings")
    assert "embedding" in parquet.read_schema(job / "predictions.parquet").names


def test_it_prints_the_metric_that_chose_the_epoch_and_warns_of_a_misleading_name(
    words, tmp_path, said
):
    printed = said(*words, "--epochs=1", "--metric=macro_f1")
    assert printed.count("validation macro F1") == 2
    assert "validation accuracy" not in printed
    printed = said("predict", str(tmp_path / "job/run"), "--out", str(tmp_path / "out.CSV"))
    assert "out.CSV will be Parquet" in printed
    assert parquet.read_metadata(tmp_path / "out.CSV").num_rows == 600


def test_no_stage_is_kept_for_other_tables_or_flags(words, tmp_path, said, refusal):
    job, nodes, words = tmp_path / "job", tmp_path / "nodes.parquet", [*words, "--epochs=2"]
    said(*words)
    os.utime(nodes, (0, 0))
    assert "is what these tables give" in said(*words)
    assert "imported already" in said(*words)
    assert "began with: --hidden 16" in said(*(word for word in words if "hidden" not in word))

    finished = snapshot(job)
    assert "has lr 0.01 and not 0.5" in refusal(*words, "--lr=0.5")
    assert "from other tables or options" in refusal(*words, "--directed")
    parquet.write_table(parquet.read_table(nodes).sort_by([("id", "descending")]), nodes)
    assert "from other tables or options" in refusal(*words)
    assert snapshot(job) == finished
    assert "Epoch 2/2" in said(*words, "--overwrite")
    assert parquet.read_table(job / "predictions.parquet")["id"][0].as_py() == 599


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--lr=0"], "--lr must be"),
        (["--patience=0"], "--patience must be"),
        (["--batching=neighbor", "--eps=1"], "--eps does not apply"),
        (["--runtime=local", "--workers=2"], "cannot run 2 workers. Pass --runtime ray"),
        (["--runtime=local", "--actors=2"], "cannot run 2 actors"),
    ],
)
def test_a_bad_flag_is_refused_before_the_import(words, tmp_path, refusal, flags, expected):
    assert expected in refusal(*words, *flags)
    assert not (tmp_path / "job").exists()


@pytest.mark.slow
def test_a_killed_job_goes_on_to_the_same_weights_where_ray_cannot_be_imported(
    words, tmp_path, command
):
    words = [*words, "--epochs=40", "--checkpoint-steps=3"]
    without_ray = [sys.executable, "-c", WITHOUT_RAY, *words]
    with ended_at_exit(without_ray) as process:
        wait_until((tmp_path / "job/run/checkpoint/last.ckpt").exists)
        process.kill()
    done = subprocess.run(without_ray, capture_output=True, text=True, timeout=200)
    assert "to resume auto" in done.stderr
    assert "Warning" not in done.stderr
    command(*words, "--out", tmp_path / "calm")
    found, expected = (tmp_path / job / "predictions.parquet" for job in ("job", "calm"))
    assert parquet.read_table(found).equals(parquet.read_table(expected))
    refused = subprocess.run([*without_ray, "--workers=2"], capture_output=True, text=True)
    assert "error: Ray cannot be imported" in refused.stderr


@pytest.mark.parametrize(
    ("address", "asked", "expected"),
    [
        ("", {}, "local, in this process"),
        ("", {"workers": 2}, "ray, for 2 workers"),
        ("", {"num_actors": 3}, "ray, for 3 actors"),
        ("127.0.0.1:1", {}, "ray, as RAY_ADDRESS is set"),
    ],
)
def test_auto_says_which_runtime_it_takes(monkeypatch, capsys, address, asked, expected):
    monkeypatch.setenv("RAY_ADDRESS", address)
    assert choose_runtime("auto", **asked).name == expected.partition(",")[0]
    assert capsys.readouterr().err == f"Runtime: {expected}.\n"
