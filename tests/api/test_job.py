"""`raygraph.run`, the command's twin."""

import gc
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from pyarrow import parquet

import raygraph
from raygraph import Graph, RaygraphError
from tests.graphs import generated_tables
from tests.tasks.labels.in_time import imported, shop_tables
from tests.tasks.links.shop import purchases

QUICK = {"epochs": 2, "hidden": 8}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return generated_tables(tmp_path_factory.mktemp("tables"), 300)


@pytest.fixture
def frames(paths):
    return [pd.read_parquet(path) for path in paths]


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """Lists the temporary jobs."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return lambda: list(tmp_path.glob("raygraph-job-*"))


def test_frames_without_a_folder_give_what_the_command_writes(paths, frames, tmp_path, command):
    words = "--nodes", paths[0], "--edges", paths[1], "--epochs=2", "--hidden=8", "--probabilities"
    command("run", *words, "--out", tmp_path / "job")
    run = raygraph.run(*frames, probabilities=True, **QUICK)
    expected = parquet.read_table(tmp_path / "job/predictions.parquet")
    assert run.predictions().equals(expected)
    assert run.predictions(embeddings=True).drop(["embedding"]).equals(expected)
    assert run.score([5])["prediction"][0] == expected["prediction"][5]


def test_a_temporary_job_ends_with_its_run_or_with_a_failure(frames, temporary):
    run = raygraph.run(*frames, **QUICK)
    assert temporary() == [Path(run.path).parent]
    del run
    gc.collect()
    with pytest.raises(RaygraphError, match="diverged"):
        raygraph.run(*frames, lr=1e30, epochs=9)
    assert temporary() == []


def test_a_folder_keeps_its_finished_stages_and_overwrite_replaces_them(frames, tmp_path, capsys):
    first = raygraph.run(*frames, tmp_path, **QUICK)
    before = first.predictions()
    assert raygraph.run(*frames, tmp_path, **QUICK).metrics == first.metrics
    printed = capsys.readouterr()
    assert ("is finished already" in printed.err, printed.out) == (True, "")
    second = raygraph.run(*frames, tmp_path, overwrite=True, seed=1, **QUICK)
    assert second.path == first.path
    assert second.predictions().equals(parquet.read_table(tmp_path / "predictions.parquet"))
    assert first.predictions().equals(before)  # and not the file, which is the second's now
    assert not before.equals(second.predictions())


def test_links_give_recommendations():
    run = raygraph.run(edges=purchases().to_pandas(), task="link", top=3, **QUICK)
    assert run.predictions().column_names == ["src", "dst", "rank", "score"]
    assert run.predictions().num_rows == 120 * 3


def test_a_schema_can_be_a_dict_of_frames(tmp_path):
    tables = {name: pd.DataFrame(table) for name, table in shop_tables().items()}
    from_files = imported(tmp_path / "files", shop_tables())
    schema = {
        "nodes": {
            "customers": {"file": tables["customers"], "time": "joined"},
            "products": tables["products"],
            "orders": {
                "file": tmp_path / "files/orders",
                "time": "day",
                "references": {"customer": "customers"},
            },
            "lines": {
                "file": tables["lines"],
                "time": "orders.day",
                "references": {"order": "orders", "product": "products"},
            },
        },
        "edges": [
            {"file": tables["visits"], "from": "customers", "to": "products", "name": "visits"}
            | {"time": "day", "directed": False}
        ],
        "targets": {"file": tables["targets"], "node_type": "customers", "id": "customer"}
        | {"time": "day"},
    }
    run = raygraph.run(schema=schema, out=tmp_path / "job", num_neighbors=[2, 2], **QUICK)
    assert Graph.open(tmp_path / "job/graph")._store.fingerprint == from_files._store.fingerprint
    assert run.predictions().num_rows == len(tables["targets"])
    tables["targets"]["label"] = ~tables["targets"]["label"]
    with pytest.raises(RaygraphError, match="overwrite=True"):
        raygraph.run(schema=schema, out=tmp_path / "job")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"epochs": 0}, "epochs must be an integer of at least 1, not 0"),
        ({"epoch": 3}, 'The option "epoch"'),
        ({"top": 3}, '`top` is for task="link"'),
        ({"schema": "other.yaml"}, "Give exactly one of `edges`, `schema`"),
        ({"task": "link", "probabilities": True}, "recommendations, which take no"),
    ],
)
def test_a_bad_keyword_is_named_before_the_work(frames, tmp_path, flags, message):
    with pytest.raises(RaygraphError, match=message):
        raygraph.run(*frames, tmp_path / "job", **flags)
    assert not (tmp_path / "job/graph").exists()
