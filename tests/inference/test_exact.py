"""The file and `score` are a plain forward pass over the whole graph."""

import numpy as np
import pytest
import torch
from pyarrow import parquet
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from raygraph import Graph, RaygraphError
from raygraph.inference import forward, halves, incoming, whole
from raygraph.inference.device_rows import CopiedRows
from raygraph.kernels.csr import CSR
from raygraph.models.inputs import Standardized
from raygraph.store import row_files
from tests.graphs import NUM_NODES, numbered_data, typed_data
from tests.inference.runs import assert_same, matrix, plain_forward, untrained

EXTRAS = {"probabilities": True, "embeddings": True}


def plain_data(width=2):
    """Directed, with repeats, isolated nodes, a hub, and loops of which one is there twice."""
    data = numbered_data()
    hub = torch.stack([torch.arange(150), torch.full((150,), 7)])
    data.edge_index = torch.cat([data.edge_index, hub, torch.tensor([[7, 9, 199]] * 2)], 1)
    del data.edge_attr
    data.x = torch.randn(NUM_NODES, width, generator=torch.Generator().manual_seed(0)) * 50
    if not width:
        del data.x
        data.num_nodes = NUM_NODES
    return data


CASES = {
    "widening": (plain_data, {}),
    "narrowing": (lambda: plain_data(40), {"layers": 2}),
    "one layer": (plain_data, {"layers": 1}),
    "residual": (plain_data, {"layers": 4, "residual": True}),
    "degrees": (lambda: plain_data(0), {"node_features": "degree"}),
    "embeddings": (lambda: plain_data(0), {}),
    "typed": (typed_data, {"layers": 3}),
    "typed, one layer": (typed_data, {"layers": 1, "node_features": "embedding"}),
}


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(whole, "_NODES_PER_PIECE", 64)
    monkeypatch.setattr(forward, "_NODES_PER_BLOCK", 24)
    monkeypatch.setattr(incoming, "_EDGES_PER_CHUNK", 37)


