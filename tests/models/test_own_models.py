"""A user's model and PyG's, from their names to predictions."""

import os
import signal
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from pyarrow import parquet
from torch_geometric.nn import GCN, GIN

import raygraph
from raygraph import Graph, RaygraphError, Run
from raygraph.cli import main
from raygraph.inference import halves
from raygraph.models.own.factory import Factory
from tests.clusters import ended_at_exit, wait_until
from tests.graphs import generated_tables, numbered_data, typed_data
from tests.inference.runs import matrix

MODELS = '''
from pathlib import Path

import torch
from torch_geometric.nn import MessagePassing

if Path("models.py").exists():  # A worker of Ray has another working directory.
    Path("imported").touch()


class Strongest(MessagePassing):
    def __init__(self, width_in, width_out):
        super().__init__(aggr="max")
        self.own, self.sent = torch.nn.LazyLinear(width_out), torch.nn.Linear(width_in, width_out)

    def forward(self, x, edge_index):
        return self.own(x) + self.propagate(edge_index, x=self.sent(x))


class Net(torch.nn.Module):
    """It writes to its input, and has a weight that it never uses."""

    def __init__(self, in_channels, out_channels, width=16):
        super().__init__()
        self.first, self.last = Strongest(in_channels, width), Strongest(width, out_channels)
        self.idle = torch.nn.Parameter(torch.ones(1))

    def forward(self, x, edge_index):
        x = torch.dropout(self.first(x.mul_(2), edge_index).relu(), 0.2, self.training)
        return self.last(x, edge_index)


class Layered(Net):
    num_layers = 2

    def inference_per_layer(self, layer, x, edge_index, batch_size):
        out = self.last(x, edge_index) if layer else self.first(2 * x, edge_index).relu()
        return out[:batch_size]


class Mislayered(Layered):
    def forward(self, x, edge_index):
        return super().forward(x - x.mean(0), edge_index)


class Narrow(Net):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index)[:, :2]


class Remembering(Net):
    def forward(self, x, edge_index):
        return super().forward(x, self.__dict__.setdefault("edges", edge_index))


class Faulty(Net):
    def forward(self, x, edge_index):
        return x @ x


def nothing(in_channels, out_channels):
    return None
'''


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models.py").write_text(MODELS)


@pytest.fixture(scope="module")
def data():
    data = numbered_data()
    data.x, data.edge_attr, data.odd = data.x.sin(), None, None
    data.edge_index[0, :20] = data.edge_index[1, :20]
    return data


@pytest.fixture(scope="module")
def graph(data, tmp_path_factory):
    return Graph.from_pyg(data, tmp_path_factory.mktemp("graph"))


@pytest.mark.parametrize(
    ("model", "args", "is_exact"),
    [
        ("GIN", {}, True),
        ("GAT", {"heads": 2, "jk": "last"}, True),
        ("torch_geometric.nn:GCN", {"norm": "batch_norm"}, True),
        ("models.py:Layered", {"width": 5}, True),
        ("GCN", {"add_self_loops": False}, False),
        ("GraphSAGE", {"norm": "instance_norm"}, False),
        ("GraphSAGE", {"jk": "cat"}, False),
        ("models.py:Mislayered", {}, False),
        ("models.py:Net", {}, False),
    ],
)
def test_layers_give_the_whole_forward_pass_or_are_not_used(
    graph, data, model, args, is_exact, capsys, monkeypatch
):
    monkeypatch.setattr(halves, "_EDGES_PER_CALL", 100)
    run = raygraph.train(graph, "run", model, model_args=args, epochs=3)
    assert run.predict("out", probabilities=True)["nodes"] == 200
    assert ("predicts from batches" not in capsys.readouterr().err) == is_exact
    if not is_exact:
        with pytest.raises(RaygraphError, match="does not offer its layers"):
            run.score([3])
        with pytest.raises(RaygraphError, match="your own model, embeddings=True needs"):
            run.predict("out", embeddings=True)
        return
    expected = run.model().net(data.x.clone(), data.edge_index).softmax(1).detach()
    torch.testing.assert_close(matrix(parquet.read_table("out")["probabilities"]), expected)
    scored = run.score([7, 199, 3], probabilities=True)["probabilities"]
    torch.testing.assert_close(matrix(scored), expected[[7, 199, 3]])


def test_a_model_that_writes_to_its_input_spoils_no_later_epoch(graph):
    run = raygraph.train(graph, "run", "models.py:Net", epochs=3, lr=1e-12)
    first, *later = (epoch["val_loss"] for epoch in run.metrics["epochs"])
    assert later == pytest.approx([first] * 2)


@pytest.mark.parametrize(
    "model",
    [GIN, partial(GIN, act="elu"), lambda **sizes: GIN(hidden_channels=8, num_layers=2, **sizes)],
)
def test_a_factory_from_python(graph, model):
    trained = raygraph.train(graph, "run", model, epochs=2)
    assert Run.open("run", model).score([1, 2]).equals(trained.score([1, 2]))


