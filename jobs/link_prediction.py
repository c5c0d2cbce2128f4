"""Who will write to whom: link prediction on timed edges, split by time, under Ray Train.

Each link sees only earlier edges that are not held out. Negatives have a random destination.

    raygraph import --edges CollegeMsg.txt.gz --out GRAPH
    python jobs/link_prediction.py GRAPH --workers 2
"""

import argparse

import torch
import torch.nn.functional as F
from ray.train import ScalingConfig
from ray.train.torch import TorchTrainer
from torch import nn
from torch_geometric.utils import degree, scatter
from torchmetrics import AUROC

import raygraph

try:  # Ray binds to `lightning` where both packages are installed.
    import lightning.pytorch as pl
except ModuleNotFoundError:
    import pytorch_lightning as pl


class Scorer(pl.LightningModule):
    """Describes each end by the ages of its edges, and the pair by the edges between them."""

    def __init__(self) -> None:
        super().__init__()
        self.message = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Softplus())
        self.score = nn.Sequential(nn.Linear(96, 64), nn.ReLU(), nn.Linear(64, 1))
        self.auc, self.baseline_auc = AUROC("binary"), AUROC("binary")

    def forward(self, batch):
        (src, dst), (first, second) = batch.edge_index, batch.edge_label_index
        age = (batch.seed_time[dst] - batch.time).float().log1p().unsqueeze(1) / 4 - 3
        messages = self.message(age)
        ends = scatter(messages, dst, dim_size=batch.num_nodes).log1p()
        partner = torch.full_like(batch.n_id, -1)
        partner[second] = batch.n_id[first]
        between = messages * (batch.n_id[src] == partner[dst]).unsqueeze(1)
        pair = scatter(between, dst, dim_size=batch.num_nodes).log1p()
        return self.score(torch.cat([ends[first], ends[second], pair[second]], 1)).squeeze(1)

    def training_step(self, batch, batch_idx):
        return F.binary_cross_entropy_with_logits(self(batch), batch.edge_label) * batch.loss_weight

    def test_step(self, batch, batch_idx):
        if batch.batch_size:
            # With every neighbour sampled, these are degrees in the training and validation edges.
            product = degree(batch.edge_index[1], batch.num_nodes)[batch.edge_label_index].prod(0)
            self.auc.update(self(batch).sigmoid(), batch.edge_label.long())
            self.baseline_auc.update(product.log1p() / 32, batch.edge_label.long())
        self.log_dict({"model": self.auc, "baseline": self.baseline_auc}, batch_size=1)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("graph")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()

    links = raygraph.Links(time_attr="time", split=(0.15, 0.15), num_neighbors=[-1], batch_size=256)
    scaling = ScalingConfig(num_workers=args.workers)
    pipeline = raygraph.Pipeline(args.graph, links).prepare(
        ["train", "test"], scaling_config=scaling
    )

    def train_loop() -> dict[str, float]:
        pl.seed_everything(0, verbose=False)
        model, data = Scorer(), pipeline.datamodule()
        trainer = raygraph.lightning_trainer(max_epochs=args.epochs, logger=False)
        trainer.fit(model, datamodule=data)
        return trainer.test(model, datamodule=data, verbose=False)[0]

    auc = TorchTrainer(train_loop, scaling_config=scaling).fit().return_value
    print(f"Test ROC AUC: {auc['model']:.3f}")
    print(f"Baseline, the product of degrees before the test period: {auc['baseline']:.3f}")


if __name__ == "__main__":
    main()
