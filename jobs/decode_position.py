"""Where is the rat? Decoding position from spikes in overlapping windows, stitched into one track.

It shows a loop of your own. `raygraph run --signal SPIKES --decode POSITION` needs none.
DATA has spikes.parquet (time, unit) and position.parquet (time, x, y), as nelpy's W-maze example.

    python jobs/decode_position.py DATA OUT --workers 2   # absolute paths or URIs
"""

import argparse

import numpy as np
import torch
import torch.nn.functional as F
from pyarrow import parquet
from ray.train import ScalingConfig
from ray.train.torch import TorchTrainer
from torch import nn
from torchmetrics import MeanAbsoluteError

import raygraph

try:  # Ray binds to `lightning` where both packages are installed.
    import lightning.pytorch as pl
except ModuleNotFoundError:
    import pytorch_lightning as pl

RUNS = [(98.0, 1188.0), (2214.0, 3423.0)]  # the seconds in which the animal moves
WINDOW, BIN, UNITS = 10.0, 0.1, 25
CENTRE, SCALE = 300.0, 100.0  # of the camera's pixels


class Decoder(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        layers, width = [], UNITS
        for dilation in (1, 2, 4, 8):
            layers += (
                nn.Conv1d(width, 64, 5, padding="same", dilation=dilation),
                nn.ReLU(),
                nn.Dropout(0.1),
            )
            width = 64
        self.net = nn.Sequential(*layers, nn.Conv1d(width, 2, 1))

    def forward(self, batch):
        spikes, position, bins = batch.spikes, batch.position, round(WINDOW / BIN)
        cell = spikes["unit"].long() * bins + (spikes["time"] / BIN).long().clamp(0, bins - 1)
        counts = torch.zeros(len(cell), UNITS * bins, device=self.device)
        counts = counts.scatter_add(1, cell, spikes["mask"].float()).view(len(cell), UNITS, bins)
        track = self.net(counts.sqrt()).transpose(1, 2) * SCALE + CENTRE
        when = (position["time"] / BIN).long().clamp(0, bins - 1)
        return {
            "times": position["time"],
            "predictions": track.gather(1, when.unsqueeze(2).expand(-1, -1, 2)),
            "targets": torch.stack([position["x"], position["y"]], 2),
            "mask": position["mask"],
        }

    def training_step(self, batch, batch_idx):
        out = self(batch)
        loss = F.l1_loss(out["predictions"][out["mask"]], out["targets"][out["mask"]]) / SCALE
        return loss * batch.loss_weight

    def test_step(self, batch, batch_idx):
        return self(batch)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.003)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("out")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=25)
    args = parser.parse_args()

    cuts = [(start, start + 0.8 * (end - start), end) for start, end in RUNS]
    intervals = {
        "train": {"maze": [(start, cut) for start, cut, _ in cuts]},
        "test": {"maze": [(cut, end) for _, cut, end in cuts]},
    }
    series = {name: f"{args.data}/{name}.parquet" for name in ("spikes", "position")}
    scaling = ScalingConfig(num_workers=args.workers)
    pipeline = raygraph.WindowPipeline(
        series, intervals, window_length=WINDOW, step=WINDOW / 4, batch_size=8
    )
    pipeline.prepare(scaling_config=scaling)

    def train_loop() -> float:
        pl.seed_everything(0, verbose=False)
        model, data = Decoder(), pipeline.datamodule()
        stitching = raygraph.StitchingCallback(
            {"mae": MeanAbsoluteError()}, out=f"{args.out}/stitched"
        )
        trainer = raygraph.lightning_trainer(
            max_epochs=args.epochs, callbacks=stitching, logger=False
        )
        trainer.fit(model, datamodule=data)
        return trainer.test(model, datamodule=data, verbose=False)[0]["test_mae"]

    error = TorchTrainer(train_loop, scaling_config=scaling).fit().return_value
    truth = np.stack(parquet.read_table(f"{args.out}/stitched")["target"].to_numpy())
    print(f"Test error in pixels: {error:.1f}")
    print(f"Baseline, the best constant position: {np.abs(truth - np.median(truth, 0)).mean():.1f}")


if __name__ == "__main__":
    main()
