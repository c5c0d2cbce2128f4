"""jobs/serve.py, over HTTP on the loopback address."""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest

import raygraph
from tests.clusters import ended_at_exit, wait_until
from tests.conftest import ROOT
from tests.graphs import generated_tables

pytestmark = pytest.mark.slow
ROW = {"id": 900, "features": [0.5] * 8}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    graph = raygraph.Graph.from_tables(*generated_tables(folder, 600), folder / "graph")
    return raygraph.train(graph, folder / "run", epochs=2, runtime="local")


@pytest.fixture(scope="module")
def ask(run, two_cpus):
    def ask(body, method="POST"):
        connection = HTTPConnection("127.0.0.1", 8000, timeout=60)
        connection.request(method, "/", body if isinstance(body, bytes) else json.dumps(body))
        response = connection.getresponse()
        content = response.read()
        return response.status, json.loads(content) if content[:1] in b"[{" else content

    def is_up():
        assert server.poll() is None
        with suppress(OSError):
            return ask({"ids": []})[0] == 200

    with socket.create_server(("127.0.0.1", 8000)):  # Fails if that port is somebody else's.
        pass
    serve = Path(sys.executable).with_name("serve")
    words = [serve, "run", "--address", two_cpus, "jobs.serve:build", f"run={run.path}"]
    with ended_at_exit(words, cwd=ROOT) as server:
        wait_until(is_up, 200)
        yield ask


def about(table):
    return [row | {"score": pytest.approx(row["score"], 1e-4)} for row in table.to_pylist()]


def test_it_answers_as_score_does(ask, run):
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(ask, ({"ids": [id, 3]} for id in range(24))))
    for id, (status, rows) in enumerate(answers):
        assert (status, rows) == (200, about(run.score([id, 3])))
    status, rows = ask({"ids": [900], "nodes": [ROW], "edges": [{"src": 900, "dst": 3}]})
    new = {name: [value] for name, value in ROW.items()}
    assert (status, rows) == (200, about(run.score([900], new, {"src": [900], "dst": [3]})))
    assert ask({"ids": [], "nodes": [], "edges": []}) == (200, [])


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "not JSON"),
        (b"\xff\xfe\xfd", 400, "not JSON"),
        ([1], 400, 'a list of "ids"'),
        ({"ids": [1], "node": []}, 400, 'has "node"'),
        ({"ids": [1], "nodes": "nodes.csv"}, 400, "must be a list of rows"),
        ({"ids": [1], "nodes": [{"id": 1}, {"id": "a"}]}, 400, "is no table"),
        ({"ids": [1], "nodes": {"user": [ROW]}}, 422, "node table"),
        ({"ids": [901]}, 422, 'no node "901"'),
        ({"ids": [[1], [2]]}, 422, "must be integers or strings"),
        ({"ids": [1 << 70]}, 422, "Cannot use the ids"),
        ({"ids": [1], "nodes": [{"id": 1}]}, 422, 'no column "features"'),
        ({"ids": [1], "nodes": [ROW | {"features": [1e300] * 8}]}, 422, "not a finite"),
        ({"ids": [1], "edges": [{"src": 1, "dst": 901}]}, 422, 'no node "901"'),
        ({"ids": list(range(1001))}, 413, "more than 1,000 ids"),
        (b" " * (1 + (1 << 20)), 413, "more than 1,048,576 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_its_cause(ask, body, status, cause):
    found, answer = ask(body)
    assert (found, cause in answer["error"]) == (status, True), answer
    assert ask({"ids": [1]})[0] == 200


def test_only_post_is_taken(ask):
    assert ask(b"", "GET")[0] == 405
