"""Labelled edges and graphs: the scores at the defaults, and memory at ten times a size."""

import shutil
import statistics
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import Table, timings
from benchmarks.scale import measured
from raygraph import Run

OF_GRAPHS = "--nodes {0}/nodes.parquet --edges {0}/edges.parquet --graphs {0}/graphs.parquet"
# The flags, the metric, and its target.
CASES = {
    "bitcoin_alpha": ("--edges {0}/edges.parquet --edge-label label", "roc_auc", 0.94),
    "nci1": (OF_GRAPHS, "roc_auc", 0.90),
    "esol": (OF_GRAPHS, "rmse", 1.15),
}


def with_defaults(data: Path, scratch: Path) -> Table:
    columns = "Metric", "Constant", "Trees", "Network", "auto", "Seconds", "A new one, ms"
    table = Table("Labelled edges and graphs", "Data", *columns)
    for name, (flags, metric, target) in CASES.items():
        usage = measured(scratch, f"run {flags.format(data.resolve() / name)} --out {name}")
        run = Run.open(scratch / name / "run")
        board = {row["name"]: row["test"] for row in run.metrics["leaderboard"]}
        scores = (f"{board[row]:.3f}" for row in ("constant", "trees", "network", "blend"))
        (seconds,) = timings([scoring_one(run, data / name)], 101)
        met = board["blend"] <= target if metric == "rmse" else board["blend"] >= target
        ms = f"{1000 * statistics.median(seconds):.0f}"
        table.row(name, metric, *scores, f"{usage.seconds:.0f}", ms, met=met)
    return table


def scoring_one(run: Run, folder: Path):
    edges = pd.read_parquet(folder / "edges.parquet")
    if not (folder / "graphs.parquet").exists():
        return lambda: run.score(edges={"src": edges.src[:1], "dst": edges.dst[99:100]})
    nodes = pd.read_parquet(folder / "nodes.parquet").query("graph == 0").assign(graph=-1)
    edges = edges[edges.src.isin(nodes.id)]
    return lambda: run.score([-1], nodes, edges)


def by_size(data: Path, scratch: Path) -> Table:
    table = Table("One epoch of auto on copies", "Data", "Copies", "Seconds", "GB")
    for name, counts in (("bitcoin_alpha", (10, 100)), ("nci1", (1, 10))):
        for count in counts:
            write_copies(data / name, folder := scratch / "copies", count)
            usage = measured(folder, f"run {CASES[name][0].format('.')} --epochs 1 --out job")
            table.row(name, count, f"{usage.seconds:.0f}", f"{usage.peak:.2f}")
            shutil.rmtree(folder)
    return table


def write_copies(source: Path, folder: Path, count: int) -> None:
    folder.mkdir()
    for file in source.glob("*.parquet"):
        rows = pd.read_parquet(file)
        copies = pd.concat([rows] * count, ignore_index=True)
        for column in copies.columns.intersection(["id", "graph", "src", "dst"]):
            copies[column] += 10**7 * np.arange(count).repeat(len(rows))
        copies.to_parquet(folder / file.name)
