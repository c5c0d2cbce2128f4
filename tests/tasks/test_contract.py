"""What every task promises. A new task needs a case here."""

import json
import shutil
from collections.abc import Callable
from dataclasses import asdict
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet

import raygraph
from raygraph import Graph
from raygraph.api.setup import Setup
from raygraph.learners.network.checkpoints import EverySoManySteps
from raygraph.runtime.settings import Placement
from raygraph.runtime.workers import Workers
from raygraph.tasks.labels.parts import EdgeTask, GraphTask
from raygraph.tasks.labels.targets import TargetTask
from raygraph.tasks.labels.task import NodeTask
from raygraph.tasks.links.task import LinkTask
from raygraph.tasks.lookup import TASKS
from raygraph.tasks.recordings.decode import DecodeTask
from raygraph.tasks.recordings.forecast import ForecastTask
from tests.graphs import generated_tables
from tests.tasks.labels.in_time import imported, shop_tables
from tests.tasks.labels.parts import chains, ratings
from tests.tasks.links.shop import shop
from tests.tasks.recordings.signals import CHAIN, river, track

FLAGS = {"epochs": 2, "hidden": 8, "checkpoint_steps": 2}
CHOSEN = [17, 3, 150]


class Case(NamedTuple):
    graph: Callable  # from a folder
    flags: dict
    asked_in: Callable  # from the prepared task and a training batch to its questions' nodes
    keys: list[str]  # the columns that tell the rows apart
    again: Callable  # from a run, some of its rows and a folder, to those rows computed alone
    training: Callable = lambda prepared: prepared.questions("train").nodes


def output_nodes(prepared, batch):
    nodes = batch[prepared.task.signature.node_type] if prepared.store.typed else batch
    return nodes.n_id[: batch.batch_size]


def sources(prepared, batch):
    return batch.src - prepared.store.offset(prepared.store.node_type("customer"))


def scored_pairs(run, rows, folder):
    run.predict(folder / "pairs", pairs=rows.select(["src", "dst"]))
    return parquet.read_table(folder / "pairs")


TIMED = ratings(400, 40, timed=True).drop_duplicates(["src", "dst"])


def classified_chains(folder):
    nodes, edges, graphs = chains()
    graphs = graphs.assign(label=graphs.label > 0.5)
    return Graph.from_tables(nodes, edges, folder / "graph", graphs=graphs, encode="auto")


def forecast_alone(run, rows, folder):
    """From a recording that ends at each row's origin."""
    found = []
    for n, row in enumerate(rows.to_pylist()):
        past = RIVER[RIVER.time <= row["time"] - timedelta(hours=row["horizon"])]
        graph = Graph.from_tables(None, CHAIN, folder / str(n), signal=past, like=run)
        own = run.predictions(graph=graph).to_pylist()
        found += [each for each in own if each | {"prediction": row["prediction"]} == row]
    return pa.Table.from_pylist(found)


def decoded_alone(run, rows, folder):
    stitched = run._task._stitched(fitted := run._fitted_for(None), np.sort(CHOSEN))
    values = fitted.head.predict(next(stitched).values)[np.argsort(np.argsort(CHOSEN)), 0]
    return pa.table({"time": POSITION.time[CHOSEN], "prediction": values.numpy()})


RIVER, (SPIKES, POSITION) = river(300), track(100)
CASES = {
    ForecastTask: Case(
        lambda folder: Graph.from_tables(None, CHAIN, folder / "graph", signal=RIVER),
        {"batch_size": 96, "horizon": 2},
        lambda _, batch: (batch.y[:, -1] * 1000).round(),  # A question's last value tells which.
        ["time", "id", "horizon"],
        forecast_alone,
        lambda _: (RIVER.iloc[:209, 1:].to_numpy().ravel() * 1000).round(),
    ),
    DecodeTask: Case(
        lambda folder: Graph.from_tables(None, None, folder / "g", signal=SPIKES, decode=POSITION),
        {"batch_size": 256},
        output_nodes,
        ["time"],
        decoded_alone,
    ),
    GraphTask: Case(
        classified_chains,
        {"batch_size": 32},
        output_nodes,
        ["id"],
        lambda run, rows, _: run.score(rows["id"].to_pylist()),
    ),
    EdgeTask: Case(
        lambda folder: Graph.from_tables(None, TIMED, folder / "graph", edge_label="good"),
        {"batch_size": 64, "label_delay": 3},
        output_nodes,
        ["src", "dst"],
        lambda run, rows, _: run.score(edges=TIMED.iloc[CHOSEN]),
    ),
    NodeTask: Case(
        lambda folder: Graph.from_tables(*generated_tables(folder, 400), folder / "graph"),
        {"batch_size": 64},
        output_nodes,
        ["id"],
        lambda run, rows, _: run.score(rows["id"].to_pylist()),
    ),
    TargetTask: Case(
        lambda folder: imported(folder, shop_tables()),
        {"batch_size": 32, "num_neighbors": [3, 3]},
        output_nodes,
        ["id", "time"],
        lambda run, rows, _: run.score(rows["id"].to_pylist(), time=rows["time"].to_pylist()),
    ),
    LinkTask: Case(
        shop,
        {"task": "link", "model": "sage", "batch_size": 256, "top": 3, "negatives": 16},
        sources,
        ["src", "dst"],
        scored_pairs,
    ),
}
CASES["auto"] = CASES[NodeTask]._replace(flags={"model": "auto", "batch_size": 16})


