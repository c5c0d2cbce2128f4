"""Builds one IBMB loader in a fresh process, and prints its time and memory as JSON.

The peer's interpreter runs this file too, so only the chosen library is imported.
Arguments: pyg|raygraph node|batch THREADS GRAPH.npz
"""

import ctypes
import json
import re
import sys
import time
from pathlib import Path

import numba
import numpy as np
import torch
from torch_geometric.data import Data


def pygs_loaders():
    import pyg_lib
    from torch_geometric.loader import ibmb_loader

    def metis_parts(adjacency, num_parts, *_):
        # conda-forge's torch_sparse is built without METIS, so pyg-lib's stands in.
        part = pyg_lib.partition.metis(*adjacency.csr()[:2], num_parts)
        return part.argsort().split(part.bincount(minlength=num_parts).tolist())

    ibmb_loader.get_partitions = metis_parts
    return ibmb_loader


def build(library, kind, data, seeds):
    if kind == "node":
        return library.IBMBNodeLoader(data, "rand", seeds, 16, 9000, 0.25, 2e-4, batch_size=1)
    return library.IBMBBatchLoader(data, "rand", 32, seeds, alpha=0.25, batch_size=1)


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def main():
    name, kind, threads, path = sys.argv[1:]
    torch.set_num_threads(int(threads))
    numba.set_num_threads(int(threads))
    library = pygs_loaders() if name == "pyg" else __import__("raygraph")
    data = Data(**{key: torch.from_numpy(value) for key, value in np.load(path).items()})
    seeds = data.pop("train")
    del data.val, data.test
    # Large enough for every kernel to be compiled.
    list(build(library, kind, data.subgraph(torch.arange(100_000)), torch.arange(0, 9000, 3)))

    ctypes.CDLL(None).malloc_trim(0)  # What the warm-up freed must not hide later growth.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = megabytes("VmRSS"), time.perf_counter()
    loader = build(library, kind, data, seeds)
    built = time.perf_counter()
    nodes = sum(batch.num_nodes for batch in loader)
    result = {"build": built - start, "epoch": time.perf_counter() - built, "nodes": nodes}
    print(json.dumps(result | {"megabytes": megabytes("VmHWM") - before}))


if __name__ == "__main__":
    main()
