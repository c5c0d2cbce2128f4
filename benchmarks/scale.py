"""The four commands on Ray, on ever larger generated graphs: each one's time and peak memory."""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pyarrow import parquet

from benchmarks.graphs import ARXIV_EDGES, ARXIV_NODES
from benchmarks.measure import PeakMemory, Table
from raygraph import Graph, Run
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
    stages = "import", "plan", "train", "predict", "Total, s"
    title = "Seconds / peak GB (targets: 10 times the size in 13 times the time, and 12 times for "
    title += "an epoch; 12 GB, and 1.5 GB on the driver)"
    details = "First epoch, s", "Second, s", "Driver, GB", "While it predicts"
    table = Table(title, "Graph", "Stored edges", *stages, *details)
    rows = []
    for name, sizes in SIZES.items():
        write_tables(folder := scratch / "scale", *sizes)
        usages = [
            measured(folder, f"{command} --runtime ray")
            for command in (
                "import --nodes nodes --edges edges --out graph",
                "plan graph --splits train val",
                "train graph --out run --model sage --epochs 2",
                "predict run --out predictions.parquet",
            )
        ]
        total, driver = sum(each.seconds for each in usages), max(each.driver for each in usages)
        epochs = [epoch["seconds"] for epoch in Run.open(folder / "run").metrics["epochs"]]
        rows.append(np.array([total, *epochs, usages[-1].driver]))
        scales = driver <= 1.5 and all(rows[-1] <= rows[0] * [13, 12, 12, 1.2])
        table.row(
            name,
            f"{Graph.open(folder / 'graph').num_edges:,}",
            *(f"{usage.seconds:.0f} / {usage.peak:.1f}" for usage in usages),
            f"{total:.0f}",
            *(f"{seconds:.1f}" for seconds in epochs),
            f"{driver:.2f}",
            f"{usages[-1].driver:.2f}",
            met=max(usage.peak for usage in usages) <= 12 and (len(rows) != 2 or scales),
        )
        shutil.rmtree(folder)
    return table


def warm_epochs(scratch: Path) -> Table:
    table = Table("The second epoch at ten times arxiv's size", "Local, s", "Ray, s", "Ratio")
    write_tables(folder := scratch / "warm", *SIZES["10 x arxiv"])
    measured(folder, "import --nodes nodes --edges edges --out graph")
    seconds = []
    for runtime in ("local", "ray"):
        measured(folder, f"train graph --out {runtime} --model sage --epochs 2 --runtime {runtime}")
        seconds.append(Run.open(folder / runtime).metrics["epochs"][1]["seconds"])
    ratio = seconds[1] / seconds[0]
    table.row(*(f"{each:.1f}" for each in seconds), f"{ratio:.2f}", met=ratio <= 1.15)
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


def measured(folder: Path, command: str) -> Usage:
    words = [sys.executable, "-m", "raygraph", *command.split()]
    start = time.perf_counter()
    with (
        subprocess.Popen(words, cwd=folder, stdout=sys.stderr) as process,
        PeakMemory(process.pid) as memory,
    ):
        if process.wait():
            raise SystemExit(f"raygraph {command} failed.")
    return Usage(time.perf_counter() - start, memory.total / 1e9, memory.own_private / 1e9)