class Trained(NamedTuple):
    case: Case
    graph: Graph
    run: raygraph.Run
    interrupted: object  # the run's folder as it was at its first checkpoint


@pytest.fixture(
    scope="module", params=[*TASKS, "auto"], ids=lambda task: getattr(task, "__name__", task)
)
def trained(request, tmp_path_factory):
    case, folder, save = (
        CASES[request.param],
        tmp_path_factory.mktemp("job"),
        EverySoManySteps._save,
    )

    def save_and_copy(self, trainer):
        save(self, trainer)
        if not (folder / "interrupted").exists():
            assert not trainer.is_last_batch
            shutil.copytree(folder / "run", folder / "interrupted")

    graph = case.graph(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(EverySoManySteps, "_save", save_and_copy)
        run = raygraph.train(graph, folder / "run", runtime="local", **FLAGS, **case.flags)
    assert request.param in (type(run._task), run._learner.flags()["model"])
    return Trained(case, graph, run, folder / "interrupted")


def assert_equal(run, other):
    torch.testing.assert_close(run.model().state_dict(), other.model().state_dict(), rtol=0, atol=0)
    scores = [{k: v for k, v in r.metrics.items() if k.startswith("test_")} for r in (run, other)]
    assert scores[0] == scores[1] != {}


def test_an_epoch_has_each_training_question_once(trained):
    case, graph, run, _ = trained
    with run._task.prepare(graph._store, Workers.here(), Placement()) as prepared:
        asked = [case.asked_in(prepared, batch).numpy() for batch in prepared.batches()["train"]]
        expected = case.training(prepared)
        assert prepared.has_validation
    assert len(asked) > 2
    slack = 1 if expected.dtype.kind == "f" else 0
    np.testing.assert_allclose(np.sort(np.concatenate(asked)), np.sort(expected), 0, slack)


def test_each_row_comes_once_in_a_table_a_file_and_parts(trained, tmp_path):
    run, request = trained.run, trained.run._task.request()
    table = run.predictions(runtime="local")
    assert table.group_by(trained.case.keys).aggregate([]).num_rows == table.num_rows > 0
    for out in (tmp_path / "file", f"{tmp_path}/parts/"):
        result = run._write(request, out, None, Placement(), resume=False)
        assert result[run._task.unit] == table.num_rows
        assert parquet.read_table(out).equals(table)


def test_a_few_rows_alone_are_those_of_the_file(trained, tmp_path):
    rows = trained.run.predictions(runtime="local").take(CHOSEN)
    again = trained.case.again(trained.run, rows, tmp_path).to_pydict()
    for name, values in again.items():
        expected = rows[name].to_pylist()
        assert values == (
            pytest.approx(expected, rel=1e-4) if isinstance(values[0], float) else expected
        )
    assert {*trained.case.keys} < again.keys()


def test_an_interrupted_run_ends_as_the_undisturbed_one(trained):
    assert_equal(raygraph.train(trained.graph, trained.interrupted, resume=True), trained.run)


def test_its_stored_form_is_the_task(trained):
    setup = Setup.stored(trained.run._record, trained.run._folder)
    again = setup.record(trained.graph._store, None, 1)
    assert json.loads(json.dumps(asdict(again))) == asdict(trained.run._record)


@pytest.mark.slow
def test_both_runtimes_give_the_same_run_and_rows(two_cpus, trained, tmp_path, monkeypatch):
    """Ray's one worker has both CPUs, and sums depend on the number of threads."""
    monkeypatch.setattr("raygraph.runtime.workers._BYTES_WORTH_A_WORKER", 0)
    threads, flags = torch.get_num_threads(), FLAGS | trained.case.flags
    torch.set_num_threads(2)
    try:
        runs = {
            name: raygraph.train(trained.graph, tmp_path / name, runtime=name, **flags)
            for name in ("local", "ray")
        }
        local, on_ray = (run.predictions(runtime=name) for name, run in runs.items())
    finally:
        torch.set_num_threads(threads)
    assert_equal(*runs.values())
    assert local.equals(on_ray)
