"""The four commands on Ray, on ever larger generated graphs: each one's time and peak memory."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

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


def by_stage(scratch: Path) -> Table:
    columns = "Graph", "Stored edges", "import", "plan", "train, one epoch", "predict", "Total, s"
    table = Table(
        "Seconds / peak GB (targets: 10 times the size in 13 times the time; 12 GB)", *columns
    )
    totals = []
    for name, (nodes, edges, features, training) in SIZES.items():
        folder = scratch / "scale"
        write_tables(folder, nodes, edges, features, training)
        stages = [
            measured(folder, "import --nodes nodes --edges edges --out graph"),
            measured(folder, "plan graph"),
            measured(folder, "train graph --out run --epochs 1"),
            measured(folder, "predict run --out predictions.parquet"),
        ]
        totals.append(sum(seconds for seconds, _ in stages))
        met = max(peak for _, peak in stages) <= 12 and (
            len(totals) != 2 or totals[1] <= 13 * totals[0]
        )
        stored = f"{Graph.open(folder / 'graph').num_edges:,}"
        table.row(
            name,
            stored,
            *(f"{s:.0f} / {peak:.1f}" for s, peak in stages),
            f"{totals[-1]:.0f}",
            met=met,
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


def measured(folder: Path, command: str) -> tuple[float, float]:
    start, words = (
        time.perf_counter(),
        [sys.executable, "-m", "raygraph", *command.split(), "--runtime=ray"],
    )
    with (
        subprocess.Popen(words, cwd=folder, stdout=sys.stderr) as process,
        PeakMemory(process.pid) as memory,
    ):
        if process.wait():
            raise SystemExit(f"raygraph {command} failed.")
    return time.perf_counter() - start, memory.total / 1e9
