"""The parallel partitioner beside METIS on the whole graph."""

import resource
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.graphs import arxiv_shaped
from benchmarks.measure import Table, medians, ray_session
from raygraph import Graph
from raygraph.batching.executor import Threads
from raygraph.batching.multilevel import partition_multilevel
from raygraph.batching.partition import metis_alone
from raygraph.kernels.csr import Topology
from raygraph.runtime.ray.actors import Actors


def quality(graphs: dict[str, Graph]) -> Table:
    columns = "Graph", "Parts", "METIS's cut, %", "raygraph's, %", "Ratio", "Imbalance, %"
    table = Table("Partitions (target: a cut within 15% of METIS's, imbalance within 5%)", *columns)
    for name, graph in graphs.items():
        topology, weights = graph._store.topology(), np.ones(graph.num_nodes, np.int64)
        for parts in (2, 8, 32, 128):
            part = partition_multilevel(Threads(topology, 2), weights, parts)
            theirs, ours = cut(topology, metis_alone(topology, weights, parts)), cut(topology, part)
            excess = 100 * (np.bincount(part).max() * parts / graph.num_nodes - 1)
            cells = f"{theirs:.1f}", f"{ours:.1f}", f"{ours / theirs:.2f}", f"{excess:.1f}"
            table.row(name, parts, *cells, met=ours <= 1.15 * theirs and excess <= 5)
    return table


def speed(scratch: Path) -> Table:
    columns = "", "Seconds", "Cut, %", "Largest process, MB"
    table = Table("32 parts of a graph ten times arxiv's size", *columns)
    graph = arxiv_shaped(scratch / "to partition", scale=10, num_features=1)
    store, weights, found = graph._store, np.ones(graph.num_nodes, np.int64), {}

    def run(function, where):
        found[function] = function(where, weights, 32)

    with ray_session(), closing(Actors(store, 2)) as actors:
        actors.await_all()
        run(partition_multilevel, actors)
        ours, theirs = medians(
            [
                partial(run, partition_multilevel, actors),
                partial(run, metis_alone, store.topology()),
            ],
            repeats=1,
        )
        status = actors.map(lambda *_: Path("/proc/self/status").read_text(), None, range(8))
        actor = max(int(each.partition("VmHWM:")[2].split()[0]) for each in status)
        child = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    for name, function, seconds, kilobytes in (
        ("METIS", metis_alone, theirs, child),
        ("Two warm actors", partition_multilevel, ours, actor),
    ):
        cells = f"{seconds:.1f}", f"{cut(store.topology(), found[function]):.1f}"
        table.row(name, *cells, f"{kilobytes / 1000:,.0f}", met=seconds <= theirs)
    return table


def cut(topology: Topology, part: np.ndarray) -> float:
    graph = topology.symmetric
    return 100 * np.mean(part[graph.row_of_each_entry()] != part[graph.indices])
