"""The drop-in IBMB loaders beside PyG's, and the time that a long tour takes."""

import sys
from pathlib import Path

import numpy as np

from benchmarks.graphs import as_npz
from benchmarks.measure import Table, medians, probe
from raygraph import Graph
from raygraph.batching.ordering import LabelDistances, longest_tour

# The least ratio of build times, and of peak memory.
TARGETS = {"node": (8, 2), "batch": (4, 0)}


def beside_pyg(graph: Graph, peer: Path, scratch: Path) -> Table:
    columns = "Loader", "Threads", "Build, s", "Ratio", "An epoch, s", "Peak, MB", "Nodes an epoch"
    table = Table("IBMB loaders (PyG / raygraph)", *columns)
    path = as_npz(graph, scratch / "graph.npz")
    for kind, (speed, memory) in TARGETS.items():
        for threads in (1, 2):
            theirs = probe(peer, "loader_probe.py", "pyg", kind, threads, path)
            ours = probe(sys.executable, "loader_probe.py", "raygraph", kind, threads, path)
            formats = {"build": ".2f", "epoch": ".2f", "megabytes": ",.0f", "nodes": ","}
            build, *others = (
                f"{theirs[k]:{form}} / {ours[k]:{form}}" for k, form in formats.items()
            )
            ratio = theirs["build"] / ours["build"]
            met = ratio >= speed and theirs["megabytes"] >= memory * ours["megabytes"]
            name = f"IBMB{kind.title()}Loader"
            table.row(name, threads, build, f"{ratio:.1f}", *others, met=met)
    return table


def tour() -> Table:
    table = Table("The fixed batch order", "Batches", "Classes", "Seconds")
    rng = np.random.default_rng(0)
    counts = rng.multinomial(1024, rng.dirichlet(np.full(40, 0.2), 2000))
    (seconds,) = medians([lambda: longest_tour(LabelDistances.of(counts).matrix())], repeats=3)
    table.row("2,000", 40, f"{seconds:.1f}", met=seconds < 10)
    return table
