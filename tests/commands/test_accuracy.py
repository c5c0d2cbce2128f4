"""Real graphs, with nothing chosen but the model."""

import pytest
from pyarrow import parquet

SLOW = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.mark.usefixtures("two_cpus")
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    ("name", "model", "floor"),
    [
        ("cora", "gcn", 0.795),
        ("pubmed", "gcn", 0.77),
        pytest.param("facebook", "sage", 0.94, marks=SLOW),
        pytest.param("wordnet", "sage", 0.90, marks=SLOW),
    ],
)
def test_accuracy_from_the_predictions(real_data, tmp_path, command, name, model, floor, workers):
    nodes, (edges,) = real_data / name / "nodes.parquet", (real_data / name).glob("edges.*")
    graph, run, out = tmp_path / "graph", tmp_path / "run", tmp_path / "predictions.parquet"
    command("import", "--nodes", nodes, "--edges", edges, "--out", graph)
    command("train", graph, "--out", run, "--model", model, "--workers", workers)
    command("predict", run, "--out", out)

    predicted = {row["id"]: row["prediction"] for row in parquet.read_table(out).to_pylist()}
    truth = parquet.read_table(nodes, columns=["id", "label", "split"]).to_pylist()
    assert list(predicted) == [row["id"] for row in truth]
    hits = [predicted[row["id"]] == row["label"] for row in truth if row["split"] == "test"]
    assert sum(hits) / len(hits) >= floor
