"""Your own PyG model under Lightning and Ray Train. The lines that raygraph adds are marked.

Run it on a store from `raygraph import`:  python jobs/lightning_loop.py GRAPH --workers 2
With --storage, it keeps checkpoints there, and goes on mid-epoch after a worker or a node is lost.
"""

import argparse
import tempfile
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from ray.train import (
    Checkpoint,
    CheckpointConfig,
    FailureConfig,
    RunConfig,
    ScalingConfig,
    get_checkpoint,
    report,
)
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


class Checkpoints(pl.Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step % 20 == 0:
            with tempfile.TemporaryDirectory() as folder:
                trainer.save_checkpoint(f"{folder}/last.ckpt")
                report({}, Checkpoint.from_directory(folder) if trainer.is_global_zero else None)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("graph")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--storage", help="an absolute path or a URI")
    parser.add_argument("--gpu", action="store_true")
    args = parser.parse_args()

    scaling = ScalingConfig(num_workers=args.workers, use_gpu=args.gpu)
    pipeline = raygraph.Pipeline(args.graph).prepare(scaling_config=scaling)  # added

    def train_loop() -> float:
        model = Classifier(pipeline.graph.num_features, pipeline.graph.num_classes)
        options = {"max_epochs": args.epochs, "callbacks": [Checkpoints()] if args.storage else []}
        trainer = raygraph.lightning_trainer(logger=False, **options)  # added
        with last.as_directory() if (last := get_checkpoint()) else nullcontext() as folder:
            path = folder and f"{folder}/last.ckpt"
            trainer.fit(model, datamodule=pipeline.datamodule(), ckpt_path=path)  # added
        return trainer.test(model, datamodule=pipeline.datamodule(), verbose=False)[0]["accuracy"]

    run = RunConfig(
        storage_path=args.storage,
        checkpoint_config=CheckpointConfig(num_to_keep=1),
        failure_config=FailureConfig(max_failures=3 if args.storage else 0),
    )
    result = TorchTrainer(train_loop, scaling_config=scaling, run_config=run).fit()
    print(f"Test accuracy: {result.return_value:.1%}")


if __name__ == "__main__":
    main()