def assert_is_the_forward_pass(table, run, data, rows=slice(None)):
    probabilities, hidden = (each[rows] for each in plain_forward(run, data))
    assert probabilities.std(0).min() > 1e-4
    torch.testing.assert_close(matrix(table["probabilities"]), probabilities, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(matrix(table["embedding"]), hidden, rtol=1e-4, atol=1e-4)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("model", ["sage", "gcn", "gat"])
@pytest.mark.parametrize("case", CASES)
def test_the_file_and_score_are_the_plain_forward_pass(tmp_path, case, model):
    data, flags = CASES[case][0](), CASES[case][1]
    graph = Graph.from_pyg(data, tmp_path / "graph", partitions=3)
    run = untrained(graph, tmp_path / "run", model=model, hidden=8, **flags)
    run.predict(tmp_path / "out", **EXTRAS)
    assert_is_the_forward_pass(parquet.read_table(tmp_path / "out"), run, data)
    asked = [49, 7, 0, 7, 9]
    scored = run.score(torch.tensor(asked), **EXTRAS)
    assert scored["id"].to_pylist() == asked
    assert scored.schema == parquet.read_schema(tmp_path / "out")
    assert_is_the_forward_pass(scored, run, data, asked)
    assert not (tmp_path / "graph/plans").exists()


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("model", ["sage", "gcn", "gat"])
@pytest.mark.parametrize(("case", "largest"), [("widening", 0), ("narrowing", 1e9), ("typed", 1e9)])
def test_rows_that_are_copied_as_to_a_gpu(tmp_path, monkeypatch, case, largest, model):
    data, flags = CASES[case][0](), CASES[case][1]
    run = untrained(
        Graph.from_pyg(data, tmp_path / "graph"), tmp_path / "run", model=model, **flags
    )
    rows = CopiedRows(torch.device("cpu"), largest)
    monkeypatch.setattr(forward, "rows_on", lambda _: rows)
    run.predict(tmp_path / "out", **EXTRAS)
    assert_is_the_forward_pass(parquet.read_table(tmp_path / "out"), run, data)
    assert not rows._tables


@pytest.mark.parametrize("conv", [SAGEConv(8, 8), GCNConv(8, 8), GATConv(8, 2, heads=4)], ids=repr)
def test_a_layers_sums_are_made_on_the_device(conv):
    """torch's "meta" device has no values, so nothing there can have come by way of the host."""
    split, on = halves.HALVES[type(conv)](conv.to("meta")), CopiedRows(torch.device("meta"), 1e9)
    x, ones = torch.zeros(3, 8, device="meta"), torch.ones(3, 1, device="meta")
    with torch.inference_mode():
        sent = {
            k: np.zeros(v.shape, np.float32) for k, v in split.send(x, lambda: (ones, ones)).items()
        }
        graph = CSR(np.array([0, 2, 2, 3]), np.array([1, 2, 2]))
        edges = incoming.Incoming(np.arange(3), graph, lambda name, ids: (sent[name], ids), on)
        out = split.receive(x, edges, lambda: (ones, ones))
    assert (out.is_meta, out.shape) == (True, (3, 8))


@pytest.mark.parametrize("model", ["sage", "gcn", "gat"])
def test_the_order_of_the_rows_and_the_partitions_change_nothing(tmp_path, model):
    data, rng = plain_data(), np.random.default_rng(0)
    found = []
    for number, layout in enumerate([{"partitions": 1}, {"partitions": 4, "layout": "metis"}]):
        nodes, edges = rng.permutation(NUM_NODES), rng.permutation(data.num_edges)
        tables = (
            {"id": nodes, "features": list(data.x.numpy()[nodes]), "label": nodes % 3},
            dict(zip(("src", "dst"), data.edge_index.numpy()[:, edges], strict=True)),
        )
        graph = Graph.from_tables(*tables, tmp_path / str(number), **layout)
        run = untrained(graph, tmp_path / f"run{number}", model=model)
        run.predict(tmp_path / "out", probabilities=True)
        found.append(parquet.read_table(tmp_path / "out"))
        assert found[-1]["id"].to_pylist() == nodes.tolist()
    assert_same(*(table.sort_by("id") for table in found))


def test_a_narrowing_layer_multiplies_first_and_a_hub_comes_in_chunks(tmp_path, monkeypatch):
    sums, bag_sums = [], incoming.bag_sums

    def noting(rows, places, offsets):
        sums.append((rows.shape[1], len(places)))
        return bag_sums(rows, places, offsets)

    monkeypatch.setattr(incoming, "bag_sums", noting)
    monkeypatch.setattr(incoming, "_EDGES_PER_CHUNK", 100)
    graph = Graph.from_pyg(plain_data(40), tmp_path / "graph")
    untrained(graph, tmp_path / "run", hidden=8).predict(tmp_path / "out")
    assert {width for width, _ in sums} == {8, 3}
    assert max(edges for _, edges in sums) == 100


def test_a_model_without_layers_to_offer_predicts_from_batches(
    numbered, tmp_path, monkeypatch, capsys
):
    run = untrained(numbered, tmp_path / "run", eval_batch_size=20)
    run.predict(tmp_path / "asked", inference="batches")
    run.predict(tmp_path / "exact")
    assert "does not offer" not in capsys.readouterr().err
    monkeypatch.delitem(halves.HALVES, SAGEConv)
    run.predict(tmp_path / "given")
    assert "So it predicts from batches" in capsys.readouterr().err
    asked, exact, given = (parquet.read_table(tmp_path / n) for n in ("asked", "exact", "given"))
    assert given.equals(asked)
    assert not given.equals(exact)
    with pytest.raises(RaygraphError, match="does not offer its layers"):
        run.score([0])


def test_no_row_stays_on_disk_and_a_dead_process_leaves_none_for_long(
    numbered, tmp_path, monkeypatch
):
    monkeypatch.setenv("RAYGRAPH_CACHE", str(tmp_path / "cache"))
    (tmp_path / "cache/rows/raygraph-scratch-dead").mkdir(parents=True)
    (tmp_path / "cache/rows/raygraph-scratch-dead/0-nodes0-input").write_text("rows")
    alive = row_files.RowFolder()
    alive.files.put("kept", 1, 0, np.ones((1, 2)))
    untrained(numbered, tmp_path / "run").predict(tmp_path / "out")
    assert alive.files.gather("kept", 1, np.zeros(1))[0].tolist() == [[1, 1]]
    alive.close()
    assert list((tmp_path / "cache/rows").iterdir()) == []


@pytest.mark.parametrize("inference", ["exact", "batches"])
def test_an_output_that_is_not_finite_is_named(tmp_path, inference):
    data = plain_data()
    data.x[198] = torch.inf
    run = untrained(Graph.from_pyg(plain_data(), tmp_path / "graph"), tmp_path / "run", layers=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Standardized, "forward", lambda _, nodes, rows: data.x[nodes.n_id[:rows]])
        with pytest.raises(RaygraphError, match="the node in row 199 is not finite"):
            run.predict(tmp_path / "out", inference=inference)
        with pytest.raises(RaygraphError, match='the node "198" is not finite'):
            run.score([3, 198])
    assert not (tmp_path / "out").exists()
