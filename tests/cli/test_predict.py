"""What `raygraph predict` writes and prints."""

import numpy as np
import pytest
from pyarrow import parquet

import raygraph
from raygraph import Graph
from raygraph.inference import batches, whole
from raygraph.synthetic import generate_graph
from tests.graphs import snapshot, write_table

TABLES = generate_graph(
    num_nodes=300, num_edges=3000, num_features=4, num_classes=3, community_size=50
)
KINDS = TABLES.nodes["label"].to_pylist()
LABELS = {
    "multiclass": [["red", "green", "blue"][kind] for kind in KINDS],
    "binary": [kind > 0 for kind in KINDS],
    "multilabel": [["a", "b", "c"][: kind + 1] for kind in KINDS],
    "regression": [kind * 10 + 0.5 for kind in KINDS],
}
SPLITS = [["train", "train", "val", "test", None][row % 5] for row in range(300)]


def trained(folder, task="multiclass", **flags):
    nodes = {"id": TABLES.nodes["id"], "features": TABLES.nodes["features"], "split": SPLITS}
    nodes["label"] = [None if row % 7 == 0 else label for row, label in enumerate(LABELS[task])]
    graph = Graph.from_tables(nodes, TABLES.edges, folder / "graph")
    flags |= {"hidden": 8, "epochs": 4, "num_auxiliary_nodes": 2, "eval_batch_size": 20}
    return raygraph.train(graph, folder / "run", **flags), nodes


@pytest.fixture(autouse=True)
def several_pieces(monkeypatch):
    monkeypatch.setattr(whole, "_NODES_PER_PIECE", 128)
    monkeypatch.setattr(batches, "_NODES_PER_SHARE", 128)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("job"))[0]


@pytest.mark.parametrize("task", LABELS)
def test_the_runs_final_figures_are_those_of_the_file(tmp_path, task):
    run, nodes = trained(tmp_path, task)
    metrics = run.predict(tmp_path / "out", labels=True)
    final = {
        name: value for name, value in run.metrics.items() if name.startswith(("val_", "test_"))
    }
    assert final == {name: pytest.approx(metrics[name]) for name in final}
    assert final["val_loss"] != run.metrics["epochs"][run.metrics["best_epoch"] - 1]["val_loss"]

    rows = parquet.read_table(tmp_path / "out").to_pydict()
    assert (rows["label"], rows["split"]) == (nodes["label"], SPLITS)
    for split in ("train", "val", "test"):
        pairs = zip(rows["prediction"], rows["label"], SPLITS, strict=True)
        own = [
            (guess, label) for guess, label, where in pairs if where == split and label is not None
        ]
        assert metrics[f"{split}_nodes"] == len(own)
        if task == "regression":
            name, value = "mae", np.mean([abs(guess - label) for guess, label in own])
        elif task == "multilabel":
            hits = sum(len({*guess} & {*label}) for guess, label in own)
            name, value = "micro_f1", 2 * hits / sum(len(guess + label) for guess, label in own)
        else:
            name, value = "accuracy", np.mean([guess == label for guess, label in own])
        assert metrics[f"{split}_{name}"] == pytest.approx(value, rel=1e-5)


def test_it_prints_each_splits_metrics(run, tmp_path, command):
    lines = command("predict", run.path, "--out", tmp_path / "out").splitlines()
    assert [line.partition(":")[0] for line in lines[:3]] == ["Training", "Validation", "Test"]
    assert lines[2].startswith(
        f"Test: 52 labelled, accuracy {run.metrics['test_accuracy']:.1%}, macro F1"
    )
    assert parquet.read_schema(tmp_path / "out").names == ["id", "prediction", "score"]


