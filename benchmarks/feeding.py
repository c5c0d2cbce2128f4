"""What a batch costs to deliver to a consumer that does nothing, as a fast GPU would seem to."""

import time
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil

from benchmarks import graphs
from benchmarks.measure import Table, probe, ray_session
from raygraph import Graph, Pipeline
from raygraph.runtime.ray.runtime import RayRuntime

# The runtime, the share of partitions on other machines, and the most CPU time over one copy's.
CASES = {
    "Local": ("local", 0, 2),
    "Ray": ("ray", 0, 4),
    "Ray, half of the rows remote": ("ray", 0.5, None),
    "Ray, all rows remote": ("ray", 1, None),
}
STEP_MS = 5


def cost_of_a_batch(peer: Path | None, scratch: Path) -> Table:
    columns = "ms", "CPU ms", "Over one copy of its rows", f"Cores for a step of {STEP_MS} ms"
    table = Table("Feeding, at four times arxiv's size", "Runtime", *columns)
    graph = graphs.arxiv_shaped(scratch / "feed", 4)
    for name, (runtime, share, target) in CASES.items():
        with (
            ray_session() if runtime == "ray" else nullcontext(),
            as_if_remote(share),
            Pipeline(graph, cache_bytes=0).prepare(["train"], runtime=runtime) as pipeline,
        ):
            loader = pipeline.loader("train")
            rows = [batch.n_id.numpy().copy() for batch in loader]
            wall, cpu = best_ms(lambda loader=loader: sum(1 for _ in loader)) / len(rows)
        limit = copy_ms(graph, rows)
        table.row(name, *cells(wall, cpu, limit), met=target is None or cpu / limit <= target)
    if peer:
        file, size = graphs.as_npz(graph, scratch / "feed.npz"), np.mean([*map(len, rows)])
        wall, cpu, nodes, outputs = probe(peer, "feeding_probe.py", file, size)
        table.row(f"PyG: {nodes:,.0f} nodes for {outputs} outputs", *cells(wall, cpu, limit))
    return table


def cells(wall: float, cpu: float, limit: float) -> list[str]:
    return [f"{value:.1f}" for value in (wall, cpu, cpu / limit, cpu / STEP_MS)]


@contextmanager
def as_if_remote(share: float):
    """That share of the partitions is read through its actors, as on another machine."""
    serve = RayRuntime.serve_features

    def with_other_hosts(runtime, store):
        features = serve(runtime, store)
        count = round(share * len(features.hosts))
        return replace(features, hosts=[""] * count + features.hosts[count:])

    with patch.object(RayRuntime, "serve_features", with_other_hosts):
        yield


def copy_ms(graph: Graph, rows: list[np.ndarray]) -> float:
    table = np.ones((graph.num_nodes, graph.num_features), np.float32)
    out = np.empty((max(map(len, rows)), graph.num_features), np.float32)
    return best_ms(lambda: [table.take(ids, 0, out[: len(ids)], "clip") for ids in rows])[0] / len(
        rows
    )


def best_ms(work) -> np.ndarray:
    """Of three passes: by the wall clock, and in the CPU time of all processes."""
    taken = []
    for _ in range(3):
        wall, cpu = time.perf_counter(), cpu_seconds()
        work()
        taken.append((time.perf_counter() - wall, cpu_seconds() - cpu))
    return 1000 * np.min(taken, axis=0)


def cpu_seconds() -> float:
    total = 0.0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total
