"""Times an epoch of each kind of neighbour sampling, and prints seconds and edges as JSON.

The peer's interpreter runs this file too. Arguments: pyg|raygraph THREADS GRAPH.npz
"""

import importlib
import json
import sys
import time

import numpy as np
import torch
from torch_geometric.data import Data


def loaders(library, path):
    arrays = {name: torch.from_numpy(values) for name, values in np.load(path).items()}
    edges, seeds, count = arrays["edge_index"], arrays["train"], len(arrays["x"])
    bare, options = Data(edge_index=edges, num_nodes=count), {"batch_size": 1024, "shuffle": True}
    yield "Nodes", library.NeighborLoader(bare, [15, 10, 5], seeds, **options)
    full = Data(x=arrays["x"], y=arrays["y"], edge_index=edges)
    yield "Nodes with features", library.NeighborLoader(full, [15, 10, 5], seeds, **options)

    kind = torch.arange(count) % 2
    typed = bare.to_heterogeneous(kind, 2 * kind[edges[0]] + kind[edges[1]], ["a", "b"])
    yield (
        "Heterogeneous",
        library.NeighborLoader(typed, [8, 5, 3], ("a", torch.arange(40_000)), **options),
    )
    timed = Data(edge_index=edges, time=torch.randperm(count), num_nodes=count)
    yield (
        "Timed",
        library.NeighborLoader(timed, [15, 10, 5], seeds[:40_000], time_attr="time", **options),
    )
    links = edges[:, torch.randperm(edges.size(1))[:30_000]]
    yield (
        "Links",
        library.LinkNeighborLoader(bare, [15, 10, 5], links, neg_sampling="binary", **options),
    )


def main():
    name, threads, path = sys.argv[1:]
    torch.set_num_threads(int(threads))
    torch.manual_seed(0)
    library = importlib.import_module("torch_geometric.loader" if name == "pyg" else name)
    results = {}
    for case, loader in loaders(library, path):
        next(iter(loader))  # compiles
        start = time.perf_counter()
        edges = sum(batch.num_edges for batch in loader)
        results[case] = time.perf_counter() - start, edges
    print(json.dumps(results))


if __name__ == "__main__":
    main()
