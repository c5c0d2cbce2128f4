import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer
from torchmetrics import MeanAbsoluteError

import raygraph
from raygraph import NodeWise, Pipeline, RaygraphError, Stitcher, WindowPipeline
from raygraph.recordings.series import Series
from raygraph.runtime.ranks import from_all_ranks
from raygraph.streaming.lightning.package import pl
from tests.conftest import ROOT
from tests.recordings.recordings import INTERVALS, Data, Signal, evaluate, with_the_sampler

pytestmark = pytest.mark.slow_on_ray


def rows_in(folder):
    return parquet.read_table(folder).sort_by([("recording", "ascending"), ("time", "ascending")])


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    return evaluate(pl.Trainer, Data(), folder)[0], rows_in(folder)


@pytest.fixture(scope="module")
def pipeline(runtime):
    splits = dict.fromkeys(["train", "val", "test"], INTERVALS)
    with WindowPipeline(Signal(), splits, window_length=1, step=0.25, batch_size=9).prepare(
        runtime=runtime
    ) as each:
        yield each


def test_each_moment_gets_the_mean_of_its_windows(alone):
    scores, rows = alone
    errors = {}
    for window in with_the_sampler().sampler:
        for time in Signal()[window]["times"] if window.recording_id != "blank" else ():
            errors.setdefault(
                (window.recording_id, round((window.start + float(time)) * 100)), []
            ).append(time)
    expected = np.array([np.mean(errors[key]) for key in sorted(errors)])
    assert len(rows) == len(expected) == 2030 + 300
    np.testing.assert_allclose(
        rows["prediction"].to_numpy() - rows["target"].to_numpy(), expected, atol=1e-5
    )
    found = [scores[name] for name in ("test_mae", "test_mae/long", "test_mae/short", "val_mae")]
    assert found == pytest.approx(
        [expected.mean(), expected[:2030].mean(), expected[2030:].mean(), expected.mean()], rel=1e-4
    )
    assert "test_mae/blank" not in scores


@pytest.mark.slow
def test_a_default_trainer_under_ddp_agrees(alone, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "tests.recordings.recordings", tmp_path],
        cwd=ROOT,
        check=True,
        timeout=300,
    )
    assert json.loads((tmp_path / "scores.json").read_text()) == pytest.approx(alone[0], rel=1e-4)
    assert rows_in(tmp_path / "rows").equals(alone[1])


@pytest.mark.parametrize("workers", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 3))])
def test_ranks_share_one_long_interval_with_the_same_result(
    pipeline, runtime, alone, tmp_path, workers
):
    if workers > 1 and runtime == "local":
        pytest.skip("several workers need the shared Ray")

    def train_loop():
        scores, windows = evaluate(
            raygraph.lightning_trainer, pipeline.datamodule(), tmp_path / "rows"
        )
        tested = [w.recording_id for batch in pipeline.loader("test") for w in batch.windows]
        return scores, from_all_ranks(windows), from_all_ranks(tested.count("long"))

    if workers == 1:
        scores, trained, shares = train_loop()
    else:
        scaling = ScalingConfig(num_workers=workers, resources_per_worker={"CPU": 0.5})
        trainer = TorchTrainer(
            train_loop, scaling_config=scaling, run_config=RunConfig(storage_path=str(tmp_path))
        )
        scores, trained, shares = trainer.fit().return_value
    assert scores == pytest.approx(alone[0], rel=1e-4)
    assert rows_in(tmp_path / "rows").equals(alone[1])
    assert max(shares) - min(shares) <= 9 < min(shares)
    # Three batches an epoch, so with two workers one takes a filler.
    drawn = [sorted(w[1:] for rank in trained for w in rank if w[0] == epoch) for epoch in (0, 1)]
    planned = pipeline._batches["train"].windows
    assert drawn == [sorted((w.recording_id, w.start) for w in planned(epoch)) for epoch in (0, 1)]
    assert drawn[0] != drawn[1]


def test_a_rank_without_windows_gets_a_filler(pipeline):
    (batch,) = pipeline.loader("test", rank=30, world_size=31)
    assert (batch.windows, batch.data["targets"].shape, batch.data["targets"].mean()) == (
        [],
        (0, 100),
        0,
    )
    stitcher = Stitcher(MeanAbsoluteError())
    stitcher.update(batch, batch.data["times"], batch.data["targets"], batch.data["targets"])
    assert stitcher.compute() == {"overall": {}, "recordings": {}}


