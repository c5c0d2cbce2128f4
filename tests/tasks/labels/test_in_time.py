"""Targets in time, which nothing later may reach."""

import datetime
import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from raygraph import Graph, Neighbors, NodeWise, Pipeline, RaygraphError, Run, train, tune
from raygraph.learners.network import checkpoints
from tests.conftest import ROOT
from tests.graphs import write_table
from tests.tasks.labels.in_time import CUSTOMERS, DAYS, imported, shop_tables, with_another_future

SMALL = {"hidden": 16, "layers": 4, "num_neighbors": [3, 2, 2], "batch_size": 32}


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return imported(tmp_path_factory.mktemp("shop"), shop_tables())


@pytest.fixture(scope="module")
def run(graph, tmp_path_factory):
    return train(graph, tmp_path_factory.mktemp("run"), epochs=15, **SMALL)


def predicted(run, folder, **options):
    run.predict(folder / "out", **options)
    return parquet.read_table(folder / "out")


def assert_equal_weights(*runs):
    torch.testing.assert_close(*(run.model().state_dict() for run in runs), rtol=0, atol=0)


def test_each_target_has_a_row_in_order_and_the_ages_tell_who_left(run, tmp_path):
    found, targets = predicted(run, tmp_path, labels=True), shop_tables()["targets"]
    assert found.column_names[:3] == ["id", "time", "prediction"]
    assert found["id"].to_pylist() == targets["customer"].tolist()
    assert found["time"].to_pylist() == targets["day"].tolist()
    assert found["split"].to_pylist() == ["train"] * 120 + ["val"] * 40 + ["test"] * 40
    assert run.metrics["test_roc_auc"] > 0.85


@settings(max_examples=4)
@given(st.sampled_from(DAYS), st.integers(0, 99))
def test_no_later_row_moves_a_prediction(run, tmp_path_factory, cut, seed):
    folder = tmp_path_factory.mktemp("future")
    tables = with_another_future(shop_tables(), cut, np.random.default_rng(seed))
    before = predicted(run, folder)["probability"].to_numpy()
    after = predicted(run, folder, graph=imported(folder, tables, like=run))[
        "probability"
    ].to_numpy()
    is_early = tables["targets"]["day"] <= cut
    np.testing.assert_allclose(after[is_early], before[is_early], atol=1e-6)
    assert is_early.all() or np.abs(after - before).max() > 1e-2


def test_no_row_after_the_training_period_moves_an_encoder_or_a_weight(graph, tmp_path):
    tables = with_another_future(shop_tables(), DAYS[2], np.random.default_rng(0))
    other = imported(tmp_path, tables)
    for nodes in graph._store.node_types:
        assert graph._store.encoders(nodes) == other._store.encoders(nodes)
    runs = [train(g, tmp_path / str(n), epochs=1, **SMALL) for n, g in enumerate((graph, other))]
    assert_equal_weights(*runs)


@pytest.mark.parametrize(("day", "counts"), [(59, True), (60, True), (61, False)])
def test_a_row_counts_up_to_exactly_the_targets_time(run, tmp_path, day, counts):
    tables = shop_tables()
    new = {"id": 999, "customer": 7, "day": day, "paid": 0.5}
    tables["orders"] = {name: np.append(v, new[name]) for name, v in tables["orders"].items()}
    graphs = None, imported(tmp_path, tables, like=run)
    before, after = (
        run.score([7], time=60, graph=each)["probability"][0].as_py() for each in graphs
    )
    assert (abs(before - after) > 1e-5) == counts


def test_score_gives_the_files_rows_for_any_times(run, tmp_path):
    rows = predicted(run, tmp_path).take([199, 3, 43, 3])
    found = run.score(rows["id"], time=rows["time"])
    assert found.select(["id", "time", "prediction"]).equals(rows.select([0, 1, 2]))
    np.testing.assert_allclose(found["probability"], rows["probability"], atol=1e-6)
    assert run.score([], time=5).schema == found.schema
    for arguments, message in (
        ({}, "needs a time"),
        ({"time": [1, 2]}, "1 ids and 2 times"),
        ({"time": datetime.date(2020, 1, 1)}, "times are numbers, and these are dates"),
        ({"time": 5, "graphs": {}}, "takes no graphs"),
    ):
        with pytest.raises(RaygraphError, match=message):
            run.score([1], **arguments)


def test_other_batches_are_refused(graph, tmp_path):
    for call in (
        lambda: Pipeline(graph, NodeWise()),
        lambda: train(graph, tmp_path, batching="ibmb-batch"),
    ):
        with pytest.raises(RaygraphError, match="would show them the future"):
            call()


