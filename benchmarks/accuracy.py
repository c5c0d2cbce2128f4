"""Test accuracy from the predictions file, with nothing chosen but the model."""

import subprocess
import sys
import time
from pathlib import Path

import pyarrow.compute as pc
from pyarrow import parquet

from benchmarks.graphs import from_folder
from benchmarks.measure import Table

CASES = [
    ("cora", "gcn", 79.5),
    ("pubmed", "gcn", 77),
    ("facebook", "sage", 94),
    ("wordnet", "sage", 90),
]


def on_real_graphs(data: Path, scratch: Path) -> Table:
    columns = "Graph", "Model", "Workers", "Test accuracy, %", "Floor", "train, s", "predict, s"
    table = Table("Accuracy", *columns)
    for name, model, floor in CASES:
        for workers in (1, 2):
            folder = scratch / f"{name}-{workers}"
            graph, run, out = (
                from_folder(data / name, folder / "graph"),
                folder / "run",
                folder / "out",
            )
            training = timed(
                "train", graph.path, "--out", run, "--model", model, "--workers", workers
            )
            predicting = timed("predict", run, "--out", out)
            test = parquet.read_table(
                data / name / "nodes.parquet",
                columns=["id", "label"],
                filters=[("split", "=", "test")],
            ).join(parquet.read_table(out), "id")
            accuracy = 100 * pc.mean(pc.equal(test["label"], test["prediction"])).as_py()
            cells = f"{accuracy:.1f}", floor, f"{training:.0f}", f"{predicting:.0f}"
            table.row(name, model, workers, *cells, met=accuracy >= floor)
    return table


def timed(*words: object) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "raygraph", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - start
