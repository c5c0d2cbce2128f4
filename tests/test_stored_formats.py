"""What each format version wrote must keep opening. Never write these samples again."""

import json
import shutil

import pytest
from pyarrow import parquet

from raygraph import Graph, NodeWise
from raygraph.batching.executor import Threads
from raygraph.batching.plans import PlanRequest
from raygraph.store.location import Location
from raygraph.store.plan import find_plan
from tests.conftest import ROOT
from tests.graphs import stored_edges, whole


@pytest.fixture
def sample(tmp_path):
    return shutil.copytree(ROOT / "tests/samples/v1", tmp_path / "v1")


def test_graph_version_1(sample):
    graph = Graph.open(sample / "graph")
    store = graph._store
    assert (graph.node_ids.to_pylist(), graph.classes) == ([*"abcdef"], ["cat", "dog"])
    assert whole(store, store.nodes, "x").tolist() == [[i, 1 - i // 3] for i in range(6)]
    assert store.target(store.nodes).tolist() == [0, 0, 0, 1, 1, -1]
    assert [store.split(store.nodes, name).tolist() for name in store.nodes.splits] == [
        [0, 1, 3],
        [2, 4],
    ]
    assert stored_edges(store) == [(2, 0), (0, 1), (1, 2), (3, 4), (4, 5)]
    assert len(store.topology().symmetric.indices) == 10
    assert whole(store, store.edges, "time").tolist() == [30, 10, 20, 40, 50]
    kinds = store.categories(store.edges, "kind").take(whole(store, store.edges, "kind"))
    assert kinds.to_pylist() == ["likes", "knows", "knows", "likes", "knows"]


def test_plan_version_1_is_found_and_is_what_the_planner_still_makes(sample):
    store = Graph.open(sample / "graph")._store
    request = PlanRequest.of(store, NodeWise(eval_batch_size=3), "all")
    plan = find_plan(store.location / "plans", request.inputs(gpu=False))
    assert [batch["n_id"].tolist() for batch in plan.file.read([0, 1])] == [[0, 1, 2], [3, 4, 5]]
    # If this fails, the planner has changed: raise ALGORITHM_VERSION.
    assert request.build(Threads(store.topology(), 1), Location.of(sample)).digest == plan.digest


@pytest.mark.usefixtures("two_cpus")
def test_run_version_1_predicts_what_it_did(sample, command, refusal):
    out = sample / "predictions.parquet"
    expected = parquet.read_table(out).to_pydict()
    assert "Say where it is with --graph" in refusal("predict", sample / "run", "--out", out)
    command("predict", sample / "run", "--out", out, "--graph", sample / "graph")
    found = parquet.read_table(out).to_pydict()
    assert found == expected | {"score": pytest.approx(expected["score"], rel=1e-4)}
    assert json.loads((sample / "run/metrics.json").read_text())["val_nodes"] == 2
