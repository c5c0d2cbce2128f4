"""The four commands on Ray, on ever larger generated graphs: each one's time and peak memory."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from pyarrow import parquet

from benchmarks.graphs import ARXIV_EDGES, ARXIV_NODES
from benchmarks.measure import PeakMemory, Table
from raygraph import Graph
from raygraph.synthetic import generate_graph

# Nodes, drawn edges, features and training nodes. ogbn-products stores each edge both ways too.
SIZES = {
    "arxiv": (ARXIV_NODES, ARXIV_EDGES, 128, 90_941),
    "10 x arxiv": (10 * ARXIV_NODES, 10 * ARXIV_EDGES, 128, 909_410),
    "products": (2_449_029, 62_000_000, 100, 196_615),
}


class Usage(NamedTuple):
    seconds: float
    peak: float  # GB, of all processes
    driver: float  # GB, private to the command's own process


def by_stage(scratch: Path) -> Table:
    stages = "import", "plan", "train, one epoch", "predict"
    title = "Seconds / peak GB (targets: 10 times the size in 13 times the time; 12 GB)"
    table = Table(title, "Graph", "Stored edges", *stages, "Its driver, GB", "Total, s")
    totals, drivers = [], []
    for name, sizes in SIZES.items():
        write_tables(folder := scratch / "scale", *sizes)
        usages = [
            measured(folder, f"{command} --runtime ray")
            for command in (
                "import --nodes nodes --edges edges --out graph",
                "plan graph --splits train val",
                "train graph --out run --epochs 1",
                "predict run --out predictions.parquet",
            )
        ]
        totals.append(sum(usage.seconds for usage in usages))
        drivers.append(usages[-1].driver)
        grows_slowly = totals[-1] <= 13 * totals[0] and drivers[-1] <= 1.2 * drivers[0]
        table.row(
            name,
            f"{Graph.open(folder / 'graph').num_edges:,}",
            *(f"{usage.seconds:.0f} / {usage.peak:.1f}" for usage in usages),
            f"{drivers[-1]:.2f}",
            f"{totals[-1]:.0f}",
            met=max(usage.peak for usage in usages) <= 12 and (len(totals) != 2 or grows_slowly),
        )
        shutil.rmtree(folder)
    return table


def write_tables(folder: Path, nodes: int, edges: int, features: int, training: int) -> None:
    # Dense communities would make most of so many edges repeats.
    community = max(200, 100 * edges // nodes * (edges > 10 * nodes))
    sizes = {"num_nodes": nodes, "num_edges": edges, "num_features": features, "num_classes": 40}
    tables = generate_graph(**sizes, train_share=training / nodes, community_size=community)
    folder.mkdir()
    parquet.write_table(
        tables.nodes, folder / "nodes", row_group_size=1 << 16, use_dictionary=False
    )
    parquet.write_table(tables.edges, folder / "edges", use_dictionary=False)


def measured(folder: Path, command: str, **variables: str) -> Usage:
    words = [sys.executable, "-m", "raygraph", *command.split()]
    start = time.perf_counter()
    with (
        subprocess.Popen(
            words, cwd=folder, stdout=sys.stderr, env=os.environ | variables
        ) as process,
        PeakMemory(process.pid) as memory,
    ):
        if process.wait():
            raise SystemExit(f"raygraph {command} failed.")
    return Usage(time.perf_counter() - start, memory.total / 1e9, memory.own_private / 1e9)
