"""What the server does with a request. tests/test_serve.py has it over HTTP."""

import hashlib
import json

import pandas as pd
import pytest

import raygraph
from raygraph import Graph
from raygraph.api.answering import Answering, Served
from tests.graphs import generated_tables
from tests.tasks.labels.parts import chains, ratings
from tests.tasks.labels.store_of_orders import schema, tables
from tests.tasks.links.shop import shop

ROW = {"id": 900, "features": [0.5] * 8}
QUICK = {"epochs": 1, "runtime": "local"}


def serving(run, **how):
    usual = {"graph": None, "model": None, "threshold": None, "token": None, "max_nodes": 250_000}
    return Answering(Served(run=run.path, **usual | how))


def asked(server, body):
    answer = server.answer(body if isinstance(body, bytes) else json.dumps(body).encode())
    return answer.status, json.loads(answer.body)


def as_json(table):
    return 200, json.loads(json.dumps(table.to_pylist(), default=str))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return raygraph.run(*generated_tables(tmp_path_factory.mktemp("tables"), 600), **QUICK)


@pytest.fixture(scope="module")
def server(run):
    return serving(run)


def test_nodes_with_new_rows(server, run):
    body = {"ids": [900, 3], "nodes": [ROW], "edges": [{"src": 900, "dst": 3}]}
    new = {name: [value] for name, value in ROW.items()}
    assert asked(server, body) == as_json(run.score([900, 3], new, {"src": [900], "dst": [3]}))
    assert asked(server, {"ids": [], "nodes": [], "edges": []}) == (200, [])


def test_edges_and_graphs():
    run = raygraph.run(None, edges := ratings(timed=True), edge_label="good", **QUICK)
    new = edges[:2].drop(columns="good")
    assert asked(serving(run), {"edges": new.to_dict("records")}) == as_json(run.score(edges=new))
    nodes, edges, graphs = chains()
    run = raygraph.run(nodes, edges, graphs=graphs, **QUICK)
    nodes = nodes[nodes.graph == 0].assign(graph=-1)
    edges = edges[edges.src.isin(nodes.id)]
    body = {"ids": [-1], "nodes": nodes.to_dict("records"), "edges": edges.to_dict("records")}
    assert asked(serving(run), body) == as_json(run.score([-1], nodes, edges))


def test_a_target_with_a_time_and_a_new_row():
    run, when = raygraph.run(schema=schema(tables()), **QUICK), "2026-08-01"
    order = {"id": 9999, "customer": 7, "date": "2026-07-31", "shop": "y"}
    answer = asked(serving(run), {"ids": [7], "time": when, "nodes": {"orders": [order]}})
    assert answer == as_json(run.score([7], {"orders": pd.DataFrame([order])}, time=when))
    assert answer != as_json(run.score([7], time=when))


def test_a_sources_best_links(tmp_path):
    run = raygraph.train(shop(tmp_path), tmp_path / "run", task="link", top=3, **QUICK)
    rows, server = run.predictions(runtime="local").to_pylist(), serving(run)
    best = [row | {"score": pytest.approx(row["score"], 1e-4)} for row in rows[3:6]]
    assert asked(server, {"ids": [rows[3]["src"]]}) == (200, best)
    assert asked(server, {"ids": [rows[3]["src"]], "top": 1}) == (200, best[:1])
    for top, status in ((10**9, 413), (0, 422), ("3", 422), ([3], 422)):
        assert asked(server, {"ids": [rows[3]["src"]], "top": top})[0] == status


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "not JSON"),
        (b"\xff\xfe\xfd", 400, "not JSON"),
        (b"[" * 100_000, 400, "not JSON"),
        ([1], 400, 'a list of "ids"'),
        ({"ids": [1], "node": []}, 400, 'has "node"'),
        ({"ids": [1], "nodes": "nodes.csv"}, 400, "must be a list of rows"),
        ({"ids": [1], "nodes": {"user": "nodes.csv"}}, 400, "must be a list of rows"),
        ({"ids": [1], "nodes": [{"id": 1}, {"id": "a"}]}, 400, "is no table"),
        ({"ids": [1], "nodes": [{"id": {"a": 1}}]}, 400, "must be a value"),
        ({"ids": [[1], [2]]}, 400, "numbers or strings"),
        ({"ids": [1], "nodes": {"user": [ROW]}}, 422, "node table"),
        ({"ids": [901]}, 422, 'no node "901"'),
        ({"ids": [1 << 70]}, 422, "Cannot use the ids"),
        ({"ids": [1], "top": 3}, 422, "link"),
        ({"ids": [1], "time": 3}, 422, "time"),
        ({"ids": [1], "probabilities": "yes"}, 422, "probabilities"),
        ({"ids": [1], "nodes": [{"id": 1}]}, 422, 'no column "features"'),
        ({"ids": [1], "nodes": [ROW | {"features": [1e300] * 8}]}, 422, "not a finite"),
        ({"ids": [1], "edges": [{"src": 1, "dst": 901}]}, 422, 'no node "901"'),
        ({"ids": list(range(1001))}, 413, "more than 1,000 ids"),
        ({"ids": [1], "nodes": [{str(key): 1} for key in range(4000)]}, 413, "4,000 columns"),
        (b" " * (1 + (1 << 20)), 413, "more than 1,048,576 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_its_cause(server, body, status, cause):
    found, answer = asked(server, body)
    assert (found, cause in answer["error"]) == (status, True), answer
    assert asked(server, {"ids": [1]})[0] == 200


@pytest.mark.parametrize("model", ["auto", "trees", "gcn"])
def test_a_request_beside_a_hub_is_refused(model):
    nodes = {"id": range(402), "x": [n % 7 for n in range(402)], "label": [0, 1, 1] * 134}
    edges = {"src": [0] * 399 + [400], "dst": [*range(1, 400), 401]}
    run = raygraph.run(
        nodes, edges, model=model, **QUICK | {"epochs": None if model == "trees" else 1}
    )
    server = serving(run, max_nodes=100)
    status, answer = asked(server, {"ids": [5]})
    assert (status, "the limit is 100" in answer["error"]) == (413, True)
    assert asked(server, {"ids": [400]}) == as_json(run.score([400]))


def test_who_is_refused(server, run):
    def status(server, method="POST", **headers):
        return getattr(server.refusal(method, headers.get), "status", None)

    assert status(server, host="localhost:8000") is status(server, host="[::1]") is None
    assert status(server, host="example.test:8000") == 403
    assert status(server, "GET", host="127.0.0.1") == 405
    guarded = serving(run, token=hashlib.sha256(b"secret").hexdigest())
    assert status(guarded, host="localhost") == status(guarded, authorization="Bearer no") == 401
    assert status(guarded, host="example.test", authorization="Bearer secret") is None


def test_a_newer_graph_is_taken_and_a_wrong_one_is_not(run, tmp_path):
    nodes, edges = generated_tables(tmp_path, 600)
    Graph.from_tables(nodes, edges, place := tmp_path / "graph", like=run)
    server = serving(run, graph=str(place))
    assert asked(server, {"ids": [650]})[0] == 422
    Graph.from_tables(*generated_tables(tmp_path, 700), place, like=run, overwrite=True)
    server.refresh()
    assert (answer := asked(server, {"ids": [650]})) == as_json(run.score([650], graph=place))
    other = {"id": [1, 2], "x": [1.0, 2.0]}, {"src": [1], "dst": [2]}
    Graph.from_tables(*other, place, overwrite=True)
    server.refresh()
    assert asked(server, {"ids": [650]}) == answer
