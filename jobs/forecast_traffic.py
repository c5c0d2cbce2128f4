"""Road speeds 15 minutes ahead, with a GNN that trains on windows by subgraphs.

DATA has los_speed.csv.gz and los_adj.csv.gz, the Los-loop tables of T-GCN (Zhao et al. 2019).

    python jobs/forecast_traffic.py DATA OUT --workers 2   # absolute paths or URIs
"""

import argparse

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from pyarrow import csv, fs, parquet
from ray.train import ScalingConfig
from ray.train.torch import TorchTrainer
from torch import nn
from torch_geometric.nn import SAGEConv
from torchmetrics import MeanSquaredError

import raygraph

try:  # Ray binds to `lightning` where both packages are installed.
    import lightning.pytorch as pl
except ModuleNotFoundError:
    import pytorch_lightning as pl

PERIOD, HISTORY, AHEAD = 300.0, 12, 3  # seconds, and numbers of periods


class Forecaster(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.own, self.near = nn.Linear(HISTORY + 1, 64), SAGEConv(64, 64)
        self.change = nn.Sequential(nn.ReLU(), nn.Linear(64, 1))

    def forward(self, batch):
        speeds = batch.speed["values"].float()  # [windows, times, nodes]
        past, last = speeds[:, :HISTORY].transpose(1, 2), speeds[:, HISTORY - 1].unsqueeze(2)
        hidden = self.own(torch.cat([past - last, last - 60], 2) / 10).relu()
        forecast = last + 10 * self.change(self.near(hidden, batch.edge_index))
        return {
            "times": batch.speed["time"][:, -1:],
            "predictions": forecast.transpose(1, 2),
            "targets": speeds[:, -1:],
        }

    def training_step(self, batch, batch_idx):
        out, own = self(batch), batch.output_node_mask
        return (
            F.mse_loss(out["predictions"][..., own], out["targets"][..., own]) * batch.loss_weight
        )

    def test_step(self, batch, batch_idx):
        return self(batch)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.003)


def read(address: str, **options) -> pa.Table:
    files, path = fs.FileSystem.from_uri(address)
    return csv.read_csv(files.open_input_stream(path), csv.ReadOptions(**options))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("out")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=6)
    args = parser.parse_args()

    speeds = read(f"{args.data}/los_speed.csv.gz")
    sensors = np.array(speeds.column_names)
    src, dst = np.nonzero(
        np.array(read(f"{args.data}/los_adj.csv.gz", autogenerate_column_names=True))
    )
    edges = {"src": sensors[src[src < dst]], "dst": sensors[dst[src < dst]]}
    graph = raygraph.Graph.from_tables({"id": sensors}, edges, f"{args.out}/graph", overwrite=True)
    timed = speeds.append_column("time", pa.array(np.arange(len(speeds)) * PERIOD))
    parquet.write_table(timed, f"{args.out}/speed.parquet", row_group_size=288)

    first_test, length = len(speeds) * 8 // 10, HISTORY + AHEAD
    scaling = ScalingConfig(num_workers=args.workers)
    pipeline = raygraph.WindowPipeline(
        {"speed": f"{args.out}/speed.parquet"},
        # Random windows lie back to back, so naming the interval often gives more to an epoch.
        {
            "train": {"los": [(0, first_test * PERIOD)] * 8},
            "test": {"los": [(first_test * PERIOD, len(speeds) * PERIOD)]},
        },
        window_length=length * PERIOD,
        step=PERIOD,
        graph=raygraph.Pipeline(graph, raygraph.NodeWise(eval_batch_size=70)),
    ).prepare(scaling_config=scaling)

    def train_loop() -> float:
        pl.seed_everything(0, verbose=False)
        model, data = Forecaster(), pipeline.datamodule()
        stitching = raygraph.StitchingCallback(
            {"rmse": MeanSquaredError(squared=False)}, out=f"{args.out}/stitched"
        )
        trainer = raygraph.lightning_trainer(
            max_epochs=args.epochs, callbacks=stitching, logger=False
        )
        trainer.fit(model, datamodule=data)
        return trainer.test(model, datamodule=data, verbose=False)[0]["test_rmse"]

    error = TorchTrainer(train_loop, scaling_config=scaling).fit().return_value
    tested = np.array(speeds, float)[first_test + HISTORY - 1 :]
    print(f"Test RMSE: {error:.2f}")
    print(
        f"Baseline, the last value: {np.sqrt(np.mean((tested[AHEAD:] - tested[:-AHEAD]) ** 2)):.2f}"
    )

    rows = (
        parquet.read_table(f"{args.out}/stitched")
        .filter(pc.field("node") == sensors[0])
        .sort_by("time")
    )
    figure = Figure((10, 3.5), layout="constrained")
    axes = figure.subplots()
    for column in ("target", "prediction"):
        axes.plot(rows["time"].to_numpy() / 3600, rows[column].to_numpy(), label=column)
    axes.set(xlabel="hours", ylabel=f"speed at sensor {sensors[0]}")
    axes.legend()
    files, path = fs.FileSystem.from_uri(f"{args.out}/speed.png")
    with files.open_output_stream(path) as file:
        figure.savefig(file, format="png")


if __name__ == "__main__":
    main()
