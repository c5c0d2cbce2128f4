"""What each format version wrote must keep opening. Never write these samples again."""

import copy
import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from pyarrow import parquet
from torch_geometric.data import Data

from raygraph import (
    BatchWise,
    ConcatLoader,
    Graph,
    Links,
    Neighbors,
    NodeWise,
    Pipeline,
    RaygraphError,
    Run,
    WindowPipeline,
    train,
    tune,
)
from raygraph.batching.executor import Threads
from raygraph.batching.plans import PlanRequest
from raygraph.batching.settings import planned_by
from raygraph.importing.precision import widened
from raygraph.importing.sources import has_stamp, stamp_of
from raygraph.models.settings import STOCK_MODELS
from raygraph.store.location import Location
from raygraph.store.plan import find_plan
from raygraph.tasks.labels.task import NodeTask
from tests.conftest import ROOT
from tests.graphs import stored_edges, whole, write_table
from tests.inference.runs import assert_same, matrix, plain_forward


@pytest.fixture
def sample(tmp_path):
    return shutil.copytree(ROOT / "tests/samples/v1", tmp_path / "v1")


def test_graph_version_1(sample):
    graph = Graph.open(sample / "graph")
    store = graph._store
    assert (graph.node_ids.to_pylist(), graph.classes) == ([*"abcdef"], ["cat", "dog"])
    assert whole(store, store.nodes, "x").tolist() == [[i, 1 - i // 3] for i in range(6)]
    assert store.target(store.nodes).tolist() == [0, 0, 0, 1, 1, -1]
    assert [store.split(store.nodes, name).tolist() for name in store.nodes.splits] == [
        [0, 1, 3],
        [2, 4],
    ]
    assert stored_edges(store) == [(2, 0), (0, 1), (1, 2), (3, 4), (4, 5)]
    assert len(store.topology().symmetric.indices) == 10
    assert whole(store, store.edges, "time").tolist() == [30, 10, 20, 40, 50]
    kinds = store.categories(store.edges, "kind").take(whole(store, store.edges, "kind"))
    assert kinds.to_pylist() == ["likes", "knows", "knows", "likes", "knows"]


def test_plan_version_1_is_found_and_is_what_the_planner_still_makes(sample):
    store = Graph.open(sample / "graph")._store
    request = PlanRequest.of(store, planned_by(NodeWise(eval_batch_size=3), 1), "all")
    plan = find_plan(store.location / "plans", request.inputs(gpu=False))
    assert [batch["n_id"].tolist() for batch in plan.file.read([0, 1])] == [[0, 1, 2], [3, 4, 5]]
    # If this fails, version 1 of the planner has changed, and stored runs would not resume.
    assert request.build(Threads(store.topology(), 1), Location.of(sample)).digest == plan.digest


def test_run_version_1_predicts_what_it_did(sample, command, refusal):
    out = sample / "predictions.parquet"
    expected = parquet.read_table(out).to_pydict()
    alone = shutil.copytree(sample / "run", sample.parent / "alone")
    assert "Say where it is with --graph" in refusal("predict", alone, "--out", out)
    command("predict", sample / "run", "--out", out, "--inference=batches")
    found = parquet.read_table(out).drop(["probability"]).to_pydict()
    assert found == expected | {"score": pytest.approx(expected["score"], rel=1e-4)}
    assert json.loads((sample / "run/metrics.json").read_text())["val_nodes"] == 2


def test_loader_state_version_1_resumes_where_it_was(sample):
    with Pipeline(sample / "graph", NodeWise(eval_batch_size=3)).prepare(
        "all", runtime="local"
    ) as pipeline:
        loader = pipeline.loader("all")
        loader.load_state_dict(json.loads((sample / "loader.json").read_text()))
        assert [batch.n_id.tolist() for batch in loader] == [[3, 4, 5]]


def test_concat_state_version_1_resumes_where_it_was(sample):
    loader = ConcatLoader({"a": [1], "b": [2, 3]})
    loader.load_state_dict(json.loads((sample / "concat.json").read_text()))
    assert list(loader) == [(3, "b")]


def test_a_heterogeneous_graph_of_version_1(sample):
    graph = Graph.open(sample / "typed")
    store, topology = graph._store, graph._store.topology()
    assert graph.metadata()[1] == [("user", "buys", "item"), ("item", "rev_buys", "user")]
    assert (graph.classes, store.target(store.nodes).tolist()) == (["a", "b"], [[1, 0], [1, 1]])
    assert widened(store.whole(store.nodes, "x"), "bfloat16").tolist() == [[30], [40]]
    assert (topology.incoming.indices.tolist(), topology.edge_ids.tolist()) == (
        [3, 2, 1, 0],
        [2, 3, 0, 1],
    )


def test_checkpoint_version_1_resumes(sample, command):
    flags = ["--hidden", 2, "--layers", 1, "--batch-size", 1, "--epochs", 2]  # but no --group-size
    command("train", sample / "graph", "--out", sample / "unfinished", "--resume", *flags)
    epochs = json.loads((sample / "unfinished/metrics.json").read_text())["epochs"]
    assert [epoch["train_nodes"] for epoch in epochs] == [3, 3]
    saved = torch.load(ROOT / "tests/samples/v1/unfinished/checkpoint/last.ckpt")
    assert (saved["global_step"], epochs[:1]) == (4, saved["progress"][0])


TIMED = {"time_attr": "time", "edge_type": ("node", "to", "node"), "split": (0.1, 0.2)}
LOADERS = {
    "neighbors": (Neighbors(num_neighbors=[2], batch_size=8), "rand"),
    "links": (Links(num_neighbors=[1], batch_size=16), "rand"),
    "timed links": (Links(num_neighbors=[1, 1], batch_size=16, negatives=0, **TIMED), "rand"),
    "rand": (NodeWise(batch_size=8, eps=0.1), "rand"),
    "order": (NodeWise(batch_size=8, eps=0.1), "order"),
    "sample": (NodeWise(batch_size=8, eps=0.1), "sample"),
    "batch-wise": (BatchWise(batch_size=8), "rand"),
}


@pytest.mark.parametrize("name", LOADERS)
def test_each_kind_of_loader_resumes_a_released_state(sample, name):
    saved = json.loads((sample / "hubs/loaders.json").read_text())[name]
    batching, order = LOADERS[name]
    with Pipeline(sample / "hubs/graph", batching, order=order, seed=3) as pipeline:
        loader = pipeline.prepare(["train"], runtime="local").loader("train")
        loader.load_state_dict(saved["state"])
        assert [batch.n_id.tolist() for batch in loader] == saved["left"]


def test_windows_resume_a_released_state(sample):
    saved = json.loads((sample / "hubs/loaders.json").read_text())["windows"]
    series = {"s": write_table(sample / "series", {"time": [0.0, 9], "v": [1.0, 2]})}
    options = {"window_length": 2, "batch_size": 2, "seed": 3}
    with WindowPipeline(series, {"train": {"a": [(0, 9)]}}, **options) as pipeline:
        loader = pipeline.prepare(runtime="local").loader("train")
        loader.load_state_dict(saved["state"])
        assert [[window.start for window in batch.windows] for batch in loader] == saved["left"]


def test_a_concat_loader_resumes_a_released_state(sample):
    loader = ConcatLoader({"a": [1, 2], "b": [3, 4, 5]})
    loader.load_state_dict(json.loads((sample / "hubs/concat.json").read_text()))
    assert list(loader) == [(4, "b"), (5, "b")]


def test_a_released_gcn_predicts_what_it_did(sample, command):
    hubs = sample / "hubs"
    flags = "--graph", hubs / "graph", "--probabilities", "--inference=batches"
    command("predict", hubs / "run", "--out", hubs / "again", *flags)
    found, expected = (parquet.read_table(hubs / name) for name in ("again", "predictions.parquet"))
    assert (found.schema, found["prediction"]) == (expected.schema, expected["prediction"])
    torch.testing.assert_close(
        *(t["probabilities"].to_pylist() for t in (found, expected)), rtol=1e-4, atol=1e-6
    )


@pytest.mark.parametrize(
    "flags",
    [[], ["--model=gcn", "--hidden=4", "--batch-size=8", "--eps=0.1", "--epochs=6", "--lr=0.1"]],
)
def test_a_released_interrupted_run_ends_as_the_undisturbed_one_did(
    sample, command, monkeypatch, flags
):
    hubs = sample / "hubs"
    monkeypatch.setitem(NodeTask.models, "gcn", replace(STOCK_MODELS["gcn"], dropout=0.1, layers=3))
    assert torch.load(hubs / "interrupted/checkpoint/last.ckpt")["global_step"] == 10
    command("train", hubs / "graph", "--out", hubs / "interrupted", "--resume", *flags)
    found, expected = (torch.load(hubs / run / "best.pt") for run in ("interrupted", "run"))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("folder", [".", "hubs"])
def test_a_released_run_predicts_exactly_too(sample, folder):
    run, graph = Run.open(sample / folder / "run"), Graph.open(sample / folder / "graph")
    run.predict(sample / "exact", graph=graph, probabilities=True)
    store = graph._store
    edges = torch.tensor(stored_edges(store)).t()
    expected, _ = plain_forward(
        run, Data(x=torch.tensor(store.whole(store.nodes, "x")), edge_index=edges)
    )
    scored = run.score(graph.node_ids, graph=graph, probabilities=True)
    for table in (parquet.read_table(sample / "exact"), scored):
        torch.testing.assert_close(matrix(table["probabilities"]), expected)


@pytest.fixture
def second(tmp_path):
    return shutil.copytree(ROOT / "tests/samples/v2", tmp_path / "v2")


def test_graph_and_run_version_2_score_as_they_did(second):
    run, expected = Run.open(second / "run"), json.loads((second / "scored.json").read_text())
    new = {"who": ["g"], "size": [None]}, {"caller": ["g"], "callee": ["a"]}
    found = run.score(["a", "g"], *new, graph=second / "graph")
    assert found.drop(["probability"]).to_pylist() == [
        row | {"score": pytest.approx(row["score"], 1e-4)} for row in expected
    ]


def test_checkpoint_version_2_ends_as_the_undisturbed_run_did(second):
    resumed = train(second / "graph", second / "interrupted", resume=True)
    whole = Run.open(second / "run")
    assert len(resumed.metrics["epochs"]) == len(whole.metrics["epochs"])
    states = (run.model().state_dict() for run in (resumed, whole))
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["loader", "concat"])
def test_states_of_version_2_resume_where_they_were(second, name):
    saved = json.loads((second / "states.json").read_text())[name]
    with Pipeline(second / "graph", NodeWise(batch_size=1)).prepare(runtime="local") as pipeline:
        loader = pipeline.loader("train")
        if name == "concat":
            loader = ConcatLoader({"val": pipeline.loader("val"), "train": loader})
        loader.load_state_dict(saved["state"])
        left = [step[0] if name == "concat" else step for step in loader]
        assert [batch.n_id.tolist() for batch in left] == saved["left"]


def test_search_version_1_of_pygs_model_goes_on(second):
    before = json.loads((second / "search/manifest.json").read_text())["trials"]
    flags = {"space": {"lr": (0.01, 0.1)}, "layers": 1, "hidden": 2, "epochs": 1}
    best = tune(second / "graph", second / "search", "GIN", trials=2, **flags)
    assert [trial["number"] for trial in best.metrics["trials"]] == [1, 2]
    assert best.metrics["trials"][0]["value"] == before[0]["value"]
    stored = Run.open(second / "search/trials/1", "GIN")
    found = stored.predict(second / "out", graph=second / "graph")
    assert found["val_loss"] == pytest.approx(stored.metrics["val_loss"], 1e-4)


def test_a_run_of_version_2_encodes_and_reads_edges_as_it_did(second):
    expected, run = parquet.read_table(second / "raw/predictions.parquet"), second / "raw/run"
    tables = (second / f"raw/{name}.csv" for name in ("nodes", "edges"))
    newer = Graph.from_tables(*tables, second / "newer", like=run)
    for graph in (newer, second / "raw/graph"):
        Run.open(run).predict(second / "out", graph=graph, probabilities=True)
        assert_same(parquet.read_table(second / "out"), expected)
    stored = Graph.open(second / "raw/graph")._store
    torch.testing.assert_close(*(s.whole(s.nodes, "x") for s in (newer._store, stored)))


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_checkpoint_with_embeddings_goes_on_from_its_moments(tmp_path, monkeypatch, version):
    folder = shutil.copytree(ROOT / f"tests/samples/{version}/embeddings", tmp_path / "sample")
    saved, seen = torch.load(folder / "run/checkpoint/last.ckpt"), []
    stored = saved.get("embedding_optimizer", saved["optimizer_states"][0])["state"][0]
    step = torch.optim.SparseAdam.step

    def recorded(optimizer):
        seen.extend(copy.deepcopy(list(optimizer.state.values())))
        step(optimizer)

    monkeypatch.setattr(torch.optim.SparseAdam, "step", recorded)
    epochs = train(folder / "graph", folder / "run", resume=True).metrics["epochs"]
    assert torch.equal(seen[0]["exp_avg"], stored["exp_avg"])
    assert seen[0]["step"] == saved["global_step"]
    assert {epoch["train_nodes"] for epoch in epochs} == {6}


def test_like_takes_the_roles_of_a_released_graph(sample):
    nodes = {"id": [*"ab"], "other": [7, 8]}
    store = Graph.open(sample / "graph")._store
    nodes |= {name: [1, 2] for name in store.nodes.attribute("x").columns}
    newer = Graph.from_tables(
        nodes, {"src": ["a"], "dst": ["b"]}, sample / "new", like=store.location.address
    )
    assert (newer.num_features, newer.num_edges) == (2, 1)
    alone = shutil.copytree(sample / "run", sample.parent / "alone")
    with pytest.raises(RaygraphError, match="Give that graph to `like`"):
        Graph.from_tables(nodes, {"src": ["a"], "dst": ["b"]}, sample / "no", like=alone)


def test_a_link_run_of_version_2_recommends_what_it_did(second):
    Run.open(second / "links/run").recommend(second / "out", graph=second / "links/graph")
    found, expected = (
        parquet.read_table(second / f) for f in ("out", "links/recommendations.parquet")
    )
    assert found.drop(["score"]).equals(expected.drop(["score"]))
    assert found["score"].to_pylist() == pytest.approx(expected["score"].to_pylist(), abs=0.02)


def test_a_link_checkpoint_of_version_2_ends_as_the_undisturbed_run_did(second):
    folder = second / "link_checkpoint"
    resumed = train(second / "links/graph", folder / "run", resume=True)
    expected = torch.load(folder / "best.pt")
    torch.testing.assert_close(resumed.model().state_dict(), expected, rtol=1e-3, atol=1e-4)


def test_targets_of_version_2_predict_what_they_did_from_their_plan(second, capsys):
    Run.open(second / "targets/run").predict(second / "out", graph=second / "targets/graph")
    assert "reused" in capsys.readouterr().err
    found, expected = (
        parquet.read_table(second / f) for f in ("out", "targets/predictions.parquet")
    )
    assert found.select(["id", "time"]).equals(expected.select(["id", "time"]))
    torch.testing.assert_close(
        *(t["probability"].to_pylist() for t in (found, expected)), rtol=1e-4, atol=0
    )


@pytest.fixture
def third(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/samples/v3", tmp_path / "v3"))


@pytest.mark.usefixtures("third")
def test_graph_and_run_version_3_read_split_and_predict_as_they_did():
    run, expected = Run.open("run", "model.py:Net"), parquet.read_table("predictions.parquet")
    for graph in (None, Graph.from_tables("nodes.csv", "edges.csv", "newer", like=run)):
        run.predict("out", graph=graph, labels=True)
        found = parquet.read_table("out")
        assert found.drop(["prediction"]).equals(expected.drop(["prediction"]))
        np.testing.assert_allclose(found["prediction"], expected["prediction"], rtol=0, atol=1e-3)
    anew = Graph.from_tables(
        "nodes.csv", "edges.csv", "anew", encode="auto", decimal="comma"
    )._store
    assert anew.roles(anew.nodes)["drawn"] == graph._store.roles(anew.nodes)["drawn"]


@pytest.mark.usefixtures("third")
def test_a_blend_of_version_3_predicts_what_it_did():
    Run.open("auto/run").predict("out", graph="graph")
    found, expected = map(parquet.read_table, ("out", "auto/predictions.parquet"))
    np.testing.assert_allclose(found["prediction"], expected["prediction"], rtol=0, atol=1e-3)


@pytest.mark.usefixtures("third")
def test_checkpoint_version_3_and_search_version_2_go_on():
    runs = (
        train("graph", "interrupted", "model.py:Net", resume=True),
        Run.open("run", "model.py:Net"),
    )
    torch.testing.assert_close(*(run.model().state_dict() for run in runs), rtol=0, atol=1e-4)
    best = tune("graph", "search", "model.py:Net", trials=2, space={"lr": (0.01, 0.1)}, epochs=1)
    assert [trial["number"] for trial in best.metrics["trials"]] == [1, 2]


def test_a_job_of_version_2_is_not_imported_again_unless_a_table_is_newer(second):
    tables = [second / f"raw/{name}.csv" for name in ("nodes", "edges")]
    store, stamp = (
        Graph.open(second / "raw/graph")._store,
        stamp_of([*map(Location.of, tables)], {}),
    )
    sources = write_table(
        second / "raw/graph/sources.json",
        json.dumps({"fingerprint": store.fingerprint, "stamp": stamp.stamp}),
    )
    for offset, is_kept in ((1, True), (-1, False)):
        os.utime(sources, ns=(0, stamp.latest_ctime_ns + offset * 10**9))
        assert has_stamp(store, stamp, of_any_version=True) == is_kept


@pytest.mark.usefixtures("third")
@pytest.mark.parametrize("name", ["edges", "graphs", "forecast", "decode"])
def test_edges_graphs_and_recordings_of_version_3_predict_what_they_did(name):
    found = Run.open(f"{name}/run").predictions(graph=f"{name}/graph").to_pandas()
    expected = parquet.read_table(f"{name}/predictions.parquet").to_pandas()
    pd.testing.assert_frame_equal(found, expected, atol=1e-3)
