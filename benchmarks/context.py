"""What giving every output a neighbour costs the planner."""

import statistics
import tempfile
from functools import partial

from benchmarks.measure import Table, timings
from raygraph import BatchWise, Graph, NodeWise
from raygraph.batching.executor import Threads
from raygraph.batching.plans import PlanRequest
from raygraph.batching.settings import planned_by
from raygraph.store.location import Location

TURNS = 5


def planning(graphs: dict[str, Graph]) -> Table:
    columns = "Graph", "Batching", "PPR alone, s", "With neighbours, s", "Ratio"
    table = Table("Planning the training and validation batches", *columns)
    for name, graph in graphs.items():
        for settings in (NodeWise(), BatchWise()):
            versions = [partial(plan, graph, settings, version) for version in (1, 2)]
            before, after = (seconds[1:] for seconds in timings(versions, 1 + TURNS))
            ratio = statistics.median(new / old for old, new in zip(before, after, strict=True))
            medians = (f"{statistics.median(seconds):.2f}" for seconds in (before, after))
            table.row(name, settings.kind, *medians, f"{ratio:.2f}", met=ratio <= 1.1)
    return table


def plan(graph: Graph, settings: NodeWise | BatchWise, version: int) -> None:
    store = graph._store
    with tempfile.TemporaryDirectory() as folder:
        for split in ("train", "val"):
            request = PlanRequest.of(store, planned_by(settings, version), split)
            request.build(Threads(store.topology(), 2), Location.of(folder))