def test_a_heterogeneous_model_gets_the_metadata():
    graph = Graph.from_pyg(typed_data(), "graph")
    run = raygraph.train(graph, "run", "HANConv", epochs=2)
    assert run.model().net.in_channels == {"author": 2, "paper": 20, "tag": 16}
    assert run.model().net.metadata[1] == typed_data().edge_types
    assert run.predict("out")["nodes"] == 50
    with pytest.raises(RaygraphError, match=r"Cannot build the model GIN\(.*metadata="):
        raygraph.train(graph, "other", "GIN")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model gin", 'one of PyG\'s such as "GIN"'),
        ("--model models.py", "as in --model models.py:NAME"),
        ("--model other.py:Net", "there is no file"),
        ("--model models.py:Nett", 'has no model "Nett"'),
        ("--model nowhere:Net", "No module named 'nowhere'. On a cluster, install it"),
        ("--model models.py:Net --model-arg depth=3", "unexpected keyword argument 'depth'"),
        ("--model models.py:Net --model-arg width", "takes KEY=VALUE"),
        ("--model models.py:Net --model-arg out_channels=2", "comes from the graph"),
        ("--model models.py:Net --layers 2", "num_layers, which models.py:Net does not take"),
        ("--model GIN --hidden 8 --model-arg hidden_channels=4", "not both"),
        ("--model gcn --model-arg heads=2", "not for gcn"),
        ("--model models.py:Narrow", "shape [24, 3], and gave shape [24, 2]"),
        ("--model models.py:Remembering", "as if it had cached something of the first"),
        ("--model models.py:nothing", "gave a NoneType"),
        ("--model models.py:Faulty", 'models.py", line 58, in forward\n    return x @ x'),
        ("--metric rmse", 'For a multiclass task, --metric must be "accuracy"'),
    ],
)
def test_a_fault_is_named_before_planning(graph, flags, message, capsys):
    assert main(["train", graph.path, "--out", "run", "--plans", "plans", *flags.split()]) == 1
    printed = capsys.readouterr().err
    assert message in printed
    assert "raygraph/training" not in printed
    assert not Path("plans").exists()
    assert not Path("run").exists()


@pytest.mark.parametrize("name", ["models.py:Layered", "models:Layered"])
def test_a_run_imports_nothing_that_it_names(graph, name, command, refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "models", None)  # so that it is removed in the end
    del sys.modules["models"]
    train = "train", graph.path, "--out", "run"
    command(*train, "--model", name, "--model-arg", "width=4", "--epochs", 2)
    Path("imported").unlink()
    sys.modules.pop("models", None)
    Path("models.py").write_text(MODELS + "# Changed, so that it would be run again.")

    run = Run.open("run")
    assert run.metrics["best_epoch"] in (1, 2)
    for use in (run.model, partial(run.score, [1])):
        with pytest.raises(RaygraphError, match="name it again with `model`"):
            use()
    assert "name it again with --model" in refusal("predict", "run", "--out", "out")
    assert "name it again with --model" in refusal(*train, "--resume")
    assert "and not models.py:Net" in refusal(*train, "--resume", "--model", "models.py:Net")
    assert not Path("imported").exists()

    assert "{'width': 4} and not" in refusal(
        *train, "--resume", "--model", name, "--model-arg", "width=5"
    )
    assert "finished already" in command(*train, "--resume", "--model", name)
    assert "200 nodes" in command("predict", "run", "--out", "out", "--model", name)
    assert Path("imported").exists()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["GIN", "GAT", "models.py:Net"])
def test_from_tables_to_predictions_with_a_kill(tmp_path, model, runtime, command, request):
    workers = 2 if runtime == "ray" else 1
    nodes, edges = generated_tables(tmp_path, 1000)
    words = f"run --nodes {nodes} --edges {edges} --model {model} --workers {workers} --epochs 30"
    words = [*words.split(), "--batch-size=250", "--checkpoint-steps=4"]
    address = {"RAY_ADDRESS": request.getfixturevalue("two_cpus")} if workers > 1 else {}
    process = [sys.executable, "-m", "raygraph", *words, "--out=job"]
    with ended_at_exit(process, env=os.environ | address) as driver:
        wait_until(Path("job/run/checkpoint/last.ckpt").exists, 200)
        driver.send_signal(signal.SIGKILL)
    assert not Path("job/run/best.pt").exists()
    for job in ("job", "calm"):
        command(*words, f"--out={job}", "--resume")
    found, expected = (parquet.read_table(f"{job}/predictions.parquet") for job in ("job", "calm"))
    assert found.equals(expected)
    assert Run.open("job/run").metrics["test_accuracy"] > 0.7


@pytest.mark.slow
def test_a_module_that_a_worker_lacks_is_named_with_the_way_to_send_it(
    graph, two_cpus, monkeypatch
):
    Path("hidden").mkdir()
    Path("models.py").rename("hidden/only_here.py")
    monkeypatch.setattr(sys, "path", [*sys.path, "hidden"])
    monkeypatch.setitem(sys.modules, "only_here", None)
    del sys.modules["only_here"]
    with pytest.raises(RaygraphError, match=r"No module named 'only_here'.*--working-dir"):
        raygraph.train(graph, "run", "only_here:Net", runtime="ray", epochs=1)


def test_a_cached_layer_reads_each_batchs_own_edges(graph):
    def gcn(in_channels, out_channels, cached):
        return GCN(in_channels, 8, 2, out_channels, cached=cached)

    runs = (
        raygraph.train(graph, f"run-{n}", gcn, model_args={"cached": n == 0}, epochs=2)
        for n in (0, 1)
    )
    torch.testing.assert_close(*(run.model().state_dict() for run in runs), rtol=0, atol=0)


def test_pygs_mlp_needs_no_sizes(graph):
    assert raygraph.train(graph, "run", "MLP", epochs=1).model().net.num_layers == 3


def test_a_models_code_includes_what_it_imports_from_beside_it(monkeypatch):
    Path("whole.py").write_text("from part import WIDTH\n\n\ndef net():\n    return WIDTH\n")
    digests = []
    for part in ("WIDTH = 1", "WIDTH = 1\nUNUSED = 2", "WIDTH = 200"):
        Path("part.py").write_text(part)
        for name in ("whole", "part"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        digests.append(Factory.of("whole:net").digest())
    assert digests[0] == digests[1] != digests[2]
