"""Exact predictions: all nodes beside PyG and beside an earlier checkout, and a few nodes."""

import json
import shutil
import statistics
import time
from pathlib import Path

import numpy as np

import raygraph
from benchmarks.graphs import as_npz
from benchmarks.measure import Table, probe, timings
from benchmarks.scale import SIZES, measured, write_tables
from raygraph import Graph
from raygraph.runtime.tuning import tune_process

PEER_SET_UPS = [
    {"csr": csr, "eval_batch_size": size} for csr in (False, True) for size in (4096, 32_768)
]
CALLS = 1000


def beside_pyg(graphs: dict[str, Graph], peer: Path, scratch: Path) -> Table:
    table = Table("Predicting every node, warm", "Graph", "raygraph, s", "PyG, s", "Ratio")
    tune_process()
    for name, graph in graphs.items():
        run, path = one_epoch(graph, scratch / f"predict-{name}"), as_npz(graph, scratch / "g.npz")
        run.predict(scratch / "out")
        own, theirs = [], []
        for options in PEER_SET_UPS:  # In turns, against drift.
            own += timings([lambda run=run: run.predict(scratch / "out")], repeats=2)[0]
            settings = json.dumps(options | {"trim": False, "seed": 0, "repeats": 3})
            theirs.append(probe(peer, "training_probe.py", path, settings)["seconds"])
        ours, best = statistics.median(own), min(theirs)
        met = name != "arxiv-shaped" or best >= 3 * ours
        table.row(name, f"{ours:.2f}", f"{best:.2f}", f"{best / ours:.1f}", met=met)
    return table


def a_few_nodes(graph: Graph, scratch: Path) -> Table:
    table = Table("Scoring on wordnet, ms", "Asked for", "Median", "99th percentile")
    run, rng, store = one_epoch(graph, scratch / "score"), np.random.default_rng(0), graph._store
    ids, edges = graph.node_ids, store.incoming(store.edges)
    hub = int(np.diff(edges.indptr).argmax())
    beside = edges.entries_of(np.array([hub]))

    def some(among, count):
        return ids.take(rng.choice(among, count)).to_pylist()

    def with_a_new_node():
        node = {"id": [-1], "features": [rng.normal(size=graph.num_features)]}
        return [-1], node, {"src": [-1] * 3, "dst": some(graph.num_nodes, 3)}

    cases = {
        "Ten random nodes": lambda: (some(graph.num_nodes, 10),),
        f"One beside the largest hub, of degree {len(beside):,}": lambda: (some(beside, 1),),
        "A new node with three new edges": with_a_new_node,
    }
    run.score([])
    for number, (name, request) in enumerate(cases.items()):
        seconds = []
        for arguments in [request() for _ in range(CALLS)]:
            start = time.perf_counter()
            run.score(*arguments)
            seconds.append(time.perf_counter() - start)
        median, worst = 1000 * np.percentile(seconds, [50, 99])
        table.row(name, f"{median:.1f}", f"{worst:.1f}", met=number > 0 or median < 20)
    return table


def beside_a_checkout(baseline: Path, scratch: Path) -> Table:
    """The checkout imports and trains, so that both read the same files."""
    table = Table("`predict` at ogbn-products' size", "Command", "Seconds", "Peak GB", "Ratio")
    large, small, earlier = scratch / "products", scratch / "small", {"PYTHONPATH": str(baseline)}
    write_tables(large, *SIZES["products"])
    write_tables(small, 8000, 40_000, SIZES["products"][2], 4000)  # It has all 40 classes.
    for folder in (large, small):
        measured(folder, "import --nodes nodes --edges edges --out graph", **earlier)
    measured(small, "train graph --out run --epochs 1", **earlier)
    command = "predict ../small/run --graph graph --out predictions.parquet"
    ours = measured(large, command)
    theirs = measured(large, command, **earlier)
    table.row("The checkout's", f"{theirs.seconds:.0f}", f"{theirs.peak:.1f}", "")
    ratio = theirs.seconds / ours.seconds
    cells = f"{ours.seconds:.0f}", f"{ours.peak:.1f}", f"{ratio:.1f}"
    table.row("This one", *cells, met=ratio >= 8 and ours.peak <= 3)
    on_ray = measured(large, f"{command} --runtime ray")
    cells = f"{on_ray.seconds:.0f}", f"{on_ray.peak:.1f}", f"{theirs.seconds / on_ray.seconds:.1f}"
    table.row("With `--runtime ray`", *cells)
    shutil.rmtree(large)
    return table


def one_epoch(graph: Graph, folder: Path) -> raygraph.Run:
    return raygraph.train(graph, folder, epochs=1, runtime="local")
