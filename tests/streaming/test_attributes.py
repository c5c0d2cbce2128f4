"""Times and other attributes: what batches call them, and the word that they go unused."""

import pytest
import torch

import raygraph
from raygraph import Graph, Links, Neighbors, Pipeline
from tests.graphs import typed_data, write_table


@pytest.fixture
def timed(tmp_path):
    ids = list(range(20))
    nodes = {"id": ids, "size": ids, "label": ["a", "b"] * 10, "time": [100 + i for i in ids]}
    edges = {"src": ids[1:], "dst": ids[:-1], "time": ids[1:], "kind": ["x"] * 19}
    tables = write_table(tmp_path / "nodes", nodes), write_table(tmp_path / "edges", edges)
    return Graph.from_tables(*tables, tmp_path / "graph", directed=True)


@pytest.mark.parametrize("attributes", [None, ["time"], ["edge_time"]])
def test_a_time_in_both_tables_gives_time_and_edge_time(timed, attributes):
    with Pipeline(timed, attributes=attributes).prepare(["all"], runtime="local") as pipeline:
        (batch,) = pipeline.loader("all")
    expected = {"time": batch.n_id + 100, "edge_time": batch.n_id[batch.edge_index[0]]}
    found = {name: batch[name] for name in expected if name in batch}
    torch.testing.assert_close(found, {name: expected[name] for name in attributes or expected})


def test_stock_training_names_what_it_does_not_use(timed, tmp_path, capsys):
    raygraph.train(timed, tmp_path / "run", "sage", epochs=1).predict(tmp_path / "out")
    ignored, unused = (line for line in capsys.readouterr().err.splitlines() if "Warning" in line)
    assert """do not use the edges' "kind". They take a column""" in unused
    assert """ignores the nodes' "time", the edges' "time", so""" in ignored
    assert 'NeighborLoader(time_attr="time")' in ignored


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batching": Neighbors()}, 'NeighborLoader(time_attr="time")'),
        ({"batching": Links()}, 'pass Links(time_attr="time")'),
        ({"batching": Links(time_attr="time")}, None),
        ({"attributes": ["x", "time"]}, None),
    ],
)
def test_a_pipeline_says_that_it_reads_the_future(timed, capsys, options, expected):
    Pipeline(timed, **options).prepare(runtime="local").close()
    said = capsys.readouterr().err
    assert expected in said if expected else "Warning" not in said


def test_a_node_type_has_its_own_count(tmp_path):
    graph = Graph.from_pyg(typed_data(), tmp_path)
    authors = graph.of_type("author")
    assert (graph.num_nodes, authors.num_nodes, len(authors.node_ids)) == (81, 30, 30)
