"""Your own PyG model in a torch loop under Ray Train. The lines that raygraph adds are marked.

Run it on a store from `raygraph import`:  python jobs/torch_loop.py GRAPH --workers 2
"""

import argparse

import torch
import torch.nn.functional as F
from ray.train import ScalingConfig
from ray.train.torch import TorchTrainer, get_device, prepare_model
from torch_geometric.nn import GraphSAGE
from torchmetrics import Accuracy

import raygraph  # added


def outputs(model, batch):
    batch = batch.to(get_device())
    mask = batch.output_node_mask  # added: the other nodes are only context
    return model(batch.x, batch.edge_index)[mask], batch.y[mask]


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
        graph = pipeline.graph
        model = prepare_model(GraphSAGE(graph.num_features, 64, 2, graph.num_classes, dropout=0.5))
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
        for _ in range(args.epochs):
            for batch in pipeline.loader("train"):  # added
                loss = F.cross_entropy(*outputs(model, batch)) * batch.loss_weight  # added
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()

        model.eval()
        accuracy = Accuracy("multiclass", num_classes=graph.num_classes).to(get_device())
        with torch.no_grad():
            for batch in pipeline.loader("test"):  # added
                accuracy.update(*outputs(model, batch))
        return accuracy.compute().item()  # torchmetrics sums over the workers

    result = TorchTrainer(train_loop, scaling_config=scaling).fit()
    print(f"Test accuracy: {result.return_value:.1%}")


if __name__ == "__main__":
    main()
