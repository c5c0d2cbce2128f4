"""The day after training: going on, explaining, the report, and serving."""

import json
import socket
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import Table, timings
from benchmarks.scale import measured
from raygraph import Run
from raygraph.api.reporting import write_report
from raygraph.store.location import Location

SECONDS_OF_LOAD = 15


def going_on(data: Path, scratch: Path) -> Table:
    columns = "Earlier: test %", "Fresh", "--from", "Fresh, s", "--from, s", "Ratio"
    table = Table("With a tenth more nodes (target: half the time)", "Graph", *columns)
    for name in ("facebook", "wordnet"):
        nodes, edges = tables_of(data / name)
        older = nodes.sample(frac=1 / 1.1, random_state=0)
        older.to_parquet(scratch / "older-nodes")
        edges[edges.src.isin(older.id) & edges.dst.isin(older.id)].to_parquet(
            scratch / "older-edges"
        )
        nodes.to_parquet(scratch / "nodes")
        edges.to_parquet(scratch / "edges")
        measured(scratch, f"run --nodes older-nodes --edges older-edges --out {name}-older")
        fresh, warm = (
            measured(scratch, f"run --nodes nodes --edges edges --out {name}{more}").seconds
            for more in ("", f"-warm --from {name}-older")
        )
        metrics = [Run.open(scratch / f"{name}{more}/run").metrics for more in ("", "-warm")]
        scores = (
            f"{100 * each['test_accuracy']:.1f}" for each in (metrics[1]["earlier"], *metrics)
        )
        times = f"{fresh:.0f}", f"{warm:.0f}", f"{warm / fresh:.2f}"
        table.row(name, *scores, *times, met=warm <= fresh / 2)
    return table


def tables_of(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    (edges,) = folder.glob("edges.*")
    read = pd.read_parquet if edges.suffix == ".parquet" else pd.read_csv
    return pd.read_parquet(folder / "nodes.parquet"), read(edges)


def job_of(data: Path, name: str, scratch: Path) -> Path:
    if not (scratch / name / "run").exists():
        (edges,) = (folder := data.resolve() / name).glob("edges.*")
        measured(scratch, f"run --nodes {folder}/nodes.parquet --edges {edges} --out {name}")
    return scratch / name


def explaining(data: Path, scratch: Path) -> Table:
    table = Table("Explaining and reporting with auto", "What", "Median, s", "Slowest, s")
    run = Run.open(job_of(data, "wordnet", scratch) / "run")
    ids = iter(tables_of(data / "wordnet")[0].id.sample(60, random_state=0))
    run.score([next(ids)])
    (seconds,) = timings([lambda: run.explain([next(ids)])], 50)
    median = statistics.median(seconds)
    table.row("A node of wordnet", f"{median:.2f}", f"{max(seconds):.2f}", met=median < 1)
    for name in ("cora", "wordnet"):
        run = Run.open((job := job_of(data, name, scratch)) / "run")
        run._output = Location.of(job / "predictions.parquet"), {}
        (seconds,) = timings([partial(write_report, run, Location.of(job / "report.html"), {})], 3)
        table.row(
            f"The report of {name}", f"{statistics.median(seconds):.2f}", f"{max(seconds):.2f}"
        )
    return table


def serving(data: Path, scratch: Path) -> Table:
    columns = "Clients", "Requests a second", "Median, ms", "99th percentile, ms"
    table = Table("One id a request, on one replica", "Run", *columns)
    visits = data.resolve() / "gowalla/interactions.parquet"
    measured(scratch, f"run --edges {visits} --task link --epochs 1 --out links")
    cases = {
        "wordnet, auto": (job_of(data, "wordnet", scratch), tables_of(data / "wordnet")[0].id),
        "gowalla, top 20": (scratch / "links", pd.read_parquet(visits).iloc[:, 0].unique()),
    }
    for name, (job, ids) in cases.items():
        with served(job / "run") as port:
            for clients in (1, 8):
                with ThreadPoolExecutor(clients) as pool:
                    seconds = np.concatenate([*pool.map(partial(load, port, ids), range(clients))])
                median, worst = 1000 * np.percentile(seconds, [50, 99])
                rate = f"{len(seconds) / SECONDS_OF_LOAD:.0f}"
                table.row(name, clients, rate, f"{median:.0f}", f"{worst:.0f}")
    return table


@contextmanager
def served(run: Path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [sys.executable, "-m", "raygraph", "serve", run, "--port", str(port)]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as server:
        try:
            if not server.stdout.readline():
                raise SystemExit("raygraph serve failed.")
            yield port
        finally:
            server.terminate()


def load(port: int, ids, seed: int) -> list[float]:
    """One client, which asks again as soon as it has an answer."""
    connection, seconds = HTTPConnection("127.0.0.1", port, timeout=60), []
    rng, ids, end = np.random.default_rng(seed), np.asarray(ids), time.monotonic() + SECONDS_OF_LOAD
    while (start := time.monotonic()) < end:
        connection.request("POST", "/", json.dumps({"ids": rng.choice(ids, 1).tolist()}))
        answer = connection.getresponse()
        if answer.status != 200 or not json.loads(answer.read()):
            raise SystemExit(f"A request has failed with {answer.status}.")
        seconds.append(time.monotonic() - start)
    return seconds