def test_a_run_resumes_and_trials_share_the_plan(graph, tmp_path, monkeypatch):
    save, plans = checkpoints.EverySoManySteps._save, tmp_path / "plans"

    def save_and_copy(self, trainer):
        save(self, trainer)
        if trainer.global_step == 6:
            shutil.copytree(tmp_path / "whole", tmp_path / "cut")

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.EverySoManySteps, "_save", save_and_copy)
        whole = train(graph, tmp_path / "whole", epochs=3, checkpoint_steps=3, plans=plans, **SMALL)
    assert_equal_weights(whole, train(graph, tmp_path / "cut", resume=True, plans=plans))
    before = set(plans.iterdir())
    best = tune(graph, tmp_path / "search", trials=2, epochs=2, plans=plans, **SMALL)
    assert [trial["state"] for trial in best.metrics["trials"]].count("failed") == 0
    assert set(plans.iterdir()) == before


@pytest.mark.parametrize("label", [[0.5, 1.5, None, 3], [["a"], ["a", "b"], None, []]])
def test_timed_edges_alone_with_dates_and_any_task(tmp_path, command, label):
    calls = "src,dst,date\na,b,2024-01-01\na,c,2024-02-01\nb,c,{}\n"
    days = [datetime.date(2024, month, 15) for month in (1, 2, 2, 2)]
    write_table(tmp_path / "asked", {"id": [*"abca"], "date": days, "label": label})
    schema = """
        edges: [{file: calls, from: person, to: person}]
        targets: {file: asked, node_type: person}
    """
    write_table(tmp_path / "calls", calls.format("2024-03-01"))
    command(
        "run",
        "--schema",
        write_table(tmp_path / "s", schema),
        "--out",
        tmp_path / "job",
        "--epochs",
        2,
    )
    found, run = (
        parquet.read_table(tmp_path / "job/predictions.parquet"),
        Run.open(tmp_path / "job/run"),
    )
    assert [time.date() for time in found["time"].to_pylist()] == days
    write_table(tmp_path / "calls", calls.format("2024-03-01") + "c,a,2024-02-16\n")
    newer = Graph.from_schema(tmp_path / "s", tmp_path / "newer", like=run)
    assert predicted(run, tmp_path, graph=newer).equals(found)
    scores = (run.score(["c"], time="2024-02-20", graph=g, embeddings=True) for g in (None, newer))
    assert not next(scores).equals(next(scores))


@pytest.mark.slow_on_ray
def test_a_pipeline_has_each_target_once_with_its_latest_rows(runtime, graph):
    orders, seen = shop_tables()["orders"], []
    with Pipeline(graph, Neighbors(num_neighbors=[3], batch_size=50)) as pipeline:
        for batch in pipeline.prepare(["train"], runtime=runtime).loader("train"):
            targets, customers, own = batch["targets"], batch["customers"], batch["orders"]
            seen += targets.n_id.tolist()
            assert torch.equal(own.age, (own.seed_time - own.time).float())
            asked, target = batch["customers", "asked", "targets"].edge_index
            assert torch.equal(customers.n_id[asked], targets.n_id[target] % CUSTOMERS)
            order, owner = batch["orders", "customer", "customers"].edge_index
            for place, (who, now) in enumerate(
                zip(customers.n_id, customers.seed_time, strict=True)
            ):
                days = orders["day"][(orders["customer"] == int(who)) & (orders["day"] <= int(now))]
                assert sorted(own.time[order[owner == place]].tolist()) == sorted(days)[-3:]
                assert len(days) <= customers.in_degree[place] <= 2 * len(days)
    assert sorted(seen) == list(range(120))


@pytest.mark.slow
def test_ray_equals_local_and_two_workers_predict_alike(two_cpus, graph, run, tmp_path):
    Pipeline(graph, run._task.batching, plans=tmp_path / "plans").plan(num_actors=2)
    options = {"epochs": 15, "plans": tmp_path / "plans", **SMALL}
    assert_equal_weights(run, train(graph, tmp_path / "ray", runtime="ray", **options))
    two = train(graph, tmp_path / "two", workers=2, **options | {"batch_size": 40})
    assert {epoch["train_nodes"] for epoch in two.metrics["epochs"]} == {120}
    assert predicted(two, tmp_path, workers=2).equals(predicted(two, tmp_path, runtime="local"))


@pytest.mark.slow
def test_f1_as_its_files_come(real_data, tmp_path, command):
    shutil.copytree(real_data / "f1", tmp_path / "f1", copy_function=shutil.copyfile).chmod(0o755)
    command(
        "run",
        "--schema",
        shutil.copy(ROOT / "benchmarks/f1.yaml", tmp_path / "f1"),
        "--out",
        tmp_path / "job",
    )
    assert json.loads((tmp_path / "job/run/metrics.json").read_text())["test_roc_auc"] > 0.8