@pytest.mark.parametrize("inference", ["exact", "batches"])
def test_a_folder_gets_the_files_rows_in_parts(run, tmp_path, command, refusal, inference):
    words = "predict", run.path, "--inference", inference, "--with-labels", "--out"
    printed = command(*words, tmp_path / "file")
    for out in (f"{tmp_path}/parts/", tmp_path / "parts"):
        assert command(*words, out).splitlines()[:3] == printed.splitlines()[:3]
        names = sorted(path.name for path in (tmp_path / "parts").iterdir())
        assert names == ["_SUCCESS", *(f"part-00000{number}.parquet" for number in range(3))]
        assert parquet.read_table(tmp_path / "parts").equals(parquet.read_table(tmp_path / "file"))
    write_table(tmp_path / "parts/part-000009.parquet", {"mine": [1]})
    before = snapshot(tmp_path)
    assert "holds something other" in refusal(*words, tmp_path / "parts")
    assert "is a file" in refusal(*words, f"{tmp_path}/file/")
    assert snapshot(tmp_path) == before


def test_a_failure_leaves_the_earlier_parts(run, tmp_path, monkeypatch):
    run.predict(f"{tmp_path}/parts/")
    before = snapshot(tmp_path)
    monkeypatch.setattr("raygraph.inference.writing.write_part", lambda *_: 1 / 0)
    for folder in ("parts", "new"):
        with pytest.raises(ZeroDivisionError):
            run.predict(f"{tmp_path}/{folder}/", embeddings=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("text", ["id,note\n7,a\n3,b\n", "7\n3\n", "customer\n7\n3\n"])
def test_nodes_limits_it_to_those_of_a_table(run, tmp_path, command, refusal, text):
    words = "predict", run.path, "--out", tmp_path / "out", "--nodes"
    printed = command(*words, write_table(tmp_path / "ids.csv", text))
    assert printed.startswith("Test: 1 labelled, accuracy")
    assert parquet.read_table(tmp_path / "out").equals(run.score([7, 3]))
    unknown = write_table(tmp_path / "other.csv", "id\n7\n300\n")
    assert 'other.csv, row 2: the graph has no node "300"' in refusal(*words, unknown)
    assert "is always exact" in refusal(*words, unknown, "--inference=batches")


def test_another_graphs_classes_are_matched_by_name(run, tmp_path, capsys):
    labels = [{"red": "amber"}.get(label, label) for label in LABELS["multiclass"]]
    nodes = {"id": TABLES.nodes["id"], "features": TABLES.nodes["features"], "split": SPLITS}
    newer = Graph.from_tables(nodes | {"label": labels}, TABLES.edges, tmp_path / "newer")
    metrics = run.predict(tmp_path / "out", graph=newer, labels=True)
    assert "does not know 1 of the graph's classes" in capsys.readouterr().err
    rows = parquet.read_table(tmp_path / "out").to_pylist()
    known = [row for row in rows if row["split"] == "test" and row["label"] != "amber"]
    hits = [row["prediction"] == row["label"] for row in known]
    assert (metrics["test_nodes"], metrics["test_accuracy"]) == (
        len(hits),
        pytest.approx(np.mean(hits)),
    )
    bare = Graph.from_tables(nodes, TABLES.edges, tmp_path / "bare")
    assert run.predict(tmp_path / "out", graph=bare) == {"nodes": 300}
    with pytest.raises(raygraph.RaygraphError, match="needs labels"):
        run.predict(tmp_path / "out", graph=bare, labels=True)


@pytest.mark.parametrize("flags", [{"epochs": 3}, {"patience": 1, "lr": 1.0}], ids=str)
def test_a_failed_final_evaluation_loses_no_epoch(numbered, tmp_path, monkeypatch, capsys, flags):
    calm = raygraph.train(numbered, tmp_path / "calm", "sage", **flags)
    with monkeypatch.context() as patch:
        patch.setattr(whole, "_keep", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            raygraph.train(numbered, tmp_path / "run", "sage", **flags)
    capsys.readouterr()
    resumed = raygraph.train(numbered, tmp_path / "run", resume=True)
    assert "Epoch" not in capsys.readouterr().err
    assert resumed.metrics["test_loss"] == calm.metrics["test_loss"]
