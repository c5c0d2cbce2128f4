"""Decoding a table of targets from events or samples."""

import numpy as np
import pandas as pd
import pytest
import torch

import raygraph
from raygraph import Graph, RaygraphError
from tests.tasks.recordings.signals import track

SPIKES, POSITION = track()
SMALL = {"epochs": 2, "hidden": 8}


class Smoother(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = torch.nn.Conv1d(in_channels, out_channels, 9, padding="same")

    def forward(self, x):
        return self.conv(x.transpose(1, 2)).transpose(1, 2)


def test_each_row_is_predicted_in_order_also_without_a_label():
    targets = POSITION.assign(y=-2 * POSITION.x).sample(frac=1, random_state=0)
    targets.loc[::7, ["x", "y"]] = np.nan
    run = raygraph.run(signal=SPIKES, decode=targets, epochs=10, hidden=16)
    rows = run.predictions().to_pandas()
    assert rows.time.tolist() == targets.time.tolist()
    truth = POSITION.x[targets.index].to_numpy()[:, None] * [1, -2]
    assert np.abs(np.stack(rows.prediction) - truth).mean() < 0.15
    names = [row["name"] for row in run.metrics["leaderboard"]]
    assert names == ["constant", "network", "trees", "blend"]
    assert run.metrics["test_nodes"] == pytest.approx(0.2 * targets.x.count(), abs=1)


def test_classes_that_differ_in_their_frequency_alone_from_one_table():
    rng, times = np.random.default_rng(0), np.arange(40_000) / 100
    is_fast = (rng.random(80) < 0.5).repeat(500)
    wave = 1000 + np.sin(2 * np.pi * np.where(is_fast, 25, 12) * times) + rng.normal(0, 0.5, 40_000)
    table = pd.DataFrame(
        {"time": times, "eeg": wave, "state": np.where(is_fast, "awake", "asleep")}
    )
    run = raygraph.run(signal=table, decode=table, label="state", model="trees")
    assert run.metrics["test_accuracy"] > 0.95
    assert all(name.startswith("eeg") for name in run._fitted_for(None).store.signal.channels)


def test_training_reads_no_held_out_signal_or_label():
    later = SPIKES.time > 210
    spikes = SPIKES.assign(unit=np.where(later, 0, SPIKES.unit))
    other = spikes, POSITION.assign(x=np.where(POSITION.time >= 210, 99, POSITION.x))
    runs = (
        raygraph.run(signal=s, decode=t, model="tcn", **SMALL)
        for s, t in ((SPIKES, POSITION), other)
    )
    losses = [[epoch["train_loss"] for epoch in run.metrics["epochs"]] for run in runs]
    assert losses[0] == losses[1]


def test_recordings_share_a_model_and_a_newer_one_is_all_for_testing(tmp_path):
    spikes, targets = (
        pd.concat(track(40 + 60 * n, n)[side].assign(recording=f"day {n}") for n in range(3))
        for side in (0, 1)
    )
    run = raygraph.run(signal=spikes, decode=targets, model=Smoother, lr=0.03, epochs=30)
    rows = run.predictions(labels=True).to_pandas()
    assert rows.recording.tolist() == targets.recording.tolist()
    assert set((rows.split == "test").groupby(rows.recording).mean().round(2)) == {0.2}
    spikes, targets = (each.assign(recording="new") for each in track(60, 9))
    for name, given in (("labelled", targets), ("bare", targets.drop(columns="x"))):
        graph = Graph.from_tables(
            None, None, tmp_path / name, signal=spikes, decode=given, like=run
        )
        found = run.predictions(graph=graph)["prediction"].to_numpy()
        assert np.abs(found - targets.x).mean() < 0.2
    assert run.predict(tmp_path / "out", graph=tmp_path / "labelled")["test_nodes"] == 600


def test_one_label_for_each_trial_may_be_split_at_random():
    rng = np.random.default_rng(0)
    side = rng.integers(2, size=200)
    trials = pd.DataFrame({"time": np.arange(200) * 4.0, "side": side})
    trials["split"] = rng.choice(["train"] * 3 + ["val", "test"], 200)
    times = trials.time.repeat(12) + rng.uniform(-0.5, 0.5, 2400)
    spikes = pd.DataFrame({"time": times, "unit": side.repeat(12) ^ (rng.random(2400) < 0.2)})
    run = raygraph.run(signal=spikes, decode=trials, epochs=4, hidden=8)
    assert run.metrics["test_accuracy"] > 0.9


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"signal": None}, "needs a .?signal"),
        ({"decode": POSITION.drop(columns="time")}, 'needs a column "time"'),
        ({"decode": POSITION.assign(time=POSITION.time + 1e4)}, "near the times of the targets"),
        ({"decode": POSITION.assign(recording=1)}, 'only one has a column "recording"'),
        ({"decode": POSITION.assign(note="fine")}, '"note" holds "fine"'),
        ({"decode": POSITION.assign(split=["train", "train", "test"] * 1000)}, "give their labels"),
        ({"decode": POSITION.assign(time=[*POSITION.time[:-1], 1e9])}, "far from all others"),
        ({"signal": SPIKES.rename(columns={"unit": "cluster"})}, "could name the units of events"),
        ({"horizon": 3}, "is for forecasts"),
        ({"edges": {"src": [0], "dst": [1]}}, "does not go with"),
        ({"model": "GIN"}, "as a decoder is called"),
    ],
)
def test_what_is_refused(tables, message):
    with pytest.raises(RaygraphError, match=message):
        raygraph.run(**{"signal": SPIKES, "decode": POSITION} | tables)
