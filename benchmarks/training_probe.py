"""Trains or applies PyG's GraphSAGE on its `NeighborLoader`, and prints the times as JSON.

The peer's interpreter runs this file. Arguments: GRAPH.npz SETTINGS, which is JSON.
"""

import json
import math
import sys
import time

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE
from torch_geometric.transforms import ToSparseTensor

FANOUTS = [15, 10, 5]


class Peer:
    def __init__(self, arrays, *, seed, trim, csr, eval_batch_size, **_):
        torch.manual_seed(seed)
        data = Data(**{name: arrays[name] for name in ("x", "y", "edge_index")})
        self.data = ToSparseTensor()(data) if csr else data
        self.trim, self.csr, self.eval_batch_size = trim, csr, eval_batch_size
        classes, norm = int(data.y.max()) + 1, torch.nn.LayerNorm(128)
        self.model = GraphSAGE(data.num_features, 128, 3, classes, dropout=0.2, norm=norm)

    def loader(self, nodes, *, training=False):
        size = 1024 if training else self.eval_batch_size
        return NeighborLoader(self.data, FANOUTS, nodes, batch_size=size, shuffle=training)

    def logits(self, batch):
        hops = {
            "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
            "num_sampled_edges_per_hop": batch.num_sampled_edges,
        }
        edges = batch.adj_t if self.csr else batch.edge_index
        return self.model(batch.x, edges, **hops if self.trim else {})[: batch.batch_size]

    @torch.inference_mode()
    def predict(self, loader):
        self.model.eval()
        return torch.cat([self.logits(batch).argmax(1) for batch in loader])

    def accuracy(self, loader, nodes):
        return float((self.predict(loader) == self.data.y[nodes]).float().mean())


def train(arrays, settings):
    """Stops at the accuracy `until`. A run that never gets there tests its best epoch."""
    start, peer = time.perf_counter(), Peer(arrays, **settings)
    batches, val = peer.loader(arrays["train"], training=True), peer.loader(arrays["val"])
    optimizer = torch.optim.Adam(
        peer.model.parameters(), weight_decay=settings["weight_decay"], fused=True
    )
    curve, best = [], (-1, None)
    for epoch in range(settings["epochs"]):
        peer.model.train()
        for step, batch in enumerate(batches):
            done = (epoch + step / len(batches)) / settings["epochs"]
            optimizer.param_groups[0]["lr"] = settings["lr"] * (1 + math.cos(math.pi * done)) / 2
            optimizer.zero_grad()
            cross_entropy(peer.logits(batch), batch.y[: batch.batch_size]).backward()
            optimizer.step()
        accuracy = peer.accuracy(val, arrays["val"])
        curve.append((time.perf_counter() - start, accuracy))
        if accuracy >= settings["until"]:
            return {"curve": curve, "seconds": curve[-1][0]}
        if accuracy > best[0]:
            best = accuracy, {name: each.clone() for name, each in peer.model.state_dict().items()}
    peer.model.load_state_dict(best[1])
    test = peer.accuracy(peer.loader(arrays["test"]), arrays["test"])
    return {"curve": curve, "test": test, "seconds": time.perf_counter() - start}


def infer(arrays, settings):
    """PyG's own layer-wise inference. The first pass warms up."""
    peer, seconds = Peer(arrays, **settings), []
    loader = NeighborLoader(peer.data, [-1], batch_size=peer.eval_batch_size)
    for _ in range(1 + settings["repeats"]):
        start = time.perf_counter()
        peer.model.eval().inference(loader).argmax(1)
        seconds.append(time.perf_counter() - start)
    return {"seconds": float(np.median(seconds[1:]))}


def main():
    arrays = {name: torch.from_numpy(values) for name, values in np.load(sys.argv[1]).items()}
    settings = json.loads(sys.argv[2])
    print(json.dumps((train if "epochs" in settings else infer)(arrays, settings)))


if __name__ == "__main__":
    main()
