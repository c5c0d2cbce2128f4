"""PPR for every node on one warm actor and on two, beside plain threads as the machine's limit."""

import os
from contextlib import closing
from functools import partial
from unittest.mock import patch

import numpy as np

from benchmarks.measure import Table, ray_session, timings
from raygraph import Graph, NodeWise
from raygraph.batching.executor import Threads
from raygraph.batching.journal import Journal
from raygraph.batching.nodewise import score_outputs
from raygraph.batching.plans import PlanRequest
from raygraph.runtime.ray.actors import Actors

TARGET = 1.7


def one_and_two(graphs: dict[str, Graph]) -> Table:
    columns = "Graph", "One actor, s", "Two actors, s", "Ratio", "Ratio for threads"
    table = Table(f"Actors (target: two are {TARGET} times as fast as one)", *columns)
    # Three logical CPUs let both pools stay warm, so that they can take turns.
    with patch.dict(os.environ, RAY_OVERRIDE_RESOURCES='{"CPU": 3}'), ray_session():
        for name, graph in graphs.items():
            one, two, one_thread, two_threads = np.array(warm_seconds(graph))
            seconds = f"{np.median(one):.2f}", f"{np.median(two):.2f}"
            ratios = quartiles(one / two), quartiles(one_thread / two_threads)
            table.row(name, *seconds, *ratios, met=np.median(one / two) >= TARGET)
    return table


def quartiles(ratios: np.ndarray) -> str:
    return "{1:.2f} ({0:.2f} to {2:.2f})".format(*np.quantile(ratios, [0.25, 0.5, 0.75]))


def warm_seconds(graph: Graph) -> list[list[float]]:
    """From the driver's first call to the last result in its hands."""
    store = graph._store
    request = PlanRequest.of(store, NodeWise(), "all")
    with closing(Actors(store, 1)) as one, closing(Actors(store, 2)) as two:
        one.await_all()
        two.await_all()
        calls = [
            partial(
                score_outputs,
                executor,
                request.num_nodes,
                request.outputs,
                request.recipe,
                Journal(),
            )
            for executor in (one, two, Threads(store.topology(), 1), Threads(store.topology(), 2))
        ]
        timings(calls, repeats=2)
        return timings(calls, repeats=21)
