"""A billion stored edges in ogbn-papers100M's proportions. It needs 60 GB of disk."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from pyarrow import parquet

from benchmarks.measure import Table
from benchmarks.scale import measured
from raygraph import Graph, Run
from raygraph.store.columns import ranges

# papers100M has 14.5 citations for each paper, and labels on 1.4% (Hu et al. 2020).
NODES, EDGES_PER_NODE, FEATURES, CLASSES = 35_000_000, 14.6, 128, 172
SHARES = {"train": 0.0109, "val": 0.0011, "test": 0.0019}
COMMUNITY = 10_000
STRIDE = 21_630_961  # It shares no factor with the number of nodes, so it scatters their ids.
STAGES = {
    "import": "import --nodes in/nodes --edges in/edges --features in/x.npy --out graph",
    "plan": "plan graph --splits train val",
    "train": "train graph --out run --model sage --epochs 1",
    "predict": "predict run --out predictions.parquet",
}


def by_stage(scratch: Path) -> Table:
    table = Table("A billion edges (target: 12 GB)", "Stage", "Seconds", "GB")
    write_tables(folder := scratch / "billion/in", NODES)
    for name, command in STAGES.items():
        usage = measured(folder.parent, command)
        table.row(name, f"{usage.seconds:.0f}", f"{usage.peak:.1f}", met=usage.peak <= 12)
        shutil.rmtree(folder, ignore_errors=True)
    edges, metrics = (
        Graph.open(folder.parent / "graph").num_edges,
        Run.open(folder.parent / "run").metrics,
    )
    print(f"\n{edges:,} stored edges. The epoch took {metrics['epochs'][0]['seconds']:.0f} s.")
    shutil.rmtree(folder.parent)
    return table


def write_tables(folder: Path, count: int) -> None:
    """In chunks. Three edges in four stay in a community, and a few of its nodes get most."""
    folder.mkdir(parents=True)
    rng, torch_rng = np.random.default_rng(0), torch.Generator().manual_seed(0)
    centres = 0.15 * torch.randn(CLASSES, FEATURES, generator=torch_rng)
    x = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float16, (count, FEATURES))
    names, chances = pa.array([*SHARES, None]), [*SHARES.values(), 1 - sum(SHARES.values())]
    of_nodes = pa.schema({"id": pa.int32(), "label": pa.int16(), "split": pa.string()})
    of_edges = pa.schema({"src": pa.int32(), "dst": pa.int32()})
    with (
        parquet.ParquetWriter(folder / "nodes", of_nodes) as nodes,
        parquet.ParquetWriter(folder / "edges", of_edges, use_dictionary=False) as edges,
    ):
        for low, high in ranges(0, count, 1 << 16):
            ids = np.arange(low, high)
            labels = ids * pow(STRIDE, -1, count) % count // COMMUNITY % CLASSES
            x[low:high] = (
                torch.randn(len(ids), FEATURES, generator=torch_rng) + centres[labels]
            ).half()
            split = rng.choice(len(names), len(ids), p=chances)
            known = pa.array(labels, mask=split == len(SHARES))
            nodes.write_table(pa.table([ids, known, names.take(split)], schema=of_nodes))
            src = rng.integers(0, count, size := round(EDGES_PER_NODE * len(ids)))
            near = np.where(rng.random(size) < 0.75, src, rng.integers(0, count, size))
            dst = near - near % COMMUNITY + (COMMUNITY * rng.random(size) ** 3).astype(np.int64)
            edges.write_table(
                pa.table([end * STRIDE % count for end in (src, dst)], schema=of_edges)
            )
