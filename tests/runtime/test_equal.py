"""With one worker and the same threads, the two runtimes give the very same run."""

import os
import shutil
from functools import partial

import pytest
import torch
from pyarrow import parquet

import raygraph
from raygraph.learners.network.checkpoints import EverySoManySteps
from raygraph.runtime.choice import choose_runtime
from raygraph.store.location import Location
from tests.graphs import generated_tables

pytestmark = pytest.mark.usefixtures("two_cpus")
# Of 20 steps, the first checkpoint is after step 11, in the middle of an epoch.
FLAGS = {"batch_size": 100, "epochs": 5, "dropout": 0.5, "checkpoint_steps": 11}


@pytest.fixture(scope="module", autouse=True)
def as_many_threads_as_rays_worker():
    before = torch.get_num_threads()
    torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", 2)))
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    return raygraph.Graph.from_tables(*generated_tables(folder, 600), folder / "graph")


def whole_and_interrupted(graph, folder, runtime):
    """A finished run, and its folder as it was at its first checkpoint."""
    save = EverySoManySteps._save

    def save_and_copy(self, trainer):
        save(self, trainer)
        if trainer.global_step == 11:
            shutil.copytree(folder / "whole", folder / "interrupted")

    def fit_and_copy(job, report, gpu):  # It is sent to the worker.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(EverySoManySteps, "_save", save_and_copy)
            return job(report, gpu)

    chosen = choose_runtime(runtime)
    launch = type(chosen).launch
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            type(chosen),
            "launch",
            lambda self, job, **how: launch(self, partial(fit_and_copy, job), **how),
        )
        run = raygraph.train(graph, folder / "whole", runtime=chosen, **FLAGS)
    assert torch.load(folder / "interrupted/checkpoint/last.ckpt")["global_step"] == 11
    return run, folder / "interrupted"


@pytest.fixture(scope="module")
def runs(graph, tmp_path_factory):
    return {
        runtime: whole_and_interrupted(graph, tmp_path_factory.mktemp(runtime), runtime)
        for runtime in ("local", "ray")
    }


def assert_equal(run, other):
    torch.testing.assert_close(run.model().state_dict(), other.model().state_dict(), rtol=0, atol=0)
    losses = [[(e["train_loss"], e["val_loss"]) for e in r.metrics["epochs"]] for r in (run, other)]
    assert losses[0] == losses[1]


def test_weights_are_equal_and_one_machine_has_no_remote_rows(runs):
    (local, _), (on_ray, _) = runs.values()
    assert_equal(local, on_ray)
    assert local.metrics["features"] == on_ray.metrics["features"]
    assert on_ray.metrics["features"]["local_rows"] > on_ray.metrics["features"]["remote_rows"] == 0


def test_predictions_are_equal(runs, tmp_path, monkeypatch):
    monkeypatch.setattr("raygraph.runtime.workers._BYTES_WORTH_A_WORKER", 0)
    for runtime, (run, _) in runs.items():
        run.predict(tmp_path / runtime, runtime=runtime, probabilities=True, embeddings=True)
    assert parquet.read_table(tmp_path / "local").equals(parquet.read_table(tmp_path / "ray"))


@pytest.mark.parametrize(
    ("begun", "resumed"), [("ray", "local"), pytest.param("local", "ray", marks=pytest.mark.slow)]
)
def test_a_run_begun_on_one_resumes_on_the_other(runs, graph, begun, resumed):
    whole, interrupted = runs[begun]
    assert_equal(raygraph.train(graph, interrupted, resume=True, runtime=resumed), whole)


def test_workers_on_one_machine_listen_on_the_loopback_alone(tmp_path):
    def listening(report, gpu):
        import psutil

        sockets = psutil.Process().net_connections()
        own = {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
        torch.distributed.all_gather_object(of_ranks := [None, None], own)
        return set.union(*of_ranks)

    how = {"workers": 2, "gpu": False, "report": print, "checkpoint": Location.of(tmp_path / "no")}
    addresses = choose_runtime("ray").launch(listening, **how)
    assert {address.removeprefix("::ffff:") for address in addresses} == {"127.0.0.1"}
