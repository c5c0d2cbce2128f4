"""The GPU path beside the CPU's and a full-batch PyG script. Without a GPU, small and on the CPU.

It needs only torch, PyG, Lightning, numba and pyarrow. So it writes its stores without the import,
and trains without `raygraph.train`, which draws curves.
"""

import copy
import statistics
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from pyarrow import parquet
from torch.nn.functional import cross_entropy
from torch_geometric.nn import GraphSAGE

from benchmarks.graphs import ARXIV_EDGES, ARXIV_NODES, edge_index
from benchmarks.measure import Table
from raygraph import Graph, Run
from raygraph.api.setup import Setup
from raygraph.batching.executor import Threads
from raygraph.kernels.devices import NumbaKernels
from raygraph.kernels.on_device import DeviceKernels
from raygraph.learners.network.fitted import untrained_model
from raygraph.runtime.settings import Placement
from raygraph.runtime.workers import Workers
from raygraph.store.columns import Column, Values
from raygraph.store.graph_writer import Adjacency, Edges, GraphWriter, Nodes
from raygraph.store.location import Location
from raygraph.store.run import write_run
from raygraph.store.schema import PLAIN_EDGES, SPLITS
from raygraph.store.workspace import temporary_workspace
from raygraph.streaming.to_gpu import ToGpu
from raygraph.synthetic import generate_graph

HAS_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if HAS_GPU else "cpu")
SCALES = (1, 4) if HAS_GPU else (0.01,)
EPOCHS, PEERS_EPOCHS, SEEDS = (12, 150, 20_000) if HAS_GPU else (2, 10, 200)
ALPHA, EPS = 0.25, 2e-4
TARGET = 5
SHARE_OF_THE_PEERS_ACCURACY = 0.99


def on_device(scratch: Path) -> Table:
    name = torch.cuda.get_device_name() if HAS_GPU else "No GPU, so the CPU"
    title = f"{name} (target on a GPU: to the goal {TARGET} times as soon as PyG)"
    table = Table(title, "Nodes", "What", "raygraph, s", "Beside", "Its s", "Ratio", "Note")
    for scale in SCALES:
        graph = generated(folder := scratch / f"gpu-{scale}", scale)

        def row(what, own, peer, theirs, note="", least=0, nodes=graph.num_nodes):
            cells = f"{own:.3g}", peer, f"{theirs:.3g}", f"{theirs / own:.2g}", note
            table.row(f"{nodes:,}", what, *cells, met=not HAS_GPU or theirs / own >= least)

        own, theirs = ppr(graph)
        row(f"PPR of {SEEDS:,} seeds", own, f"{pa.cpu_count()} threads", theirs)
        for model in ("sage", "gcn", "gat"):
            check_a_step(graph, model)
        peer = FullBatch(graph)
        curve = peer.train()
        goal = SHARE_OF_THE_PEERS_ACCURACY * max(accuracy for _, accuracy in curve)
        for precision in ("fp32", "bf16"):
            run, points = trained(graph, folder / precision, precision)
            first, *warm = run.metrics["epochs"]
            epoch = statistics.median(each["seconds"] for each in warm)
            waits = f"waits {run.metrics['data_wait_share']:.0%}; the first takes "
            waits += f"{first['seconds']:.3g} s and waits {first['data_wait_share']:.0%}"
            row(f"An epoch, {precision}", epoch, "its steps alone", steps(graph, precision), waits)
            row(f"An epoch, {precision}", epoch, "PyG, one step", curve[-1][0] / len(curve))
            own, theirs = (seconds_until(goal, each) for each in (points, curve))
            row(f"To {goal:.1%}, {precision}", own, "PyG", theirs, "with planning", TARGET)
        row("Predicting", predicting(run, folder), "PyG, in memory", timed(peer.predict)[0])
        del peer
    return table


def timed(work):
    """The seconds of a second call, and its result."""
    work()
    finish()
    start, result = time.perf_counter(), work()
    finish()
    return time.perf_counter() - start, result


