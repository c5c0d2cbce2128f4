import json

import numpy as np
import pytest
import torch
from pyarrow import parquet
from torchmetrics import functional as reference

from raygraph import Graph
from raygraph.models.heads import Binary, Multilabel, Regression
from raygraph.synthetic import generate_graph
from raygraph.tasks.labels.task import NodeTask
from tests.graphs import acm_schema


def in_two_batches(task, out, y):
    return task.metrics(
        sum(task.counts(out[rows], y[rows]).double() for rows in (slice(30), slice(30, None)))
    )


def test_metrics_add_up_to_torchmetrics():
    torch.manual_seed(0)
    out, y = torch.randn(200, 2), torch.randint(2, (200, 2))
    auc = reference.auroc(out.softmax(1)[:, 1], y[:, 0], "binary")
    assert in_two_batches(Binary(), out, y[:, 0])["roc_auc"] == pytest.approx(auc.item(), abs=1e-3)
    f1 = reference.f1_score(out.sigmoid(), y, "multilabel", num_labels=2, average="micro")
    assert in_two_batches(Multilabel(), out, y.float())["micro_f1"] == pytest.approx(f1.item())
    task, wanted = Regression(2), y * 50.0 + 7
    task.standardize(torch.tensor([30.0, 20]), torch.tensor([25.0, 5]))
    wanted[::3, 0] = torch.nan
    errors = (task.predict(out) - wanted)[~wanted.isnan()]
    expected = {"rmse": errors.square().mean().sqrt().item(), "mae": errors.abs().mean().item()}
    assert in_two_batches(task, out, wanted) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("labels", "given", "task", "outputs"),
    [
        (["a", "b", "c"], None, "multiclass", 3),
        ([True, False, None], None, "binary", 2),
        ([0.5, 2, None], None, "regression", 1),
        ([1, -1, 3], "regression", "regression", 1),
        ([[0.5, 1], [2, 3], None], None, "regression", 2),
        ([[0, 1], [1, 1], None], None, "multilabel", 2),
        ([["a", "c"], [], ["b"]], None, "multilabel", 3),
        (["a|c", "b; a", None], "multilabel", "multilabel", 3),
        ([[4, 7], [9], [7]], "multilabel", "multilabel", 3),
    ],
)
def test_the_task_follows_from_the_labels(tmp_path, labels, given, task, outputs):
    graph = Graph.from_tables(
        {"id": [1, 2, 3], "label": labels}, {"src": [1], "dst": [2]}, tmp_path, task=given
    )
    found = NodeTask.of(graph._store, {}, 1)
    assert (found.labels.kind, found.signature.num_outputs, found.signature.inputs[0].kind) == (
        task,
        outputs,
        "embedding",
    )
    assert len(graph._store.labelled(graph._store.nodes, "train")) == 3 - labels.count(None)


def test_a_missing_split_is_drawn_from_the_seed(tmp_path):
    def splits(seed):
        nodes = {"id": range(110), "label": [0, 1] * 50 + [None] * 10}
        store = Graph.from_tables(
            nodes, {"src": [1], "dst": [2]}, tmp_path, split_seed=seed, overwrite=True
        )._store
        return [store.split(store.nodes, name).tolist() for name in ("train", "val", "test")]

    assert splits(0) == splits(0) != splits(1)
    assert [len(each) for each in splits(0)] == pytest.approx([60, 20, 20], abs=8)
    assert sorted(np.concatenate(splits(0))) == list(range(100))


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "multilabel", "regression"])
def test_a_task_from_tables_to_predictions(tmp_path, command, task):
    tables = generate_graph(
        num_nodes=1200, num_edges=9000, num_features=16, num_classes=4, community_size=100
    )
    kind = tables.nodes["label"].to_numpy()
    labels = {
        "binary": kind < 2,
        "multilabel": [["a", "b", "c"][:k] for k in kind],
        "regression": kind * 1000 + 5e4 + 0.5,
    }[task]
    nodes = {"id": tables.nodes["id"], "label": labels}
    if task != "binary":  # which learns embeddings
        nodes["features"] = tables.nodes["features"]
    Graph.from_tables(nodes, tables.edges, tmp_path / "graph")
    command(
        "train",
        tmp_path / "graph",
        "--out",
        tmp_path / "run",
        "--epochs",
        150 if task == "regression" else 40,
        "--workers",
        1 + (task == "regression"),
    )
    command("predict", tmp_path / "run", "--out", tmp_path / "out")
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    found = parquet.read_table(tmp_path / "out")
    if task == "regression":
        assert metrics["test_rmse"] < 0.5 * labels.std()
        assert np.abs(found["prediction"].to_numpy() - labels).mean() < 0.3 * labels.std()
    else:
        assert metrics["test_roc_auc" if task == "binary" else "test_micro_f1"] > 0.9
        assert (
            np.mean([a == b for a, b in zip(found["prediction"].to_pylist(), labels, strict=True)])
            > 0.85
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("batching", "model", "workers"), [("ibmb-node", "sage", 2), ("neighbor", "gat", 1)]
)
def test_acm_from_tables_to_predictions(
    real_data, tmp_path, command, batching, model, workers, record_property
):
    command("import", "--schema", acm_schema(real_data, tmp_path), "--out", tmp_path / "graph")
    flags = "--batching", batching, "--model", model, "--workers", workers, "--epochs", 50
    command("train", tmp_path / "graph", "--out", tmp_path / "run", *flags)
    command("predict", tmp_path / "run", "--out", tmp_path / "out")
    papers = parquet.read_table(real_data / "acm/paper.parquet")
    found = parquet.read_table(tmp_path / "out")
    test = papers["split"].to_numpy() == "test"
    accuracy = (found["prediction"].to_numpy() == papers["label"].to_numpy())[test].mean()
    record_property("accuracy", accuracy)
    assert accuracy > 0.83
