"""What the window tests share. As a script, it stitches under a default Trainer with DDP."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchmetrics import MeanAbsoluteError, PearsonCorrCoef, SpearmanCorrCoef

import raygraph
from raygraph.streaming.lightning.package import pl

INTERVALS = {
    "long": [(0, 20.3)],
    "short": [(1.7e9, 1.7e9 + 2), (1.7e9 + 5, 1.7e9 + 6)],
    "blank": [(50, 52)],
}
QUIET = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "enable_progress_bar": False,
}


def metrics():
    return {"mae": MeanAbsoluteError(), "r": PearsonCorrCoef(), "rank": SpearmanCorrCoef()}


class Signal:
    """100 Hz, with float32 times within the window. The recording "blank" has no target."""

    def __getitem__(self, window):
        ticks = np.ceil(window.start * 100 - 1e-3) + np.arange(100)
        times = (ticks / 100 - window.start).astype(np.float32)
        return {
            "times": times,
            "targets": np.sin(ticks % 1000).astype(np.float32),
            "mask": np.full(100, window.recording_id != "blank"),
        }


class Model(pl.LightningModule):
    """Errs by a sample's time within its window, so the stitched error depends on every window."""

    def __init__(self):
        super().__init__()
        self.weight, self.windows = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch, batch_idx):
        self.windows += [
            (self.current_epoch, w.recording_id, w.start) for w in getattr(batch, "windows", [])
        ]
        return (self.weight * getattr(batch, "data", batch)["targets"]).mean()

    def validation_step(self, batch, batch_idx):
        rows = getattr(batch, "data", batch)
        return rows | {"predictions": rows["targets"] + rows["times"]}

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)


def with_the_sampler():
    sampler = raygraph.DistributedStitchingFixedWindowSampler(
        sampling_intervals=INTERVALS, batch_size=4, window_length=1, step=0.25
    )
    return DataLoader(Signal(), 4, sampler=sampler)


class Data(pl.LightningDataModule):
    def train_dataloader(self):
        return DataLoader([{"targets": torch.ones(1)}] * 2)

    def val_dataloader(self):
        return with_the_sampler()

    test_dataloader = val_dataloader


def evaluate(make_trainer, data, out):
    """Tests without validating first, and then fits with the sanity check on."""
    model, callback = Model(), raygraph.StitchingCallback(metrics(), out=out)
    trainer = make_trainer(max_epochs=2, callbacks=callback, accelerator="cpu", **QUIET)
    (scores,) = trainer.test(model, datamodule=data, verbose=False)
    trainer.fit(model, datamodule=data)
    return scores | {
        name: value.item() for name, value in trainer.callback_metrics.items()
    }, model.windows


if __name__ == "__main__":
    scores, _ = evaluate(
        lambda **options: pl.Trainer(devices=2, strategy="ddp", **options),
        Data(),
        f"{sys.argv[1]}/rows",
    )
    if torch.distributed.get_rank() == 0:
        Path(sys.argv[1], "scores.json").write_text(json.dumps(scores))
