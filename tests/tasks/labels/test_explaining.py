"""A prediction's causes are the planted ones, and taking one away does what was said."""

import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet

import raygraph
from raygraph import Graph
from raygraph.errors import InputError
from tests.tasks.labels.accounts import QUICK, accounts, neighbours
from tests.tasks.labels.parts import chains, ratings
from tests.tasks.labels.store_of_orders import schema, tables

NODES, EDGES = accounts()
FLAGGED = set(NODES.id[NODES.flag == 1])
FLAGS_BESIDE = {id: neighbours(EDGES, id) & FLAGGED for id in NODES.id}
YOUNG = [id for id in NODES.id[NODES.age < 170] if not FLAGS_BESIDE[id]][:8]
EXPOSED = [id for id in NODES.id[NODES.age > 300] if len(FLAGS_BESIDE[id]) == 1][:8]


@pytest.fixture(scope="module", params=["auto", "trees", "sage"])
def run(request):
    return raygraph.run(NODES, EDGES, model=request.param, **QUICK | more(request.param))


def more(model):
    return {"epochs": None, "hidden": None} if model == "trees" else {"epochs": 40}


def firsts(causes):
    return causes.to_pandas().groupby("id", sort=False).head(1).set_index("id")


def test_the_planted_causes_come_first(run):
    found = firsts(run.explain(YOUNG + EXPOSED))
    assert list(found.index) == YOUNG + EXPOSED
    assert sum(found.cause[id] == "age" and found.effect[id] > 0 for id in YOUNG) >= 7
    assert sum({found.cause[id]} == FLAGS_BESIDE[id] for id in EXPOSED) >= 7


def test_without_a_cause_a_score_falls_by_its_effect(run, tmp_path):
    def probability(id, **how):
        return run.score([id], **how)["probability"][0].as_py()

    first = run.explain(YOUNG[:1]).to_pylist()[0]
    row = NODES[NODES.id == first["id"]].assign(**{first["cause"]: np.nan})
    fall = probability(first["id"]) - probability(first["id"], nodes=row)
    assert (first["kind"], fall) == ("column", pytest.approx(first["effect"], abs=1e-5))

    first = run.explain(EXPOSED[:1]).to_pylist()[0]
    others = EDGES[~EDGES.isin([first["id"], first["cause"]]).all(axis=1)]
    graph = Graph.from_tables(NODES, others, tmp_path / "graph", like=run)
    fall = probability(first["id"]) - probability(first["id"], graph=graph)
    assert (first["kind"], fall) == ("neighbour", pytest.approx(first["effect"], abs=1e-5))


def test_the_command_writes_the_same_rows(run, tmp_path, command, refusal):
    pd.DataFrame({"id": EXPOSED[:2]}).to_csv(ids := tmp_path / "ids.csv", index=False)
    assert "causes to" in command("explain", run.path, "--nodes", ids, "--out", tmp_path / "why")
    assert parquet.read_table(tmp_path / "why").to_pylist() == run.explain(EXPOSED[:2]).to_pylist()
    assert "ids.csv" in refusal("explain", run.path, "--nodes", ids, "--out", ids)
    with pytest.raises(InputError, match="nobody"):
        run.explain(["nobody"])
    assert run.explain([]).num_rows == 0


def test_one_value_of_many_is_found():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 60))
    nodes = pd.DataFrame({"id": range(600), "features": list(x), "label": x[:, 41] + 0.1 * x[:, 2]})
    edges = {"src": range(599), "dst": range(1, 600)}
    run = raygraph.run(nodes, edges, model="trees", runtime="local")
    found = firsts(run.explain(ids := np.flatnonzero(abs(x[:, 41]) > 1.5)[:5]))
    assert list(found.cause) == ["features[41]"] * 5
    np.testing.assert_allclose(found.effect, x[ids, 41], atol=0.7)


@pytest.mark.parametrize("timed", [False, True])
def test_an_edge_by_its_ends(timed):
    edges = ratings(nodes=250, timed=timed)
    run = raygraph.run(
        None, edges, edge_label="good", **QUICK, **{"label_delay": 0} if timed else {}
    )
    rows = np.argsort(edges.time)[-6:].tolist() if timed else list(range(6))
    found, whole = firsts(run.explain(rows)), run.predictions()["probability"].to_numpy()
    assert list(found.cause) == [f"dst:{edges.dst[row]}" for row in rows]
    assert list(found.effect > 0) == [edges.dst[row] % 2 == 1 for row in rows]
    if timed:  # Without times, a stored edge also hides its fold's labels.
        stranger = edges.iloc[rows[:1]].assign(dst=10**6)
        alone = run.score(edges=stranger)["probability"][0].as_py()
        assert whole[rows[0]] - alone == pytest.approx(found.effect[rows[0]], abs=0.02)
    with pytest.raises(InputError, match="rows from 0 to 1,199"):
        run.explain([1200])


def test_a_graph_by_its_nodes():
    nodes, edges, graphs = chains()
    run = raygraph.run(nodes, edges, graphs=graphs, **QUICK)
    id = int(graphs.label.idxmax())
    first = next(row for row in run.explain([id]).to_pylist() if row["kind"] == "neighbour")
    rest = nodes[(nodes.graph == id) & (nodes.id != int(first["cause"]))].assign(graph=-1)
    among = edges[edges.src.isin(rest.id) & edges.dst.isin(rest.id)]
    whole, less = run.score([id]), run.score([-1], rest, among)
    fall = whole["prediction"][0].as_py() - less["prediction"][0].as_py()
    assert fall == pytest.approx(first["effect"], abs=1e-4)
    assert fall > 0.3


def test_a_target_by_its_earlier_rows(tmp_path):
    given, when = tables(), pd.Timestamp("2026-05-01")
    run = raygraph.run(schema=schema(given), epochs=2, runtime="local")
    orders = given["orders"]
    id = int(orders.customer[orders.date.between("2026-04-25", "2026-04-30")].iloc[0])
    causes = run.explain([id], time=when).to_pandas()
    named = causes.cause[causes.cause.str.startswith("orders:")].str.removeprefix("orders:")
    earlier = orders[(orders.customer == id) & (orders.date <= when)]
    assert set(named.astype(int)) <= set(earlier.id)
    assert len(named)
    for cause, gone in (("orders", earlier.id), (f"orders:{named.iloc[0]}", [int(named.iloc[0])])):
        rest = {
            "orders": orders[~orders.id.isin(gone)],
            "lines": given["lines"][~given["lines"].order.isin(gone)],
        }
        graph = Graph.from_schema(schema(given | rest), tmp_path / cause[-2:], like=run)
        whole, less = (run.score([id], time=when, graph=g)["probability"][0] for g in (None, graph))
        (effect,) = causes.effect[causes.cause == cause]
        assert whole.as_py() - less.as_py() == pytest.approx(effect, abs=0.02)
