"""Feature lookups beside torch RPC, what the row cache saves, and the memory of a large store."""

import os
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data

from benchmarks.feeding import as_if_remote
from benchmarks.measure import PeakMemory, Table, ray_session
from raygraph import Graph, Partitioner, Pipeline, serve_features
from raygraph.importing.edges import edges_as_given
from raygraph.importing.ids import numbered_ids
from raygraph.importing.write import GraphInput
from raygraph.store.columns import Column
from raygraph.store.graph_writer import Nodes
from raygraph.store.schema import PLAIN_EDGES, Attribute

ROWS, WIDTH = 1_000_000, 128


def lookups(scratch: Path) -> Table:
    columns = "Rows", "PyG on RPC, ms", "raygraph, ms", "Ratio", "In-process gather, ms"
    table = Table(
        "Lookups over two partitions (target: 1.5 times RPC's speed from 20,000 rows)", *columns
    )
    x = torch.arange(ROWS).float().view(-1, 1).repeat(1, WIDTH)
    Partitioner(
        Data(x=x, edge_index=torch.zeros(2, 1).long()), 2, scratch / "parts"
    ).generate_partition()
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    probe = [sys.executable, "-W", "ignore", Path(__file__).with_name("feature_probe.py")]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    options["env"] = os.environ | {"TP_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
    with (
        subprocess.Popen([*probe, "1", str(port), scratch / "parts"], **options),
        subprocess.Popen([*probe, "0", str(port), scratch / "parts"], **options) as peer,
        ray_session(),
        serve_features(scratch / "parts") as served,
    ):
        features = served.for_worker(0)
        for count in (1000, 20_000, 100_000):
            turns = []
            for seed in range(60):
                ids = torch.from_numpy(np.random.default_rng(seed).integers(ROWS, size=count))
                print(count, seed, file=peer.stdin, flush=True)
                theirs, start = float(peer.stdout.readline()), time.perf_counter()
                rows = features.lookup_features(ids).wait()
                middle, _ = time.perf_counter(), x.numpy().take(ids.numpy(), axis=0)
                turns.append((theirs, middle - start, time.perf_counter() - middle))
                if not torch.equal(rows[:, 0].long(), ids):
                    raise SystemExit("The lookup returned wrong rows.")
            theirs, ours, limit = (
                1000 * statistics.median(each) for each in zip(*turns[20:], strict=True)
            )
            cells = f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.1f}", f"{limit:.1f}"
            table.row(f"{count:,}", *cells, met=count < 20_000 or theirs >= 1.5 * ours)
    return table


def row_cache(graph: Graph) -> Table:
    table = Table(
        "A training epoch on wordnet", "Row cache", "Remote rows", "Cached rows", "Remote MB"
    )
    total = graph.num_nodes * graph._store.nodes.attribute("x").row_bytes
    with ray_session(), as_if_remote(1):
        for name, budget in (("None", 0), ("10% of the features", total // 10)):
            with Pipeline(graph, attributes="x", cache_bytes=0, row_cache_bytes=budget) as pipeline:
                loader = pipeline.prepare("train").loader("train")
                list(loader)
            rows = (f"{loader.traffic[key]:,}" for key in ("remote_rows", "cached_rows"))
            table.row(name, *rows, f"{loader.traffic['remote_bytes'] / 1e6:.1f}")
    return table


def large_store(scratch: Path) -> Table:
    columns = "Features, GB", "Rows read", "Largest private memory, MB"
    table = Table("Serving a large store (target: no process above 1,500 MB)", *columns)
    count, width, step = 2_000_000, 1024, 8192

    def read(start, stop):
        for first in range(start, stop, step):
            yield np.repeat(
                np.arange(first, min(first + step, stop), dtype=np.float32)[:, None], width, 1
            )

    nodes = Nodes(
        ids=numbered_ids(count),
        columns=[Column(Attribute(name="x", dtype="float32", shape=[width]), read)],
    )

    def read_graph(workspace, _):
        loop = np.zeros((2, 1), np.int64)
        return GraphInput([nodes], [edges_as_given(workspace, PLAIN_EDGES, loop, (count, count))])

    graph = Graph._write(read_graph, lambda _: None, scratch / "large", {}, is_tables=False)
    with PeakMemory() as memory, ray_session(), serve_features(graph) as features:
        for ids in torch.randperm(count).split(20_000):
            if not torch.equal(features.lookup_features(ids).wait()[:, -1].long(), ids):
                raise SystemExit("The lookup returned wrong rows.")
    largest = memory.largest_private / 1e6
    table.row(
        f"{count * width * 4 / 1e9:.1f}", f"{count:,}", f"{largest:,.0f}", met=largest <= 1500
    )
    graph._store.location.remove()
    return table
