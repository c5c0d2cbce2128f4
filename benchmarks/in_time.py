"""Targets in time on the Formula 1 tables: accuracy, and batches beside PyG's temporal loader."""

import shutil
import sys
from pathlib import Path

import numpy as np
from pyarrow import parquet
from sklearn.metrics import roc_auc_score

from benchmarks.measure import Table, probe
from benchmarks.scale import measured
from benchmarks.whole_job import RAYGRAPH, timed
from raygraph import Graph, Run

FLOOR, MOST_SECONDS, TARGET = 0.82, 300, 2
JOURNEYS = [
    ("leaves", 1, "roc_auc", 0.84),
    ("spend", 1, "mae", 45),
    ("leaves", 10, "roc_auc", 0.84),
]


def schema_in(data: Path, scratch: Path) -> Path:
    (folder := scratch / "f1").mkdir(exist_ok=True)
    for file in [*(data / "f1").iterdir(), Path(__file__).with_name("f1.yaml")]:
        shutil.copyfile(file, folder / file.name)
    return folder / "f1.yaml"


def accuracy(data: Path, scratch: Path) -> Table:
    title = f"driver_dnf, ROC AUC (targets: a mean of {FLOOR}; {MOST_SECONDS} s)"
    table = Table(title, "Ranking", "Validation", "Test", "Seconds")
    schema, scores = schema_in(data, scratch), []
    for seed in range(3):
        job = scratch / f"f1-{seed}"
        seconds, _ = timed(*RAYGRAPH, "run", "--schema", schema, "--out", job, "--seed", seed)
        scores.append([Run.open(job / "run").metrics[f"{s}_roc_auc"] for s in ("val", "test")])
        cells = (f"{score:.3f}" for score in scores[-1])
        table.row(f"Seed {seed}", *cells, f"{seconds:.0f}", met=seconds <= MOST_SECONDS)
    val, test = np.mean(scores, 0)
    table.row("Mean", f"{val:.3f}", f"{test:.3f}", "", met=test >= FLOOR)
    table.row("The last ten races", *(f"{s:.3f}" for s in recent_rate(schema.parent)), "")
    return table


def recent_rate(folder: Path) -> list[float]:
    """Each driver's share of the last ten results that were not "Finished"."""
    import pandas as pd

    results = pd.read_csv(folder / "results.csv", usecols=["raceId", "driverId", "statusId"])
    races = pd.read_csv(folder / "races.csv", usecols=["raceId", "date"], parse_dates=["date"])
    results = results.merge(races).sort_values("date", kind="stable")
    targets = parquet.read_table(folder / "driver_dnf.parquet").to_pandas()
    by_driver = dict(list(results.groupby("driverId")))
    targets["rate"] = [
        (own[own.date <= date].statusId.tail(10) != 1).mean()
        for own, date in zip(map(by_driver.get, targets.driverId), targets.date, strict=True)
    ]
    splits = (targets[targets.split == split] for split in ("val", "test"))
    return [roc_auc_score(each.label, each.rate.fillna(1)) for each in splits]


def beside_pyg(data: Path, peer: Path, scratch: Path) -> Table:
    title = f"Ten epochs of batches with features, with planning (target: a ratio of {TARGET})"
    table = Table(title, "Loader", "Seconds", "Nodes in an epoch", "Edges", "Ratio")
    graph = Graph.from_schema(schema_in(data, scratch), scratch / "f1-graph", encode="auto")
    store, arrays = graph._store, {}
    for nodes in store.node_types[:-1]:
        arrays[f"x/{nodes.name}"] = store.whole(nodes, "x")
        is_timed = store.is_timed(nodes)
        arrays[f"time/{nodes.name}"] = (
            store.times(nodes) if is_timed else np.full(nodes.count, -(2**62))
        )
    for edges in store.edge_types[:-1]:
        incoming = store.incoming(edges)
        arrays["/".join(edges.key)] = np.stack([incoming.indices, incoming.row_of_each_entry()])
    training = store.labelled(store.nodes, "train")
    arrays["asked/nodes"] = store.incoming(store.edge_types[-1]).indices[training]
    arrays["asked/times"] = store.times(store.nodes)[training]
    np.savez(scratch / "f1.npz", **arrays)
    sides = (peer, "pyg", scratch / "f1.npz"), (sys.executable, "raygraph", graph.path)
    turns = [
        [probe(python, "in_time_probe.py", *rest) for python, *rest in sides] for _ in range(7)
    ]
    theirs, ours = np.median(turns, 0)
    if (theirs[1:] != ours[1:]).any():
        raise SystemExit(f"The contexts differ: {theirs[1:]} and {ours[1:]} nodes and edges.")
    ratio = theirs[0] / ours[0]
    table.row("PyG", f"{theirs[0]:.2f}", f"{theirs[1]:,.0f}", f"{theirs[2]:,.0f}", "")
    cells = f"{ours[0]:.2f}", f"{ours[1]:,.0f}", f"{ours[2]:,.0f}", f"{ratio:.2f}"
    table.row("raygraph", *cells, met=ratio >= TARGET)
    return table


def of_households(data: Path, scratch: Path) -> Table:
    """Each copy has households of its own, in the same stores and with the same products."""
    table = Table("complete_journey", "Label", "Copies", "Metric", "Test", "Seconds", "GB")
    for label, copies, metric, target in JOURNEYS:
        write_journey(data / "complete_journey", folder := scratch / "journey", label, copies)
        usage = measured(folder, "run --schema schema.yaml --out job")
        score = Run.open(folder / "job/run").metrics[f"test_{metric}"]
        met = copies > 1 or (usage.peak <= 2 and (score <= target) == (metric == "mae"))
        cells = f"{score:.4g}", f"{usage.seconds:.0f}", f"{usage.peak:.2f}"
        table.row(label, copies, metric, *cells, met=met)
        shutil.rmtree(folder)
    return table


def write_journey(source: Path, folder: Path, label: str, copies: int) -> None:
    folder.mkdir()
    schema = (source / "schema.yaml").read_text()
    (folder / "schema.yaml").write_text(schema.replace("label: leaves", f"label: {label}"))
    for file in source.glob("*.parquet"):
        rows, key = parquet.read_table(file), "id" if file.stem == "households" else "household"
        with parquet.ParquetWriter(folder / file.name, rows.schema) as writer:
            if (place := rows.schema.get_field_index(key)) < 0:
                writer.write_table(rows)
            for copy in range(copies * (place >= 0)):
                writer.write_table(
                    rows.set_column(place, key, [rows[key].to_numpy() + 10**4 * copy])
                )
