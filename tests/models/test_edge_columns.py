"""The stock models with the weights and kinds of edges."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from raygraph import Graph, NodeWise, Pipeline, RaygraphError, train
from raygraph.inference import forward, incoming
from raygraph.models.attributed import Attributed
from raygraph.models.edge_inputs import EdgeValues
from tests.graphs import write_table
from tests.inference.runs import assert_same, matrix, untrained

each_model = pytest.mark.parametrize("model", ["sage", "gcn", "gat"])
BOTH = {"edge_weight": "w", "edge_kind": "kind"}


def tables(count=60):
    """With loops, repeats, zero weights, edges without a kind, and isolated nodes."""
    rng = np.random.default_rng(0)
    nodes = {"id": range(count), "x": rng.normal(size=(count, 5)).tolist()}
    src, dst = rng.integers(count - 4, size=(2, 6 * count))
    kinds = rng.choice(["a", "b", "c", None], len(src)).tolist()
    edges = {"src": src, "dst": dst, "w": rng.integers(4, size=len(src)) / 2, "kind": kinds}
    return pa.table(nodes | {"label": np.arange(count) % 3}), pa.table(edges)


def predicted(run, folder, **options):
    run.predict(folder / "out", probabilities=True, **options)
    return parquet.read_table(folder / "out")


CONVS = {
    "sage": lambda: SAGEConv(5, 8),
    "gcn": lambda: GCNConv(5, 8),
    "gat": lambda: GATConv(5, 2, heads=4, residual=True),
}


@each_model
def test_a_whole_weight_is_so_many_edges_in_pygs_layer(model):
    torch.manual_seed(0)
    x, edges = torch.randn(30, 5, requires_grad=True), torch.randint(28, (2, 150))
    edges, weights = edges[:, edges[1].argsort()], torch.randint(4, (150,))
    layer = Attributed(conv := CONVS[model](), 0)
    values = EdgeValues(weights.float().numpy(), np.zeros(150, np.int64))
    outs = (
        layer(x, x, layer.lay_out(edges, values, 30, 30)),
        conv(x, edges.repeat_interleave(weights, 1)),
    )
    found, expected = (
        (out, torch.autograd.grad(out.sin().sum(), [x, *conv.parameters()])) for out in outs
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def typed_graph(folder):
    nodes, edges = tables()
    write_table(folder / "a", nodes)
    write_table(folder / "b", nodes.drop(["label"]))
    write_table(folder / "ab", edges.set_column(3, "kind", [np.arange(len(edges)) % 3 * 10]))
    write_table(folder / "aa", edges.select(["src", "dst"]))
    schema = (
        "{nodes: {a: a, b: b}, edges: [{file: ab, from: a, to: b}, {file: aa, from: a, to: a}]}"
    )
    return Graph.from_schema(write_table(folder / "schema", schema), folder / "graph")


@each_model
@pytest.mark.parametrize("is_typed", [False, True])
def test_exact_inference_is_trainings_pass_on_the_whole(tmp_path, monkeypatch, model, is_typed):
    monkeypatch.setattr(forward, "_NODES_PER_BLOCK", 7)
    monkeypatch.setattr(incoming, "_EDGES_PER_CHUNK", 5)
    graph = typed_graph(tmp_path) if is_typed else Graph.from_tables(*tables(), tmp_path / "graph")
    run = untrained(graph, tmp_path / "run", model=model, hidden=8, **BOTH)
    found = predicted(run, tmp_path)
    whole = NodeWise(num_auxiliary_nodes=120, eps=1e-8)
    with Pipeline(graph, whole).prepare("all", runtime="local") as pipeline, torch.no_grad():
        (batch,) = pipeline.loader("all")
        order = run.model().nodes_of(batch).n_id[:60].argsort()
        expected = run.model()(batch).softmax(1)[order]
    torch.testing.assert_close(matrix(found["probabilities"]), expected, rtol=1e-4, atol=1e-5)
    assert_same(run.score([5, 59], probabilities=True), found.take([5, 59]))


@each_model
def test_new_edges_and_another_graph_keep_the_kinds_apart_by_name(tmp_path, model):
    nodes, edges = tables()
    first = Graph.from_tables(nodes, edges, tmp_path / "first")
    run = untrained(first, tmp_path / "run", model=model, hidden=8, **BOTH)
    new = {
        "src": [58, 1, 2, 2],
        "dst": [1, 7, 2, 9],
        "w": [3, 0.5, 2, 1],
        "kind": [*"cb", "A", None],
    }
    more = pa.concat_tables([pa.table(new), edges])  # "A" sorts first, and moves the others.
    second = Graph.from_tables(nodes, more, tmp_path / "second", like=first)
    expected = predicted(run, tmp_path, graph=second)
    assert_same(run.score(range(60), edges=new, probabilities=True), expected)
    assert_same(predicted(run, tmp_path, graph=second, inference="batches"), expected)
    with pytest.raises(RaygraphError, match='no column "w"'):
        run.score([1], edges={"src": [58], "dst": [1], "kind": ["a"]})
    with pytest.raises(RaygraphError, match="0 or more, and one is -1"):
        run.score([1], edges={"src": [58], "dst": [1], "w": [-1], "kind": ["a"]})
    without = Graph.from_tables(nodes, edges.drop(["kind"]), tmp_path / "without")
    with pytest.raises(RaygraphError, match='needs the edges\' "kind" as strings'):
        run.predict(tmp_path / "out", graph=without)


@each_model
@pytest.mark.parametrize("flag", BOTH)
def test_a_label_that_only_the_column_tells_is_learned(tmp_path, capsys, model, flag):
    """Each node has a neighbour of each colour, and takes that of the one that matters."""
    colour = np.random.default_rng(0).integers(2, size=300)
    nodes = {
        "id": range(900),
        "x": np.r_[np.zeros(300), 2 * colour - 1, 1 - 2 * colour],
        "label": [*colour, *[None] * 600],
    }
    values = {"w": [9.0] * 300 + [1.0] * 300, "kind": ["friend"] * 300 + ["foe"] * 300}
    edges = {"src": range(300, 900), "dst": [*range(300)] * 2, BOTH[flag]: values[BOTH[flag]]}
    graph = Graph.from_tables(nodes, edges, tmp_path / "graph", directed=True)
    settings = {"epochs": 25, "hidden": 16, "layers": 2}
    assert train(graph, tmp_path / "blind", model, **settings).metrics["test_accuracy"] < 0.7
    assert "`edge_weight` or `edge_kind`" in capsys.readouterr().err
    run = train(graph, tmp_path / "run", model, **settings, **{flag: BOTH[flag]})
    assert run.metrics["test_accuracy"] == 1
    assert "do not use" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("values", "flags", "message"),
    [
        ([1.0, -2.0], {"edge_weight": "v"}, "one is -2.0"),
        ([1.0, None], {"edge_weight": "v"}, "one is missing"),
        (["a", "b"], {"edge_weight": "v"}, "holds strings"),
        ([[1, 2], [3, 4]], {"edge_kind": "v"}, "has a list"),
        (range(300), {"edge_kind": "v"}, "more than 256"),
        ([1, 2], {"edge_kind": "w"}, r"no column \"w\" for `edge_kind`. They have \['v'\]"),
        ([1, 2], {"edge_kind": "v", "model": "GIN"}, "`edge_kind` is for the models"),
    ],
)
def test_a_column_that_will_not_do_is_refused(tmp_path, values, flags, message):
    edges = {"src": [0] * len(values), "dst": [1] * len(values), "v": values}
    graph = Graph.from_tables(tables()[0], edges, tmp_path / "graph")
    with pytest.raises(RaygraphError, match=message):
        train(graph, tmp_path / "run", **flags)


def test_a_node_attribute_of_the_same_name_is_not_taken_for_the_weight(tmp_path):
    nodes, edges = tables()
    named = nodes.append_column("w", [np.zeros(60)])
    graphs = (
        Graph.from_tables(nodes, edges, tmp_path / "a"),
        Graph.from_tables(named, edges, tmp_path / "b", attributes=["w"]),
    )
    runs = (train(graph, f"{graph.path}-run", epochs=2, **BOTH) for graph in graphs)
    torch.testing.assert_close(*(run.model().state_dict() for run in runs), rtol=0, atol=0)


@pytest.mark.slow
def test_two_workers_train_and_predict_with_both(two_cpus, tmp_path):
    graph = Graph.from_tables(*tables(), tmp_path / "graph")
    run = train(graph, tmp_path / "run", "gat", epochs=2, workers=2, batch_size=12, **BOTH)
    assert run.model().convs[0].factors.ne(0).all()
    assert_same(predicted(run, tmp_path, workers=2), predicted(run, tmp_path, runtime="local"))
