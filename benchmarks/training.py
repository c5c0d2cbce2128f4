"""Time to accuracy, and to predictions, beside PyG's neighbour sampling."""

import json
import math
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import warm_runs
from benchmarks.graphs import as_npz
from benchmarks.measure import Table, probe
from benchmarks.warm_runs import Curve
from raygraph import Graph, NodeWise
from raygraph.commands.workers import ray_session
from raygraph.training.settings import FitSettings

GOALS = {"facebook": 0.94, "wordnet": 0.90}
SEEDS = 2, 1, 0  # The last is the default of `raygraph train`.
PLAIN = {"trim": False, "csr": False, "eval_batch_size": 1024}
TUNED = [{"trim": True, "csr": csr, "eval_batch_size": 8192} for csr in (False, True)]
SOONER = {"PyG, plain": 5, "PyG, tuned": 3}
OURS = "raygraph"


def to_accuracy(graphs: dict[str, Graph], peer: Path, scratch: Path, plot: Path | None) -> Table:
    columns = "Graph", "Set-up", "Epochs", "Seconds", "Ratio", "With start-up, s", "Ratio"
    table, curves, finals = Table("Time to accuracy", *columns), {}, []
    for name, graph in graphs.items():
        goal, folder = GOALS[name], scratch / f"accuracy-{name}"
        folder.mkdir()
        labels = len(graph._store.labelled(graph._store.nodes, "train"))
        fits = [FitSettings.of(labels, NodeWise().batch_size, seed=seed) for seed in SEEDS]
        path = as_npz(graph, folder / "graph.npz")
        tuned = min(TUNED, key=lambda each: run_peer(peer, path, each, fits[0], 0)["seconds"])
        runs, start_up = defaultdict(list), {}
        for fit in fits:  # The set-ups take turns, against drift.
            with ray_session(verbose=False):
                runs[OURS].append(warm_runs.curve(graph, fit, goal, folder / str(fit.seed)))
            for label, options in zip(SOONER, (PLAIN, tuned), strict=True):
                # The last run goes on to its last epoch, for the accuracy that sampling ends at.
                is_last = options is tuned and fit is fits[-1]
                found = run_peer(peer, path, options, fit, math.inf if is_last else goal)
                runs[label].append(found["curve"])
                start_up[label] = found["start_up"]
        first_epoch, metrics = whole_command(graph, folder)
        start_up[OURS] = first_epoch - runs[OURS][-1][0][0]
        finals.append((name, found["test"], metrics))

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
    table.missed += whole_runs(finals).missed
    return table


def whole_runs(finals: list[tuple[str, float, dict]]) -> Table:
    table = Table("Whole runs", "Graph", "PyG, test %", "raygraph, test %", "Waiting for data, %")
    for name, theirs, metrics in finals:
        ours, waiting = metrics["test_accuracy"], metrics["data_wait_share"]
        cells = (f"{100 * share:.1f}" for share in (theirs, ours, waiting))
        table.row(name, *cells, met=ours >= theirs - 0.005 and waiting < 0.05)
    return table


def to_predictions(graphs: dict[str, Graph], peer: Path, scratch: Path) -> Table:
    columns = "Graph", "raygraph, s", "PyG, plain, s", "Ratio", "PyG, tuned, s", "Ratio"
    table = Table("Predicting every node (target: 10 times the plain set-up)", *columns)
    for name, graph in graphs.items():
        path, own = as_npz(graph, scratch / "graph.npz"), []
        repeats, theirs = 1 if graph.num_edges > 10**6 else 3, []
        for options in PLAIN, *TUNED:
            if options is not TUNED[-1]:  # Before and after the plain set-up, against drift.
                with ray_session(verbose=False):
                    own += warm_runs.prediction_seconds(graph)
            settings = json.dumps(options | {"seed": 0, "repeats": repeats})
            theirs.append(probe(peer, "training_probe.py", path, settings)["seconds"])
        ours, plain, tuned = statistics.median(own), theirs[0], min(theirs[1:])
        cells = (f"{value:.1f}" for value in (plain, plain / ours, tuned, tuned / ours))
        table.row(name, f"{ours:.2f}", *cells, met=plain >= 10 * ours)
    return table


def run_peer(peer: Path, graph: Path, options: dict, fit: FitSettings, until: float) -> dict:
    start, settings = time.perf_counter(), options | asdict(fit) | {"until": until}
    found = probe(peer, "training_probe.py", graph, json.dumps(settings))
    return found | {"start_up": time.perf_counter() - start - found["seconds"]}


def whole_command(graph: Graph, folder: Path) -> tuple[float, dict]:
    """The seconds from typing `raygraph train` to the end of its first epoch, and its metrics."""
    words = ["raygraph", "train", graph.path, "--out", folder / "run", "--plans", folder / "cold"]
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", *words], stderr=subprocess.PIPE, text=True, stdout=subprocess.DEVNULL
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
    for axes, (name, runs) in zip(figure.subplots(1, len(curves)), curves.items(), strict=True):
        for color, (label, own) in enumerate(runs.items()):
            for seed, curve in enumerate(own):
                shown = curve[: min(reached(curve, GOALS[name])[0], len(curve))]
                points = zip(*((at, 100 * accuracy) for at, accuracy in shown), strict=True)
                axes.plot(*points, ".-", color=f"C{color}", label=None if seed else label, lw=1)
        axes.axhline(100 * GOALS[name], color="grey", linestyle=":")
        axes.set(title=name, xlabel="seconds", ylabel="validation accuracy, %", xlim=(0, None))
        axes.legend(loc="lower right")
    figure.savefig(path, dpi=100)
