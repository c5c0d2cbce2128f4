"""What can happen to a run: each ends in one clear message, with nothing lost."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import raygraph
from raygraph import Graph, RaygraphError
from raygraph.runtime.local import LocalRuntime
from raygraph.store.location import Location
from raygraph.store.lock import one_writer
from tests.clusters import ended_at_exit, wait_until
from tests.graphs import generated_tables

FLAGS = {"hidden": 8, "batch_size": 100, "epochs": 4}


@pytest.fixture
def tables(tmp_path):
    return generated_tables(tmp_path, 600)


@pytest.fixture
def graph(tables, tmp_path):
    return Graph.from_tables(*tables, tmp_path / "graph")


def after_epoch(number, mishap):
    """A local runtime in which something happens then."""

    class Eventful(LocalRuntime):
        def launch(self, work, **options):
            report = {"report": lambda metrics: metrics["epoch"] == number and mishap()}
            return super().launch(work, **options | report)

    return Eventful()


def assert_resumes_to_the_undisturbed_weights(graph, folder):
    raygraph.train(graph, folder / "run", resume=True)
    raygraph.train(graph, folder / "calm", **FLAGS)
    resumed, calm = (torch.load(folder / name / "best.pt") for name in ("run", "calm"))
    torch.testing.assert_close(resumed, calm, rtol=0, atol=0)


@pytest.mark.parametrize("flag", ["--seed=1", "--resume", "--overwrite"])
def test_a_second_writer_is_refused_before_the_first_checkpoint(graph, tmp_path, refusal, flag):
    said = []
    second = after_epoch(
        1, lambda: said.append(refusal("train", graph.path, "--out", tmp_path / "run", flag))
    )
    raygraph.train(graph, tmp_path / "run", runtime=second, **FLAGS)
    assert f"Another process is writing to {tmp_path / 'run'}" in said[0]
    assert not list((tmp_path / "run").glob(".*"))


def test_a_second_job_is_refused_before_it_imports(tables, tmp_path, refusal):
    words = "run", "--nodes", tables[0], "--edges", tables[1], "--out", tmp_path / "job"
    with one_writer(Location.of(tmp_path / "job")):
        assert "Another process is writing" in refusal(*words, "--overwrite")
    assert not (tmp_path / "job").exists()


def test_a_run_on_object_storage_has_one_writer_on_a_machine():
    run = Location.of("s3://bucket/run")
    with one_writer(run), pytest.raises(RaygraphError, match="Another process"), one_writer(run):
        pass


@pytest.mark.parametrize("epoch", [1, 4])
@pytest.mark.parametrize("directed", [False, True], ids=["by its like", "by another"])
def test_a_replaced_graph_stops_the_run_at_a_checkpoint(graph, tables, tmp_path, epoch, directed):
    def replace(directed=directed):
        Graph.from_tables(*tables, graph.path, overwrite=True, directed=directed)

    with pytest.raises(RaygraphError, match=r"(was replaced|deleted) during training"):
        raygraph.train(graph, tmp_path / "run", runtime=after_epoch(epoch, replace), **FLAGS)
    assert torch.load(tmp_path / "run/checkpoint/last.ckpt")["global_step"] == 4 * epoch
    replace(directed=False)
    assert_resumes_to_the_undisturbed_weights(graph, tmp_path)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_named_and_the_last_checkpoint_stays(graph, tmp_path, refusal):
    opened = Path.open

    def on_a_full_disk(path, *args, **options):
        return opened(Path("/dev/full") if path.name == "new" else path, *args, **options)

    with pytest.MonkeyPatch.context() as patch:
        runtime = after_epoch(2, lambda: patch.setattr(Path, "open", on_a_full_disk))
        with pytest.raises(RaygraphError, match=r"The disk of .*checkpoint is full"):
            raygraph.train(graph, tmp_path / "run", runtime=runtime, checkpoint_steps=3, **FLAGS)
    said = refusal("predict", tmp_path / "run", "--out", tmp_path / "out")
    assert said.endswith(f"raygraph train {graph.path} --out {tmp_path / 'run'} --resume")
    assert_resumes_to_the_undisturbed_weights(graph, tmp_path)


@pytest.mark.parametrize("where", ["local", pytest.param("ray", marks=pytest.mark.slow)])
def test_sigterm_is_as_ctrl_c(graph, tmp_path, where):
    words = [sys.executable, "-m", "raygraph", "train", graph.path, "--out", tmp_path / "run"]
    words += ["--epochs=100000", "--checkpoint-steps=2", "--runtime", where]
    with ended_at_exit(words, stderr=subprocess.PIPE, text=True) as process:
        wait_until((tmp_path / "run/checkpoint/last.ckpt").exists, 200)
        process.send_signal(signal.SIGTERM)
        said = process.communicate(timeout=100)[1]
    assert process.returncode == 130
    assert said.endswith("The same command with --resume goes on.\nraygraph: interrupted\n")
    assert "***" not in said
    assert "Traceback" not in said
