"""Prints the seconds of ten epochs, and an epoch's nodes and edges without the targets' own.

The peer's interpreter runs this file too. Arguments: pyg GRAPH.npz, or raygraph GRAPH
"""

import json
import sys
import tempfile
import time

import numpy as np
import torch
from torch_geometric.data import HeteroData
from torch_geometric.loader import NeighborLoader


def of_pyg(path):
    data, arrays = HeteroData(), {k: torch.from_numpy(v) for k, v in np.load(path).items()}
    nodes, times = arrays.pop("asked/nodes").long(), arrays.pop("asked/times")
    for name, values in arrays.items():
        if len(key := tuple(name.split("/"))) == 3:
            data[key].edge_index = values.long()
        else:
            data[key[1]][key[0]] = values
    options = {"time_attr": "time", "temporal_strategy": "last", "batch_size": 256, "shuffle": True}
    return lambda: NeighborLoader(data, [8, 8], ("drivers", nodes), input_time=times, **options)


def of_raygraph(path):
    import raygraph

    def loader():
        pipeline = raygraph.Pipeline(path, plans=tempfile.mkdtemp(dir=f"{path}/.."))
        return pipeline.prepare(["train"], runtime="local").loader("train")

    return loader


make = {"pyg": of_pyg, "raygraph": of_raygraph}[sys.argv[1]](sys.argv[2])
next(iter(make()))  # compiles
start, loader, sizes = time.perf_counter(), make(), np.zeros(2, int)
for _ in range(10):
    for batch in loader:
        own = batch["targets"].num_nodes if "targets" in batch.node_types else 0
        sizes += batch.num_nodes - own, batch.num_edges - own
print(json.dumps([time.perf_counter() - start, *(sizes // 10).tolist()]))
