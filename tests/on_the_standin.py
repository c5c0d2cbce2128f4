"""The GPU paths. test_gpu_paths.py runs these in a process of their own."""

import shutil

import numpy as np
import pytest
import torch

import raygraph
from raygraph import BatchWise, Graph, NodeWise, Pipeline
from raygraph.api.setup import Setup
from raygraph.batching.executor import Threads
from raygraph.batching.plans import PlanRequest
from raygraph.inference.context import Context
from raygraph.inference.view import GraphView
from raygraph.learners.network.checkpoints import EverySoManySteps
from raygraph.learners.network.fitted import untrained_model
from raygraph.learners.weights import known_labels
from raygraph.runtime.settings import Placement
from raygraph.runtime.workers import Workers
from raygraph.store.location import Location
from raygraph.streaming.loader import Loader
from tests import standin
from tests.graphs import generated_tables, numbered_data, typed_data
from tests.learners.transfers import imported, transfers
from tests.tasks.test_contract import (
    CASES,
    DecodeTask,
    EdgeTask,
    ForecastTask,
    GraphTask,
    LinkTask,
    TargetTask,
)

standin.install()

FLAGS = {"epochs": 2, "hidden": 8, "dropout": 0.0, "batch_size": 64}


def plain(folder):
    return Graph.from_tables(*generated_tables(folder, 300), folder / "graph", dtype="float16")


def with_columns(folder):
    return imported(folder / "graph", *transfers())


def featureless(folder):
    nodes, edges = transfers()
    return imported(folder / "graph", nodes.drop(columns="age"), edges[["src", "dst"]])


SETUPS = {
    "auto": (with_columns, {"batch_size": 32}),
    "sage": (plain, {"model": "sage"}),
    "gcn, sampled": (plain, {"model": "gcn", "batching": "neighbor"}),
    "gat with kinds": (with_columns, {"model": "gat", "edge_kind": "way"}),
    "PyG's": (plain, {"model": "GIN"}),
    "types": (lambda folder: Graph.from_pyg(typed_data(), folder / "graph"), {"model": "sage"}),
    "embeddings": (featureless, {"model": "sage"}),
    "targets": CASES[TargetTask][:2],
    "edges": CASES[EdgeTask][:2],
    "graphs": CASES[GraphTask][:2],
    "graphs by PyG's": (CASES[GraphTask].graph, {"model": "GIN"}),
    "forecast": CASES[ForecastTask][:2],
    "decode": CASES[DecodeTask][:2],
    "links": CASES[LinkTask][:2],
    "sampled links": (CASES[LinkTask].graph, CASES[LinkTask].flags | {"batching": "neighbor"}),
    "lightgcn": (CASES[LinkTask].graph, {"task": "link", "batch_size": 256, "negatives": 16}),
}


def losses(run):
    return [epoch["train_loss"] for epoch in run.metrics["epochs"]]


@pytest.mark.parametrize("name", SETUPS)
def test_training_and_predicting(tmp_path, name):
    make, flags = SETUPS[name]
    graph, flags = make(tmp_path), FLAGS | flags
    runs = {}
    for device in ("cpu", "gpu"):  # The second takes the first one's plans.
        standin.Module.sent.clear()
        runs[device] = raygraph.train(graph, tmp_path / device, device=device, **flags)
        assert bool(standin.Module.sent) == (device == "gpu")
    assert losses(runs["gpu"]) == pytest.approx(losses(runs["cpu"]), rel=1e-3)
    for inference in ["exact"] if "task" in flags or graph._store.signal else ["exact", "batches"]:
        options = {"inference": inference} if inference != "exact" else {}
        found, expected = (
            runs["gpu"].predictions(device=each, **options) for each in ("gpu", "cpu")
        )
        name = "score" if "score" in found.schema.names else "prediction"
        np.testing.assert_allclose(found[name], expected[name], atol=1e-4)


@pytest.mark.parametrize("settings", [NodeWise(batch_size=9), BatchWise(batch_size=9)], ids=repr)
def test_planning(numbered, tmp_path, settings):
    store = numbered._store
    request = PlanRequest.of(store, settings, "train")
    expected = request.build(Threads(store.topology(), 1, "cpu"), Location.of(tmp_path / "cpu"))
    with Pipeline(numbered, settings, plans=tmp_path / "gpu") as pipeline:
        pipeline.prepare(["train"], device="gpu", runtime="local")
        assert pipeline._plans["train"].digest == expected.digest


@pytest.mark.parametrize("name", ["sage", "embeddings"])
def test_resuming(tmp_path, monkeypatch, name):
    make, flags = SETUPS[name]
    graph, save = make(tmp_path), EverySoManySteps._save

    def save_and_copy(self, trainer):
        save(self, trainer)
        if trainer.global_step == 2:
            shutil.copytree(tmp_path / "whole", tmp_path / "resumed")

    flags = FLAGS | flags | {"dropout": 0.5, "checkpoint_steps": 2, "device": "gpu"}
    with monkeypatch.context() as patch:
        patch.setattr(EverySoManySteps, "_save", save_and_copy)
        whole = raygraph.train(graph, tmp_path / "whole", **flags)
    resumed = raygraph.train(graph, tmp_path / "resumed", resume=True, device="gpu")
    torch.testing.assert_close(resumed.model().state_dict(), whole.model().state_dict())


@pytest.mark.parametrize("share", [1, 0.25])
def test_only_rows_that_do_not_fit_travel_with_a_batch(tmp_path, monkeypatch, share):
    graph = Graph.from_pyg(numbered_data(), tmp_path)
    monkeypatch.setattr(standin.Module, "free", int(2 * share * 200 * 8))
    task = Setup.of(graph._store, {"model": "sage", "batch_size": 9}, 1).task
    with task.prepare(graph._store, Workers.here(gpu=True), Placement(device="cpu")) as prepared:
        loader = prepared.batches()["train"]
        standin.Module.sent.clear()
        batches = list(loader)
    rows_sent = sum(shape[0] for shape in standin.Module.sent if len(shape) == 2)
    assert all(torch.equal(batch.x.cpu()[:, 0], batch.n_id.float()) for batch in batches)
    uses = torch.cat([batch.n_id for batch in batches]).bincount(minlength=200).sort().values
    assert rows_sent == uses[: 200 - int(200 * share)].sum()


@pytest.mark.parametrize("model", ["auto", "sage", "gcn", "gat", "GIN"])
def test_a_filler_gives_no_gradient(tmp_path, model):
    store = plain(tmp_path)._store
    setup = Setup.of(store, {"model": model}, 1)
    with setup.task.prepare(store, Workers.here(gpu=True), Placement(device="cpu")) as prepared:
        network = untrained_model(
            setup.learner.network.model if model == "auto" else setup.learner.model, setup.task
        )
        if model == "auto":
            network.context = Context(
                setup.task.signature, GraphView(store, prepared.features), known_labels(prepared)
            )
        objective = prepared.objective(network.to(standin.NAME), is_new=True)
        split = prepared.splits[setup.task.batching]["train"]
        (filler,) = Loader(split, prepared.runtime, place=(1, 2))
        (objective(filler.to(standin.NAME))[0] * filler.loss_weight).backward()
    assert all(not each.grad.cpu().any() for each in network.parameters() if each.requires_grad)
