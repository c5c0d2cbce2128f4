"""Raw columns and rare classes on real tables, and how encoding and embeddings scale."""

import shutil
import statistics
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from benchmarks.measure import Table, probe
from benchmarks.scale import measured
from benchmarks.whole_job import RAYGRAPH, tables_of, timed
from raygraph import Graph, Run

ROWS = 200_000
EMBEDDED = 100_000, 5_000_000


def real_tables(data: Path, scratch: Path) -> Table:
    title = "Raw tables (targets: debian 87% in 300 s; reddit_anomaly a ROC AUC of 0.67)"
    table = Table(title, "Graph", "Flags", "Validation", "Test", "Seconds")

    def run(nodes: Path, edges: Path, *flags: object) -> dict:
        words = "run", "--nodes", nodes, "--edges", edges, "--out", scratch / "raw", *flags
        words += ("--model=sage",)
        seconds, _ = timed(*RAYGRAPH, *words)
        metrics = Run.open(scratch / "raw/run").metrics
        shutil.rmtree(scratch / "raw")
        return metrics | {"seconds": seconds}

    nodes, edges = tables_of(data, "debian")
    parquet.write_table(parquet.read_table(edges)[:0], scratch / "no-edges")
    for name, own, flags in (
        ("none", edges, ()),
        ("none, without edges", scratch / "no-edges", ()),
        ("`--edge-kind kind`", edges, ("--edge-kind", "kind")),
        ("`--encode none --fill-missing 0`", edges, ("--encode", "none", "--fill-missing", 0)),
    ):
        found = run(nodes, own, "--label", "section", *flags)
        met = name != "none" or (found["test_accuracy"] >= 0.87 and found["seconds"] <= 300)
        scores = (f"{found[f'{split}_accuracy']:.1%}" for split in ("val", "test"))
        table.row("debian", name, *scores, f"{found['seconds']:.0f}", met=met)
    for flags in ((), ("--class-weight", "balanced")):
        runs = [run(*tables_of(data, "reddit_anomaly"), "--seed", s, *flags) for s in range(3)]
        mean = {k: np.mean([r[k] for r in runs]) for k in runs[0] if isinstance(runs[0][k], float)}
        scores = (
            f"{mean[f'{split}_roc_auc']:.3f} / {mean[f'{split}_average_precision']:.3f}"
            for split in ("val", "test")
        )
        met = bool(flags) or mean["test_roc_auc"] >= 0.67
        named = f"`{' '.join(flags)}`" if flags else "none"
        table.row("reddit_anomaly", named, *scores, f"{mean['seconds']:.0f}", met=met)
    return table


def encoding(data: Path, scratch: Path) -> Table:
    title = "Encoding (targets: 10 times the rows in 12 times the time, and 1.2 times the memory)"
    table = Table(title, "Rows", "Seconds", "GB", "With `--like`, s", "GB")
    packages = parquet.read_table(tables_of(data, "debian")[0])
    (folder := scratch / "encoding").mkdir()
    parquet.write_table(pa.table({"src": [0], "dst": [1]}), folder / "edges")
    rng, usages = np.random.default_rng(0), []
    for count in (ROWS, 10 * ROWS):
        nodes = packages.take(rng.integers(len(packages), size=count))
        # A new word in each row, so that the vocabulary grows with the table.
        words = pa.array(rng.integers(count, size=count)).cast(pa.large_string())
        text = pc.binary_join_element_wise(nodes["description"], words, pa.scalar(" ", words.type))
        nodes = nodes.set_column(0, "id", [np.arange(count)]).set_column(1, "description", text)
        parquet.write_table(nodes, folder / "nodes", row_group_size=1 << 16)
        command = "import --nodes nodes --edges edges --label section"
        fitted = measured(folder, f"{command} --encode auto --out graph")
        applied = measured(folder, f"{command} --like graph --out newer")
        usages.append(np.array([fitted.seconds, fitted.driver, applied.seconds, applied.driver]))
        met = all(usages[-1] <= usages[0] * [12, 1.2, 12, 1.2])
        table.row(f"{count:,}", *(f"{value:.3g}" for value in usages[-1]), met=met)
        for name in ("graph", "newer"):
            shutil.rmtree(folder / name)
    return table


def embeddings(scratch: Path) -> Table:
    title = "A step with embeddings (target: 1.5 times as long for 50 times the nodes)"
    table = Table(title, "Nodes", "Nodes in a batch", "Step, ms", "Ratio")
    for count in EMBEDDED:
        write_stars(scratch / f"stars-{count}", count)
    turns = [
        [probe(sys.executable, "embedding_probe.py", scratch / f"stars-{n}") for n in EMBEDDED]
        for _ in range(3)
    ]
    steps = [statistics.median(turn[k]["seconds"] for turn in turns) for k in range(2)]
    for count, seconds, found in zip(EMBEDDED, steps, turns[0], strict=True):
        ratio = seconds / steps[0]
        cells = f"{found['nodes']:,.0f}", f"{1000 * seconds:.1f}", f"{ratio:.2f}"
        table.row(f"{count:,}", *cells, met=ratio <= 1.5)
    return table


def write_stars(folder: Path, count: int, size: int = 8, labelled: int = 12_288) -> None:
    """Stars of random nodes, with labelled centres, so that all batches have one size."""
    stars = np.random.default_rng(0).permutation(count).reshape(-1, size)
    label = np.full(count, -1)
    label[stars[:labelled, 0]] = np.arange(labelled) % 10
    edges = {"src": stars[:, 1:].ravel(), "dst": stars[:, 0].repeat(size - 1)}
    nodes = {"id": np.arange(count), "label": label}
    Graph.from_tables(nodes, edges, folder, split_shares=(0, 0))
