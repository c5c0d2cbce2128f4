"""PPR for every node on one warm actor and on two, beside plain threads as the machine's limit."""

import os
import statistics
from contextlib import closing
from functools import partial
from unittest.mock import patch

from benchmarks.measure import Table, timings
from raygraph import Graph, NodeWise
from raygraph.batching.executor import Threads
from raygraph.batching.nodewise import score_outputs
from raygraph.batching.plans import PlanRequest
from raygraph.cluster.compute import Actors
from raygraph.commands.workers import ray_session

TARGET = 1.7


def one_and_two(graphs: dict[str, Graph]) -> Table:
    columns = "Graph", "Of 15 runs", "One actor, s", "Two actors, s", "Ratio", "Ratio for threads"
    table = Table(f"Actors (target: two are {TARGET} times as fast as one)", *columns)
    # Three logical CPUs let both pools stay warm, so that they can take turns.
    with patch.dict(os.environ, RAY_OVERRIDE_RESOURCES='{"CPU": 3}'), ray_session(verbose=False):
        for name, graph in graphs.items():
            seconds = warm_seconds(graph)
            for label, summary in (("median", statistics.median), ("best", min)):
                one, two, one_thread, two_threads = map(summary, seconds)
                cells = (
                    f"{value:.2f}" for value in (one, two, one / two, one_thread / two_threads)
                )
                table.row(name, label, *cells, met=label == "best" or one / two >= TARGET)
    return table


def warm_seconds(graph: Graph) -> list[list[float]]:
    """From the driver's first call to the last result in its hands."""
    store = graph._store
    request = PlanRequest.of(store, NodeWise(), "all")
    with closing(Actors(store, 1)) as one, closing(Actors(store, 2)) as two:
        one.await_all()
        two.await_all()
        calls = [
            partial(score_outputs, executor, request.num_nodes, request.outputs, request.recipe)
            for executor in (one, two, Threads(store.topology(), 1), Threads(store.topology(), 2))
        ]
        timings(calls, repeats=2)
        return timings(calls, repeats=15)
