"""Time to accuracy and final accuracy, beside PyG's neighbour sampling."""

import json
import math
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import warm_runs
from benchmarks.graphs import as_npz
from benchmarks.measure import Table, probe
from benchmarks.warm_runs import Curve
from raygraph import Graph
from raygraph.api.setup import Setup
from raygraph.learners.network.settings import FitSettings

GOALS = {"facebook": 0.94, "wordnet": 0.90}
SEEDS = 2, 1, 0
PLAIN = {"trim": False, "csr": False, "eval_batch_size": 1024}
TUNED = [{"trim": True, "csr": csr, "eval_batch_size": 8192} for csr in (False, True)]
SOONER = {"PyG, plain": 5, "PyG, tuned": 3.5}
OURS = "raygraph"
# For the final accuracy, the peer has no early end and more epochs than raygraph takes.
PEER_EPOCHS = {"facebook": 53, "wordnet": 25}


def to_accuracy(graphs: dict[str, Graph], peer: Path, scratch: Path, plot: Path | None) -> Table:
    columns = "Graph", "Set-up", "Epochs", "Seconds", "Ratio", "With start-up, s", "Ratio"
    table, curves = Table("Time to accuracy", *columns), {}
    for name, graph in graphs.items():
        goal, folder = GOALS[name], scratch / f"accuracy-{name}"
        folder.mkdir()
        fits, path = default_fits(graph), as_npz(graph, folder / "graph.npz")
        tuned = quickest(peer, path, fits[0])
        runs, start_up = defaultdict(list), {}
        for fit in fits:  # The set-ups take turns, against drift.
            runs[OURS].append(warm_runs.curve(graph, fit.seed, goal, folder / str(fit.seed)))
            for label, options in zip(SOONER, (PLAIN, tuned), strict=True):
                found = run_peer(peer, path, options, fit, goal)
                runs[label].append(found["curve"])
                start_up[label] = found["start_up"]
        first_epoch, _ = whole_command(graph, folder, "--epochs=1")
        start_up[OURS] = first_epoch - runs[OURS][-1][0][0]

        ours = statistics.median(reached(curve, goal)[1] for curve in runs[OURS])
        for label, own in runs.items():
            epochs, each = zip(*(reached(curve, goal) for curve in own), strict=True)
            seconds = statistics.median(each)
            table.row(
                f"{name}, {goal:.0%}",
                label + " with CSR" * (label == "PyG, tuned" and tuned["csr"]),
                ", ".join(map(str, epochs)),
                f"{seconds:.1f}",
                f"{seconds / ours:.1f}",
                f"{seconds + start_up[label]:.0f}",
                f"{(seconds + start_up[label]) / (ours + start_up[OURS]):.1f}",
                met=seconds >= SOONER.get(label, 0) * ours,
            )
        curves[name] = runs
    if plot:
        draw(curves, plot)
    return table


def to_last_epoch(graphs: dict[str, Graph], peer: Path, scratch: Path) -> Table:
    """Means, since rounding alone can move one run's accuracy by as much as the target allows."""
    table = Table("Whole runs", "Graph", "PyG, test %", "raygraph, test %", "Waiting for data, %")
    for name, graph in graphs.items():
        fits, path = default_fits(graph), as_npz(graph, scratch / "graph.npz")
        tuned, runs = quickest(peer, path, fits[0]), []
        for fit in fits:
            _, own = whole_command(graph, scratch / f"{name}-{fit.seed}", f"--seed={fit.seed}")
            sampled = run_peer(peer, path, tuned, replace(fit, epochs=PEER_EPOCHS[name]), math.inf)[
                "test"
            ]
            runs.append((sampled, own["test_accuracy"], own["data_wait_share"]))
        columns = list(zip(*runs, strict=True))
        theirs, ours, waiting = map(statistics.mean, columns)
        cells = (
            f"{100 * statistics.mean(each):.1f} ({100 * min(each):.1f} to {100 * max(each):.1f})"
            for each in columns
        )
        table.row(name, *cells, met=ours >= theirs - 0.005 and waiting < 0.05)
    return table


def default_fits(graph: Graph) -> list[FitSettings]:
    return [
        Setup.of(graph._store, {"model": "sage", "seed": seed}, 1).learner.settings
        for seed in SEEDS
    ]


def quickest(peer: Path, graph: Path, fit: FitSettings) -> dict:
    """Of the tuned set-ups, by one epoch."""
    return min(TUNED, key=lambda each: run_peer(peer, graph, each, fit, 0)["seconds"])


def run_peer(peer: Path, graph: Path, options: dict, fit: FitSettings, until: float) -> dict:
    start, settings = time.perf_counter(), options | asdict(fit) | {"until": until}
    found = probe(peer, "training_probe.py", graph, json.dumps(settings))
    return found | {"start_up": time.perf_counter() - start - found["seconds"]}


def whole_command(graph: Graph, folder: Path, flag: str) -> tuple[float, dict]:
    """The seconds from typing `raygraph train` to the end of its first epoch, and its metrics."""
    words = [
        "raygraph",
        "train",
        graph.path,
        "--model=sage",
        "--out",
        folder / "run",
        "--plans",
        folder / "cold",
    ]
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", *words, flag],
        stderr=subprocess.PIPE,
        text=True,
        stdout=subprocess.DEVNULL,
    ) as process:
        lines = [(time.perf_counter() - start, line) for line in process.stderr]
    if process.returncode:
        raise SystemExit("".join(line for _, line in lines))
    first_epoch = next(seconds for seconds, line in lines if line.startswith("Epoch 1/"))
    return first_epoch, json.loads((folder / "run/metrics.json").read_text())


def reached(curve: Curve, goal: float) -> tuple[float, float]:
    """The first epoch at the goal, and the seconds until its end."""
    passed = ((epoch, at) for epoch, (at, accuracy) in enumerate(curve, 1) if accuracy >= goal)
    return next(passed, (math.inf, math.inf))


def draw(curves: dict[str, dict[str, list[Curve]]], path: Path) -> None:
    figure = Figure((9, 3.4), layout="constrained")
    for place, (name, runs) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(1, len(curves), place)
        for color, (label, own) in enumerate(runs.items()):
            for seed, curve in enumerate(own):
                shown = curve[: min(reached(curve, GOALS[name])[0], len(curve))]
                points = zip(*((at, 100 * accuracy) for at, accuracy in shown), strict=True)
                axes.plot(*points, ".-", color=f"C{color}", label=None if seed else label, lw=1)
        axes.axhline(100 * GOALS[name], color="grey", linestyle=":")
        axes.set(title=name, xlabel="seconds", ylabel="validation accuracy, %", xlim=(0, None))
        axes.legend(loc="lower right")
    figure.savefig(path, dpi=100)
