"""Node classification on a heterogeneous graph, with `LightningNodeData` under Ray Train.

Workers map the edges and fetch features from actors, so none of them holds a copy of the graph.

    raygraph import --schema acm.yaml --out GRAPH   # docs/import.md has that file
    python jobs/heterogeneous_nodes.py GRAPH --workers 2
"""

import argparse

import torch
import torch.nn.functional as F
from ray.train import ScalingConfig
from ray.train.torch import TorchTrainer
from torch_geometric.nn import HeteroConv, SAGEConv
from torchmetrics import Accuracy

import raygraph

try:  # Ray binds to `lightning` where both packages are installed.
    import lightning.pytorch as pl
except ModuleNotFoundError:
    import pytorch_lightning as pl


class Classifier(pl.LightningModule):
    def __init__(self, graph: raygraph.Graph, target: str) -> None:
        super().__init__()
        node_types, edge_types = graph.metadata()
        width = {name: graph.of_type(name).num_features or 1 for name in node_types}
        self.target = target
        self.first = HeteroConv({k: SAGEConv((width[k[0]], width[k[2]]), 64) for k in edge_types})
        self.second = HeteroConv(
            {k: SAGEConv(64, graph.num_classes) for k in edge_types if k[2] == target}
        )
        self.accuracy = Accuracy("multiclass", num_classes=graph.num_classes)

    def forward(self, batch):
        # A type without features gets zeros, so its nodes pass on only what they receive.
        x = {
            name: nodes.x if "x" in nodes else torch.zeros(nodes.num_nodes, 1, device=self.device)
            for name, nodes in batch.node_items()
        }
        x = self.first(x, batch.edge_index_dict)
        x = {name: F.dropout(rows.relu(), 0.5, self.training) for name, rows in x.items()}
        seeds = batch[self.target].batch_size
        return self.second(x, batch.edge_index_dict)[self.target][:seeds], batch[self.target].y[
            :seeds
        ]

    def training_step(self, batch, batch_idx):
        return F.cross_entropy(*self(batch)) * batch.loss_weight

    def test_step(self, batch, batch_idx):
        self.accuracy.update(*self(batch))
        self.log("accuracy", self.accuracy, batch_size=batch[self.target].batch_size)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01, weight_decay=5e-4)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("graph")
    parser.add_argument("--node-type", default="paper")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=60)
    args = parser.parse_args()

    graph = raygraph.Graph.open(args.graph).of_type(args.node_type)
    features = raygraph.serve_features(graph)

    def train_loop() -> float:
        pl.seed_everything(0, verbose=False)
        data = raygraph.LightningNodeData(
            (features, features.graph_store()),
            num_neighbors=[10, 10],
            batch_size=128,
            pin_memory=False,
        )
        model = Classifier(graph, args.node_type)
        trainer = raygraph.lightning_trainer(max_epochs=args.epochs, logger=False)
        trainer.fit(model, train_dataloaders=data.train_dataloader())
        return trainer.test(model, datamodule=data, verbose=False)[0]["accuracy"]

    result = TorchTrainer(train_loop, scaling_config=ScalingConfig(num_workers=args.workers)).fit()
    print(f"Test accuracy: {result.return_value:.1%}")


if __name__ == "__main__":
    main()
