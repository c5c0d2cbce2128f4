"""Graph classification with `LightningDataset` under Ray Train, on a TU dataset such as MUTAG.

python jobs/graph_classification.py ROOT --workers 2   # PyG downloads into ROOT if need be
"""

import argparse

import torch
import torch.nn.functional as F
from ray.train import ScalingConfig
from ray.train.torch import TorchTrainer
from torch_geometric.datasets import TUDataset
from torch_geometric.nn import GIN, global_add_pool
from torchmetrics import Accuracy

import raygraph

try:  # Ray binds to `lightning` where both packages are installed.
    import lightning.pytorch as pl
except ModuleNotFoundError:
    import pytorch_lightning as pl


class Classifier(pl.LightningModule):
    def __init__(self, num_features: int, num_classes: int) -> None:
        super().__init__()
        self.gnn, self.head = GIN(num_features, 32, 3), torch.nn.Linear(32, num_classes)
        self.accuracy = Accuracy("multiclass", num_classes=num_classes)

    def forward(self, batch):
        return self.head(global_add_pool(self.gnn(batch.x, batch.edge_index), batch.batch))

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(self(batch), batch.y) * batch.loss_weight

    def test_step(self, batch, batch_idx):
        self.accuracy.update(self(batch), batch.y)
        self.log("accuracy", self.accuracy, batch_size=batch.num_graphs)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.003)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("root")
    parser.add_argument("--name", default="MUTAG")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=60)
    args = parser.parse_args()

    dataset = TUDataset(args.root, args.name)
    order = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(0))
    test, train = (dataset[part] for part in order.tensor_split([len(order) * 3 // 10]))

    def train_loop() -> float:
        pl.seed_everything(0, verbose=False)
        data = raygraph.LightningDataset(train, test_dataset=test, batch_size=16, pin_memory=False)
        model = Classifier(dataset.num_features, dataset.num_classes)
        trainer = raygraph.lightning_trainer(max_epochs=args.epochs, logger=False)
        trainer.fit(model, datamodule=data)
        return trainer.test(model, datamodule=data, verbose=False)[0]["accuracy"]

    result = TorchTrainer(train_loop, scaling_config=ScalingConfig(num_workers=args.workers)).fit()
    print(f"Test accuracy: {result.return_value:.1%}")
    print(f"Baseline, the majority class: {(test.y == train.y.mode().values).float().mean():.1%}")


if __name__ == "__main__":
    main()