def finish() -> None:
    if HAS_GPU:
        torch.cuda.synchronize()


def seconds_until(goal, curve):
    return next((seconds for seconds, accuracy in curve if accuracy >= goal), float("inf"))


def generated(folder: Path, scale: float) -> Graph:
    """arxiv-shaped, with 16-bit features."""
    count = int(ARXIV_NODES * scale)
    sizes = {"num_edges": int(ARXIV_EDGES * scale), "num_features": 128, "num_classes": 40}
    tables = generate_graph(num_nodes=count, train_share=90_941 / ARXIV_NODES, **sizes)
    u, v = (tables.edges[end].to_numpy() for end in ("src", "dst"))
    dst, src = np.divmod(np.unique(np.concatenate([v * count + u, u * count + v])), count)
    x = tables.nodes["features"].combine_chunks().values.to_numpy().reshape(count, -1)
    split = np.array(tables.nodes["split"].to_pylist())
    classes = Values.of(pa.array(range(40)))
    nodes = Nodes(
        ids=Values.of(pa.array(np.arange(count))),
        columns=[Column.whole("x", x.astype(np.float16), "features")],
        target=Column.whole("y", tables.nodes["label"].to_numpy(), "label", classes),
        splits={name: lambda name=name: [np.flatnonzero(split == name)] for name in SPLITS},
    )
    ends = (Column.whole("", each, "").read for each in (src, dst))
    edges = Edges(
        key=PLAIN_EDGES,
        incoming=Adjacency(count=len(src), size=(count, count), src=next(ends), dst=next(ends)),
        origin=Column.whole("", np.arange(len(src)), ""),
        reversed=Column.whole("", np.zeros(len(src), bool), "").read,
    )
    with temporary_workspace() as workspace:
        writer = GraphWriter(Location.of(folder / "graph"), workspace)
        writer.add_nodes(nodes)
        writer.add_edges(edges)
        writer.finish(folder / "graph", 1, {nodes.name: np.zeros_like})
    return Graph.open(folder / "graph")


def ppr(graph: Graph) -> tuple[float, float]:
    """Both are below the exact score by at most eps times the degree, and so that far apart."""
    topology = graph._store.topology()
    edges, seeds = topology.symmetric, np.arange(SEEDS)
    device, threads = DeviceKernels(edges, DEVICE.type), Threads(topology, pa.cpu_count())
    own, _ = timed(
        lambda: [device.push(s, ALPHA, EPS) for s in pieces(seeds, device.seeds_at_once)]
    )
    theirs, _ = timed(
        lambda: list(
            threads.map(lambda site, _, s: site.kernels.push(s, ALPHA, EPS), 0, pieces(seeds, 256))
        )
    )
    difference = np.zeros((32, edges.num_rows))
    for sign, kernels in ((1, device), (-1, NumbaKernels(edges))):
        scores = kernels.push(seeds[:32], ALPHA, EPS)
        difference[scores.nodes.row_of_each_entry(), scores.nodes.indices] += sign * scores.values
    np.testing.assert_array_less(abs(difference) - EPS * np.diff(edges.indptr), 1e-6)
    return own, theirs


def pieces(seeds, size):
    return [seeds[start : start + size] for start in range(0, len(seeds), size)]


def model_and_batches(graph: Graph, **flags):
    setup = Setup.of(graph._store, flags, 1)
    with setup.task.prepare(graph._store, Workers.here(), Placement(device="cpu")) as prepared:
        yield untrained_model(setup.learner.model, setup.task)
        yield from prepared.batches()["train"]


def staged(model, batch):
    batch = model.with_sparse_edges(batch)
    return ToGpu(DEVICE)(batch) if HAS_GPU else batch


def loss_of(model, batch):
    return cross_entropy(model(batch).float(), batch.y[: batch.batch_size])


