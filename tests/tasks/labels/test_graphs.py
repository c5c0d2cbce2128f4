"""A label for each whole graph."""

import numpy as np
import pandas as pd
import pytest

import raygraph
from raygraph import Graph, NodeWise, Pipeline, RaygraphError
from tests.tasks.labels.parts import chains

NODES, EDGES, GRAPHS = chains()
SMALL = {"epochs": 2, "hidden": 8}


def test_the_trees_count_substructures_with_their_edges_kinds():
    nodes, edges, graphs = chains(1000)
    run = raygraph.run(nodes, edges, graphs=graphs[::-1], model="trees")
    board = {row["name"]: row["test"] for row in run.metrics["leaderboard"]}
    assert board["trees"] < 0.4 * board["without the graph"] < 0.4 * board["constant"]
    assert run.predictions()["id"].to_pylist() == list(range(1000))[::-1]


def test_a_network_counts_and_averages_nodes_without_features():
    graphs = GRAPHS.assign(label=NODES.groupby("graph").size() * 1.5)
    run = raygraph.run(
        NODES[["id", "graph"]], EDGES[:0], graphs=graphs, model="sage", epochs=12, lr=0.01
    )
    assert run.metrics["test_rmse"] < 0.25 * graphs.label.std()


@pytest.mark.parametrize("model", ["auto", "gat", "GIN"])
def test_a_new_graph_is_scored_as_its_stored_twin(model):
    graphs = GRAPHS.assign(heat=np.linspace(0, 1, len(GRAPHS)))
    run = raygraph.run(NODES, EDGES, graphs=graphs, model=model, **SMALL)
    exact, sizes = run.predictions()["prediction"].to_numpy(), NODES.groupby("graph").size()
    in_batches = run.predictions(inference="batches")["prediction"]
    np.testing.assert_allclose(in_batches, exact, atol=1e-4)
    chosen = [sizes.idxmax(), sizes.idxmin()]
    nodes = NODES[NODES.graph.isin(chosen)]
    found = run.score(
        np.add(chosen, 1000),
        nodes.assign(graph=nodes.graph + 1000),
        EDGES[EDGES.src.isin(nodes.id)],
        graphs=graphs.iloc[chosen].assign(id=np.add(chosen, 1000)),
    )
    assert sizes.min() == 1
    np.testing.assert_allclose(found["prediction"], exact[chosen], atol=1e-4)


def test_newer_graphs_need_no_table_of_their_own(tmp_path):
    run = raygraph.run(NODES, EDGES, graphs=GRAPHS, **SMALL)
    nodes = NODES[NODES.graph >= 200].sample(frac=1, random_state=0)
    graph = Graph.from_tables(nodes, EDGES[EDGES.src.isin(nodes.id)], tmp_path, like=run)
    found, expected = run.predictions(graph=graph), run.predictions()[200:]
    assert found["id"] == expected["id"]
    np.testing.assert_allclose(found["prediction"], expected["prediction"], atol=1e-4)
    bond = {"src": [0], "dst": [1], "bond": ["single"]}
    with pytest.raises(RaygraphError, match=r'A new edge joins the graphs "90[01]" and'):
        run.score([900], {"id": [0, 1], "graph": [900, 901], "kind": ["a", "b"]}, bond)
    with pytest.raises(RaygraphError, match='there is a graph "3" already'):
        run.score([3], {"id": [0], "graph": [3], "kind": ["a"]})


def test_a_pipelines_batches_hold_whole_graphs(tmp_path):
    graph = Graph.from_tables(NODES, EDGES, tmp_path, graphs=GRAPHS, encode="auto")
    with Pipeline(graph).prepare(runtime="local") as pipeline:
        for batch in pipeline.loader("train"):
            graphs, nodes = batch["graphs"].n_id.numpy(), batch["node"].n_id.numpy()
            members, graph_of = batch["node", "part of", "graphs"].edge_index.numpy()
            assert members.tolist() == list(range(NODES.graph.isin(graphs).sum()))
            assert graphs[graph_of].tolist() == NODES.graph[nodes].tolist()
            assert batch["node", "to", "node"].num_edges == 2 * EDGES.src.isin(nodes).sum()
    with pytest.raises(RaygraphError, match="Labelled graphs come in neighbor batches"):
        Pipeline(graph, NodeWise())


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (
            {"edges": pd.concat([EDGES[:3], pd.DataFrame({"src": [0], "dst": [len(NODES) - 1]})])},
            'row 4: this edge joins the graphs "0" and "239"',
        ),
        ({"graphs": GRAPHS[1:]}, 'graph "0" is not in .* each graph a row'),
        ({"nodes": NODES.assign(graph=NODES.graph.where(NODES.id > 0))}, '"graph" is empty'),
        ({"nodes": NODES.drop(columns="graph")}, '"graph"'),
        ({"nodes": None}, "needs .*nodes"),
        (
            {"nodes": NODES.assign(label=GRAPHS.label[NODES.graph].to_numpy())},
            '"label" alone gives the label away for its graph',
        ),
    ],
)
def test_what_is_refused(tables, message):
    with pytest.raises(RaygraphError, match=message):
        raygraph.run(**{"nodes": NODES, "edges": EDGES, "graphs": GRAPHS} | tables, model="trees")


@pytest.mark.slow
def test_a_search_and_two_workers_learn(two_cpus, tmp_path):
    nodes, edges, graphs = chains(600)
    graph = Graph.from_tables(nodes, edges, tmp_path / "graph", graphs=graphs, encode="auto")
    searched = raygraph.tune(graph, tmp_path / "search", trials=3, runtime="local", epochs=4)
    shared = raygraph.train(graph, tmp_path / "run", workers=2, epochs=4)
    assert max(run.metrics["test_rmse"] for run in (searched, shared)) < 0.5 * graphs.label.std()
    assert shared.metrics["epochs"][0]["train_nodes"] == len(
        graph._store.split(graph._store.nodes, "train")
    )
