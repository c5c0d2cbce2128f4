"""Prints, as JSON, the wall and CPU ms of a batch from PyG's `NeighborLoader`, and its nodes.

The peer's interpreter runs this file. Arguments: GRAPH.npz NODES_IN_A_BATCH
"""

import json
import sys
import time
from itertools import islice

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader

BATCHES = 200


def main():
    arrays = {name: torch.from_numpy(values) for name, values in np.load(sys.argv[1]).items()}
    data = Data(x=arrays["x"], y=arrays["y"], edge_index=arrays["edge_index"])

    def loader(size):
        return NeighborLoader(data, [15, 10, 5], arrays["train"], batch_size=size, shuffle=True)

    nodes = np.mean([batch.num_nodes for batch in islice(loader(64), 20)])
    batches, taken = loader(round(64 * float(sys.argv[2]) / nodes)), []
    for _ in range(3):
        wall, cpu = time.perf_counter(), time.process_time()
        nodes = np.mean([batch.num_nodes for batch in islice(batches, BATCHES)])
        taken.append((time.perf_counter() - wall, time.process_time() - cpu))
    print(json.dumps([*(1000 * np.min(taken, axis=0) / BATCHES), nodes, batches.batch_size]))


if __name__ == "__main__":
    main()
