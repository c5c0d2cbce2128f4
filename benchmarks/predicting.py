"""Exact predictions: all nodes beside PyG and of a large graph, and a few nodes."""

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


def a_large_graph(scratch: Path) -> Table:
    table = Table(
        "`predict` at ogbn-products' size (target: 3 GB)", "Runtime", "Seconds", "Peak GB"
    )
    large, small = scratch / "products", scratch / "small"
    write_tables(large, *SIZES["products"])
    write_tables(small, 8000, 40_000, SIZES["products"][2], 4000)  # It has all 40 classes.
    for folder in (large, small):
        measured(folder, "import --nodes nodes --edges edges --out graph")
    measured(small, "train graph --out run --model sage --epochs 1")
    command = "predict ../small/run --graph graph --out predictions.parquet --runtime"
    for runtime in ("local", "ray"):
        usage = measured(large, f"{command} {runtime}")
        table.row(runtime, f"{usage.seconds:.0f}", f"{usage.peak:.1f}", met=usage.peak <= 3)
    shutil.rmtree(large)
    return table


def one_epoch(graph: Graph, folder: Path) -> raygraph.Run:
    return raygraph.train(graph, folder, "sage", epochs=1, runtime="local")
