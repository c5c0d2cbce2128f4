"""What training does on a GPU. torch's "meta" device has no values, so any read of one fails."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from raygraph import Graph, Pipeline, RaygraphError, train
from raygraph.api.setup import Setup
from raygraph.learners.network.fitted import untrained_model
from raygraph.models.heads import Binary, Multiclass, Multilabel, Regression
from raygraph.streaming.to_gpu import ToGpu
from tests.conftest import ROOT
from tests.graphs import generated_tables, numbered_data, typed_data

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
each_model = pytest.mark.parametrize("kind", ["sage", "gcn", "gat"])
HIDDEN = 64


def dense_data():
    """With repeats, loops, 16-bit features, and many more edges than nodes."""
    data = numbered_data()
    data.x = torch.randn(200, HIDDEN, generator=torch.Generator().manual_seed(0)).half()
    data.edge_index = torch.randint(190, (2, 9000), generator=torch.Generator().manual_seed(0))
    del data.edge_attr
    return data


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    makers = {"plain": dense_data, "typed": typed_data}
    return {k: Graph.from_pyg(make(), tmp_path_factory.mktemp(k)) for k, make in makers.items()}


def model_and_batch(graph, kind):
    setup = Setup.of(graph._store, {"model": kind, "hidden": HIDDEN, "dropout": 0.0}, 1)
    torch.manual_seed(0)
    pipeline = Pipeline(graph, attributes=setup.task.signature.attributes)
    with pipeline.prepare(["train"], device="cpu", runtime="local"):
        return untrained_model(setup.learner.model, setup.task), next(
            iter(pipeline.loader("train"))
        )


def step(model, batch):
    out = model(batch)
    trained = [each for each in model.parameters() if each.requires_grad]
    return out, torch.autograd.grad(out.sin().sum(), trained)


class Recorded(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.from_the_host, self.largest = [], 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        tensors = [each for each in tree_leaves([args, result]) if isinstance(each, torch.Tensor)]
        self.largest = max([self.largest, *(each.numel() for each in tensors)])
        if "lift_fresh" in str(function) or any(not each.is_meta for each in tensors):
            self.from_the_host.append(str(function))
        return result


@each_model
@pytest.mark.parametrize("graph", ["plain", "typed"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_the_sparse_layers_are_pygs(graphs, graph, kind, device):
    model, batch = model_and_batch(graphs[graph], kind)
    expected = step(model, batch)
    batch = model.with_sparse_edges(copy.copy(batch))
    batch = batch if device == "cpu" else ToGpu(torch.device(device))(batch)
    found = step(model.to(device), batch)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3, check_device=False)


@each_model
@pytest.mark.parametrize("graph", ["plain", "typed"])
def test_a_step_reads_nothing_and_has_no_row_for_each_edge(graphs, graph, kind):
    model, batch = model_and_batch(graphs[graph], kind)
    edges = batch.num_edges
    if graph == "plain":
        batch.x = batch.x.half()  # as the rows are on a GPU
    batch, model = model.with_sparse_edges(batch).to("meta"), model.to("meta")
    with Recorded() as recorded:
        step(model, batch)
    assert recorded.from_the_host == []
    if graph == "plain":
        assert batch.x.dtype == torch.float16
        assert recorded.largest < edges * HIDDEN / 8


@each_model
def test_training_on_the_cpu_has_no_row_for_each_edge_either(graphs, tmp_path, kind):
    _, batch = model_and_batch(graphs["plain"], kind)
    settings = {"model": kind, "hidden": HIDDEN, "epochs": 1, "device": "cpu", "runtime": "local"}
    with Recorded() as recorded:
        train(graphs["plain"], tmp_path / "run", **settings)
    assert 0 < recorded.largest < batch.num_edges * HIDDEN / 4


@pytest.mark.parametrize("task", [Multiclass(), Binary(), Multilabel(), Regression(2)], ids=repr)
def test_a_loss_and_its_metrics_read_nothing(task):
    out = torch.zeros(5, 2, device="meta")
    y = out[:, 0].long() if isinstance(task, Multiclass) else out
    task = task.to("meta")
    with Recorded() as recorded:
        task.sums(task.loss(out, y), out, y)
    assert recorded.from_the_host == []


@each_model
def test_bf16_learns_as_much(tmp_path, kind):
    graph = Graph.from_tables(*generated_tables(tmp_path, 600), tmp_path / "graph")
    wide, narrow = (
        train(graph, tmp_path / name, kind, epochs=6, batch_size=128, precision=name).metrics
        for name in ("fp32", "bf16")
    )
    assert narrow["test_accuracy"] > max(wide["test_accuracy"] - 0.05, 0.6)
    assert narrow["test_loss"] != wide["test_loss"]
    with pytest.raises(RaygraphError, match="has precision bf16 and not fp32"):
        train(graph, tmp_path / "bf16", resume=True, precision="fp32")


@pytest.mark.slow
def test_the_benchmark_needs_few_packages(tmp_path):
    absent = "ray", "duckdb", "matplotlib", "pandas", "pymetis", "chardet", "clevercsv", "scipy"
    for entry in Path(torch.__file__).parent.parent.iterdir():
        if not entry.name.lower().lstrip("_").startswith(absent):
            (tmp_path / entry.name).symlink_to(entry)
    words = [sys.executable, "-S", "-m", "benchmarks", "--only", "gpu"]
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(words, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert "| Predicting |" in done.stdout, done.stderr[-3000:]
