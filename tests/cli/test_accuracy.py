"""Real graphs, with nothing chosen but the model."""

import pytest
from pyarrow import parquet

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def measured():
    return {}


@pytest.fixture
def accuracy(real_data, tmp_path_factory, command, measured, record_property):
    """Test accuracy from the predictions file. Each run is made once."""

    def measure(name, *flags):
        nodes, (edges,) = real_data / name / "nodes.parquet", (real_data / name).glob("edges.*")
        job = tmp_path_factory.mktemp(name)
        command("run", "--nodes", nodes, "--edges", edges, "--out", job, *flags)
        out = job / "predictions.parquet"

        predicted = {row["id"]: row["prediction"] for row in parquet.read_table(out).to_pylist()}
        truth = parquet.read_table(nodes, columns=["id", "label", "split"]).to_pylist()
        assert list(predicted) == [row["id"] for row in truth]
        hits = [predicted[row["id"]] == row["label"] for row in truth if row["split"] == "test"]
        return sum(hits) / len(hits)

    def remembered(*case):
        if case not in measured:
            measured[case] = measure(*case)
        record_property(" ".join(map(str, case)), f"{measured[case]:.1%}")
        return measured[case]

    return remembered


@pytest.mark.parametrize(
    ("name", "model", "floor", "workers"),
    [
        ("cora", "gcn", 0.795, 1),
        pytest.param("pubmed", "gcn", 0.77, 2, marks=pytest.mark.slow),
        pytest.param("cora", "gcn", 0.795, 2, marks=pytest.mark.slow),
        pytest.param("pubmed", "gcn", 0.77, 1, marks=pytest.mark.slow),
        *(
            pytest.param(name, "sage", floor, workers, marks=pytest.mark.slow)
            for name, floor in (("facebook", 0.94), ("wordnet", 0.90))
            for workers in (1, 2)
        ),
    ],
)
def test_accuracy_from_the_predictions(accuracy, name, model, floor, workers):
    assert accuracy(name, "--model", model, "--workers", workers) >= floor


@pytest.mark.slow
@pytest.mark.parametrize(("name", "model"), [("cora", "gcn"), ("facebook", "sage")])
def test_batch_wise_is_close_to_node_wise(accuracy, name, model):
    flags = "--model", model, "--workers", 1
    assert accuracy(name, *flags, "--batching", "ibmb-batch") >= accuracy(name, *flags) - 0.015