def check_a_step(graph: Graph, kind: str) -> None:
    source = model_and_batches(graph, model=kind, dropout=0.0)
    model, batch = next(source), next(source)
    source.close()
    other = copy.deepcopy(model).to(DEVICE)
    gradients = [
        torch.autograd.grad(loss_of(each, given), list(each.convs.parameters()))
        for each, given in ((model, batch), (other, staged(other, copy.copy(batch))))
    ]
    # Single values can differ by more, where rounding moves an input of a ReLU across 0.
    expected, found = (torch.cat([part.cpu().flatten() for part in each]) for each in gradients)
    np.testing.assert_array_less((found - expected).norm(), 0.01 * expected.norm())


def steps(graph: Graph, precision: str) -> float:
    """An epoch's training steps in a plain loop, on batches that are on the device already."""
    model, *batches = model_and_batches(graph, model="sage")
    batches = [staged(model.to(DEVICE), batch) for batch in batches]
    optimizer = torch.optim.Adam(model.convs.parameters(), fused=True)

    def epoch():
        for batch in batches:
            optimizer.zero_grad()
            with torch.autocast(DEVICE.type, torch.bfloat16, enabled=precision == "bf16"):
                loss = loss_of(model, batch)
            loss.backward()
            optimizer.step()

    return timed(epoch)[0]


def trained(graph: Graph, folder: Path, precision: str):
    """The run, and for each epoch the seconds since planning began and the validation accuracy."""
    store, workers, points = graph._store, Workers.here(gpu=HAS_GPU), []
    setup = Setup.of(store, {"model": "sage", "epochs": EPOCHS, "precision": precision}, 1)
    start = time.perf_counter()

    def report(epoch):
        points.append((time.perf_counter() - start, epoch["val_accuracy"]))

    with setup.task.prepare(store, workers, Placement(plans=folder / "plans")) as prepared:
        fitted, metrics = setup.learner.fit(prepared, workers, report, None)
    (folder / "run").mkdir(parents=True)
    write_run(folder / "run", setup.record(store, None, 1), fitted.data, metrics)
    return Run.open(folder / "run"), points


def predicting(run: Run, folder: Path) -> float:
    def predict(device):
        run.predict(folder / f"{device}.parquet", device=device, runtime="local")
        return folder / f"{device}.parquet"

    seconds, file = timed(lambda: predict("auto"))
    scores = (parquet.read_table(each)["score"].to_numpy() for each in (file, predict("cpu")))
    np.testing.assert_allclose(*scores, atol=1e-3)
    return seconds


class FullBatch:
    """The same layers as a PyG user would train them while the graph fits the device."""

    def __init__(self, graph: Graph) -> None:
        store = graph._store
        self.x = torch.tensor(store.whole(store.nodes, "x")).to(DEVICE).float()
        self.y = torch.tensor(store.target(store.nodes)).to(DEVICE)
        self.edges = edge_index(graph).to(DEVICE)
        self.splits = {s: torch.tensor(store.split(store.nodes, s)).to(DEVICE) for s in SPLITS}

    def train(self):
        """For each epoch, the seconds so far and the validation accuracy. It warms up first."""
        return timed(self._train)[1]

    def _train(self):
        torch.manual_seed(0)
        options = {"dropout": 0.2, "norm": "layer_norm", "norm_kwargs": {"mode": "node"}}
        self.model = GraphSAGE(128, 128, 3, 40, **options).to(DEVICE)
        optimizer = torch.optim.Adam(self.model.parameters(), lr=0.01, fused=True)
        train, val = self.splits["train"], self.splits["val"]
        start, points = time.perf_counter(), []
        for _ in range(PEERS_EPOCHS):
            optimizer.zero_grad()
            cross_entropy(self.model.train()(self.x, self.edges)[train], self.y[train]).backward()
            optimizer.step()
            accuracy = (self.predict()[val] == self.y[val]).float().mean().item()
            points.append((time.perf_counter() - start, accuracy))
        return points

    @torch.inference_mode()
    def predict(self):
        return self.model.eval()(self.x, self.edges).argmax(1)
