"""Your own PyG model under Lightning and Ray Train. The lines that raygraph adds are marked.

Run it on a store from `raygraph import`:  python jobs/lightning_loop.py GRAPH --workers 2
"""

import argparse

import torch
import torch.nn.functional as F
from ray.train import ScalingConfig
from ray.train.torch import TorchTrainer
from torch_geometric.nn import GraphSAGE
from torchmetrics import Accuracy

import raygraph  # added

try:  # Ray binds to `lightning` where both packages are installed.
    import lightning.pytorch as pl
except ModuleNotFoundError:
    import pytorch_lightning as pl


class Classifier(pl.LightningModule):
    def __init__(self, num_features: int, num_classes: int) -> None:
        super().__init__()
        self.gnn = GraphSAGE(num_features, 64, 2, num_classes, dropout=0.5)
        self.accuracy = Accuracy("multiclass", num_classes=num_classes)

    def forward(self, batch):
        mask = batch.output_node_mask  # added: the other nodes are only context
        return self.gnn(batch.x, batch.edge_index)[mask], batch.y[mask]

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(*self(batch)) * batch.loss_weight  # added: the weight

    def validation_step(self, batch, batch_idx):
        self.accuracy.update(*self(batch))
        self.log("accuracy", self.accuracy, batch_size=batch.batch_size)

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01, weight_decay=5e-4)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("graph")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--gpu", action="store_true")
    args = parser.parse_args()

    scaling = ScalingConfig(num_workers=args.workers, use_gpu=args.gpu)
    pipeline = raygraph.Pipeline(args.graph).prepare(scaling_config=scaling)  # added

    def train_loop() -> float:
        model = Classifier(pipeline.graph.num_features, pipeline.graph.num_classes)
        trainer = raygraph.lightning_trainer(max_epochs=args.epochs, logger=False)  # added
        trainer.fit(model, datamodule=pipeline.datamodule())  # added
        return trainer.test(model, datamodule=pipeline.datamodule(), verbose=False)[0]["accuracy"]

    result = TorchTrainer(train_loop, scaling_config=scaling).fit()
    print(f"Test accuracy: {result.return_value:.1%}")


if __name__ == "__main__":
    main()
