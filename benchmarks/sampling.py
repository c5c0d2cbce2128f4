"""The neighbour loaders beside PyG's with pyg-lib."""

import sys
from pathlib import Path

from benchmarks.graphs import as_npz
from benchmarks.measure import Table, probe
from raygraph import Graph

TARGETS = {"Nodes": 2.5, "Nodes with features": 3}


def beside_pyg(graph: Graph, peer: Path, scratch: Path) -> Table:
    columns = "Sampling", "Threads", "An epoch, s", "Ratio", "Target", "Million edges"
    table = Table("Neighbour sampling (PyG / raygraph)", *columns)
    path = as_npz(graph, scratch / "graph.npz")
    for threads in (1, 2):
        theirs = probe(peer, "sampling_probe.py", "pyg", threads, path)
        ours = probe(sys.executable, "sampling_probe.py", "raygraph", threads, path)
        for case, (seconds, edges) in ours.items():
            ratio, target = theirs[case][0] / seconds, TARGETS.get(case, 1)
            cells = f"{theirs[case][0]:.2f} / {seconds:.2f}", f"{ratio:.1f}", target
            table.row(
                case,
                threads,
                *cells,
                f"{theirs[case][1] / 1e6:.1f} / {edges / 1e6:.1f}",
                met=ratio >= target,
            )
    return table
