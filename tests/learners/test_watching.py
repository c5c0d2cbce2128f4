"""The metric that is watched, and the loggers."""

import csv

import pytest
from tensorboardX.proto.event_pb2 import Event

import raygraph
from raygraph.learners.network.patience import cool_down
from raygraph.metrics import merit
from raygraph.streaming.lightning.package import pl


def test_the_metric_picks_the_best_epoch(numbered, tmp_path):
    runs = [
        raygraph.train(numbered, tmp_path / metric, epochs=25, metric=metric).metrics
        for metric in ("accuracy", "loss")
    ]
    epochs = runs[0]["epochs"]
    assert epochs[runs[0]["best_epoch"] - 1]["val_accuracy"] == max(
        e["val_accuracy"] for e in epochs
    )
    assert epochs[runs[1]["best_epoch"] - 1]["val_loss"] == min(e["val_loss"] for e in epochs)
    assert runs[0]["best_epoch"] != runs[1]["best_epoch"]


@pytest.mark.parametrize(
    ("metric", "expected"), [(None, (6, 8)), ("mae", (4, 6)), ("rmse", (3, 5)), ("loss", (6, 8))]
)
def test_patience_watches_only_a_chosen_metric(metric, expected):
    names = "val_rmse", "val_mae", "val_loss"
    figures = (1, 2, 9), (2, 1, 8), (2, 2, 7), (2, 2, 6), (2, 2, 6), (2, 2, 6)
    assert cool_down([dict(zip(names, row, strict=True)) for row in figures], 4, metric) == expected


def test_loggers_get_each_epoch_and_the_result(numbered, tmp_path):
    logger = pl.loggers.CSVLogger(tmp_path, name="", version="csv")
    run = raygraph.train(
        numbered, tmp_path / "run", epochs=3, logger=logger, tensorboard=tmp_path / "tb"
    )
    losses = [epoch["val_loss"] for epoch in run.metrics["epochs"]]
    *epochs, result = csv.DictReader((tmp_path / "csv/metrics.csv").read_text().splitlines())
    assert [float(row["val_loss"]) for row in epochs] == losses
    assert float(result["best_test_accuracy"]) == run.metrics["test_accuracy"]
    assert "model: auto" in (tmp_path / "csv/hparams.yaml").read_text()

    records, found = b"".join(f.read_bytes() for f in (tmp_path / "tb").glob("events.*")), []
    while records:  # Each has its length, a checksum, the event, and a checksum.
        end = 12 + int.from_bytes(records[:8], "little")
        event, records = Event.FromString(records[12:end]), records[end + 4 :]
        found += [v.simple_value for v in event.summary.value if v.tag == "val_loss"]
    assert found == pytest.approx(losses)


@pytest.mark.parametrize(("share", "winner"), [(0.5, 1), (0.97, 0)])
def test_an_epoch_with_one_answer_loses_a_near_tie_unless_a_class_is_rare(share, winner):
    epochs = [
        {"val_roc_auc": 1.0, "val_accuracy": share, "val_macro_f1": share / (1 + share)},
        {"val_roc_auc": 0.997, "val_accuracy": 0.98, "val_macro_f1": 0.9},
    ]
    assert max(epochs, key=merit) == epochs[winner]
    assert max(epochs, key=lambda each: merit(each, "roc_auc")) == epochs[0]
