"""Hidden rows on actors: the same answer for any workers and nodes, also after a loss."""

import os
import signal

import pytest
from pyarrow import parquet

from raygraph import Graph
from raygraph.inference import whole
from raygraph.runtime.ray import hidden
from tests.clusters import processes_of, three_nodes
from tests.graphs import typed_data
from tests.inference.runs import assert_same, untrained

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with three_nodes(folder := tmp_path_factory.mktemp("nodes")):
        yield folder


@pytest.mark.parametrize("model", ["sage", "gcn", "gat"])
@pytest.mark.parametrize("typed", [False, True])
def test_three_nodes_give_the_local_answer(cluster, numbered, tmp_path, monkeypatch, model, typed):
    monkeypatch.setattr(whole, "_NODES_PER_PIECE", 45)
    graph = Graph.from_pyg(typed_data(), tmp_path / "graph") if typed else numbered
    run = untrained(graph, tmp_path / "run", model=model, hidden=8)
    local = run.predict(tmp_path / "local", runtime="local", probabilities=True)
    on_ray = run.predict(f"{tmp_path}/parts/", runtime="ray", workers=3, probabilities=True)
    assert_same(parquet.read_table(tmp_path / "parts"), parquet.read_table(tmp_path / "local"))
    assert on_ray == pytest.approx(local, rel=1e-4)
    assert len(list(cluster.glob("cache-*/rows"))) == 3
    assert not list(cluster.glob("cache-*/rows/*"))


def test_a_lost_host_costs_only_time(cluster, numbered, tmp_path, monkeypatch, capsys):
    run, drop, killed = untrained(numbered, tmp_path / "run"), hidden.HostedRows.drop, []

    def kill_once(self, prefix):
        drop(self, prefix)
        if prefix == "layer0-" and not killed:
            killed.append(processes_of("RowsActor")[-1])
            os.kill(killed[0], signal.SIGKILL)

    monkeypatch.setattr("raygraph.runtime.workers._BYTES_WORTH_A_WORKER", 0)
    monkeypatch.setattr(hidden.HostedRows, "drop", kill_once)
    for runtime in ("ray", "local"):
        run.predict(tmp_path / runtime, runtime=runtime, probabilities=True)
    assert "was lost. Starting again" in capsys.readouterr().err
    assert_same(parquet.read_table(tmp_path / "ray"), parquet.read_table(tmp_path / "local"))