def test_a_sequence_is_scored_and_freed_with_its_last_window_and_a_short_pass_is_named():
    loader, scored = with_the_sampler(), []

    class Noting(MeanAbsoluteError):
        def update(self, predictions, targets):
            scored.append(len(targets))

    stitcher, batches = Stitcher(Noting(), sampler=loader.sampler), iter(loader)
    for _ in range(20):  # The 79 windows of "long", and in the same batch one of "short".
        assert not scored
        rows = next(batches)
        stitcher.update(None, rows["times"], rows["targets"], rows["targets"])
    assert (scored, [len(each) for each in stitcher._waiting.values()]) == ([2030, 2030], [1])
    with pytest.raises(RaygraphError, match="never came"):
        stitcher.compute()


def test_parquet_series_are_read_by_time_range(runtime, tmp_path, monkeypatch):
    ticks = np.arange(3000)
    table = pa.table(
        {"recording": np.repeat(["a", "b"], 1500), "time": 1.7e9 + ticks % 1500 / 100, "v": ticks}
    )
    parquet.write_table(table, tmp_path / "regular", row_group_size=200)
    events = pa.table(
        {"recording": ["b"] * 3, "time": 1.7e9 + np.array([0.35, 0.1, 9]), "unit": [2, 1, 3]}
    )
    parquet.write_to_dataset(events, tmp_path / "events", ["recording"])
    source = {name: tmp_path / name for name in ("regular", "events")}
    splits = {"val": {"a": [(1.7e9 + 14.1, 1.7e9 + 15)], "b": [(1.7e9 + 0.1, 1.7e9 + 0.7)]}}
    with WindowPipeline(source, splits, window_length=0.3).prepare(runtime=runtime) as windows:
        (batch,) = windows.loader("val")
    starts = [1410, 1440, 1470, 1510, 1540]
    assert batch.regular["v"].tolist() == [list(range(start, start + 30)) for start in starts]
    assert batch.events["mask"].sum(1).tolist() == [0, 0, 0, 2, 0]
    assert (batch.events["unit"][3].tolist(), batch.events["time"][3].tolist()) == (
        [1, 2],
        pytest.approx([0, 0.25], abs=1e-6),
    )

    series, loaded, load = Series(source["regular"]), [], Series._load
    monkeypatch.setattr(
        Series, "_load", lambda self, group, c: loaded.append(group) or load(self, group, c)
    )
    series.read(["a", "b"], 1.7e9 + np.array([1.9, 14]), 1.7e9 + np.array([2.1, 15]), ["v"])
    assert loaded == [0, 1, 14]
    with pytest.raises(RaygraphError, match='No series has the recording "c"'):
        WindowPipeline(source, {"val": {"c": [(0, 1)]}}, window_length=1)


@pytest.mark.parametrize("form", ["columns", "list"])
def test_on_a_graph_each_node_and_time_is_predicted_once(runtime, numbered, tmp_path, form):
    values = np.arange(12)[:, None] * 1000.0 + np.arange(200)
    columns = (
        {str(node): values[:, node] for node in range(200)}
        if form == "columns"
        else {"values": list(values)}
    )
    parquet.write_table(pa.table({"time": np.arange(12)} | columns), tmp_path / "signal")
    splits = {split: {"r": [(0, 12)]} for split in ("train", "test")}
    graph = Pipeline(numbered, NodeWise(eval_batch_size=70))
    windows = WindowPipeline(
        {"signal": tmp_path / "signal"}, splits, window_length=4, step=3, batch_size=2, graph=graph
    )
    stitcher = Stitcher(out=tmp_path / "rows")
    with windows.prepare(runtime=runtime):
        trained = [
            (w.start, n)
            for b in windows.loader("train")
            for w in b.windows
            for n in b.n_id[b.output_node_mask].tolist()
        ]
        for batch in windows.loader("test"):
            assert torch.equal(batch.x[:, 0], batch.n_id.float())
            assert batch.num_nodes < 200
            stitcher.update(batch, batch.signal["time"], batch.signal["values"])
    stitcher.compute()
    with graph:  # It is the caller's, and still open.
        assert sum(batch.batch_size for batch in graph.loader("all")) == 200
    assert len(set(trained)) == len(trained) == 3 * 200
    rows = parquet.read_table(tmp_path / "rows").sort_by(
        [("time", "ascending"), ("node", "ascending")]
    )
    assert rows["prediction"].to_pylist() == values.flatten().tolist()
    assert rows["node"].to_pylist() == list(range(200)) * 12
