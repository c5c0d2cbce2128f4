"""From tables to predictions by the wall clock, start-up included."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pyarrow import parquet

from benchmarks.measure import Table

# The model, the script's epochs, the most of its time to take, the least accuracy, and the turns.
CASES = {
    "cora": ("gcn", 200, 1.0, 0.81, 3),
    "facebook": ("sage", 100, 0.6, 0.945, 3),
    "wordnet": ("sage", 60, 0.33, 0.93, 1),
}
RAYGRAPH = "-m", "raygraph"


def beside_a_script(data: Path, script: Path, scratch: Path) -> Table:
    columns = (
        "Script, s",
        "Test %",
        "`raygraph run`, s",
        "Test %",
        "Ratio",
        "Target",
        "First run, s",
    )
    table = Table("Tables to predictions", "Graph", *columns)
    for name, (model, epochs, target, floor, turns) in CASES.items():
        nodes, edges = tables_of(data, name)
        words = *RAYGRAPH, "run", "--nodes", nodes, "--edges", edges, "--model", model, "--out"
        kernels = {"NUMBA_CACHE_DIR": str(scratch / f"kernels-{name}")}
        first, _ = timed(*words, scratch / f"{name}-first", **kernels)
        theirs, ours = [], []
        for turn in range(turns):
            seconds, printed = timed(script, nodes, edges, scratch / "out", model, epochs)
            theirs.append(seconds)
            ours.append(timed(*words, scratch / f"{name}-{turn}", **kernels)[0])
        ratio = statistics.median(ours) / statistics.median(theirs)
        accuracy = accuracy_of(scratch / f"{name}-0/predictions.parquet", nodes)
        table.row(
            name,
            f"{statistics.median(theirs):.1f}",
            f"{100 * float(re.search(r'test accuracy (.*)', printed)[1]):.1f}",
            f"{statistics.median(ours):.1f}",
            f"{100 * accuracy:.1f}",
            f"{ratio:.2f}",
            target,
            f"{first:.1f}",
            met=ratio <= target and accuracy >= floor,
        )
    return table


def on_ray(data: Path, scratch: Path) -> Table:
    """What Ray's start costs a job that has next to no work."""
    table = Table("One epoch of cora", "`--runtime local`, s", "`--runtime ray`, s")
    nodes, edges = tables_of(data, "cora")
    words = *RAYGRAPH, "run", "--nodes", nodes, "--edges", edges, "--model=gcn", "--epochs=1"
    _, local, ray = (  # The first compiles the kernels.
        timed(*words, "--runtime", runtime, "--out", scratch / f"start-{turn}")[0]
        for turn, runtime in enumerate(("local", "local", "ray"))
    )
    table.row(f"{local:.0f}", f"{ray:.0f}")
    return table


def tables_of(data: Path, name: str) -> tuple[Path, Path]:
    folder = data.resolve() / name
    (edges,) = folder.glob("edges.*")
    return folder / "nodes.parquet", edges


def accuracy_of(predictions: Path, nodes: Path) -> float:
    truth = parquet.read_table(nodes, columns=["label", "split"]).to_pylist()
    found = parquet.read_table(predictions)["prediction"].to_pylist()
    rows = zip(truth, found, strict=True)
    return statistics.mean(row["label"] == guess for row, guess in rows if row["split"] == "test")


def timed(*words: object, **variables: str) -> tuple[float, str]:
    """Runs Python in an empty folder, so that the working directory's raygraph is not taken."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *map(str, words)],
            cwd=folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=3600,
        )
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - start, done.stdout
