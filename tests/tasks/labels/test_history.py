"""Aggregates in time, and scoring with rows that have just arrived."""

import numpy as np
import pandas as pd
import pytest

import raygraph
from raygraph import Graph, RaygraphError
from raygraph.inference.history import history_at, history_of
from raygraph.inference.view import GraphView
from raygraph.models.history import History
from raygraph.runtime.local import MappedFeatures
from tests.tasks.labels.store_of_orders import DAY, schema, tables

TABLES = tables()
SMALL = {"epochs": 2, "hidden": 8}


def up_to(time, given=TABLES):
    orders = given["orders"][given["orders"].date <= time]
    return given | {"orders": orders, "lines": given["lines"][given["lines"].order.isin(orders.id)]}


def view_of(graph):
    return GraphView(graph._store, MappedFeatures(graph._store))


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return Graph.from_schema(schema(TABLES), tmp_path_factory.mktemp("shop") / "g", encode="auto")


@pytest.fixture(scope="module")
def run(graph, tmp_path_factory):
    return raygraph.train(graph, tmp_path_factory.mktemp("shop") / "run", **SMALL)


def test_the_aggregates_are_over_all_earlier_rows_in_any_pieces(graph, monkeypatch):
    monkeypatch.setattr("raygraph.inference.history._ROWS_PER_PIECE", 100)
    store, history = graph._store, History.of(graph._store, 14 * 86_400e6)
    rows = history_of(view_of(graph), history, np.arange(store.nodes.count))
    assert rows.shape == (store.nodes.count, history.width)
    assert [way.down[-1][0] for way in history.ways] == ["orders", "lines"]
    widths = [history.width_of(way.num_sums, way.num_shares) for way in history.ways]
    _, _, of_lines, of_labels = np.hsplit(rows, np.cumsum([len(history.own) + 1, *widths]))
    lines = TABLES["lines"].merge(TABLES["orders"], left_on="order", right_on="id")
    ids, times = store.ids(store.nodes).to_numpy(), store.times(store.nodes)
    scale, y = np.median(lines.price.unique()), store.target(store.nodes)
    for target in range(0, len(rows), 9):
        now, expected = pd.Timestamp(times[target], unit="us"), []
        own = lines[(lines.customer == ids[target]) & (lines.date <= now)]
        for span in (*history.spans, 1e15):
            recent = own[own.date > now - pd.Timedelta(span, "us")]
            expected += [len(recent), recent.date.dt.date.nunique(), recent.price.sum() / scale]
        np.testing.assert_allclose(of_lines[target, : len(expected)], expected, 1e-3)
        days = own.date.dt.normalize()
        ages = now - pd.Series([own.date.min(), own.date.max(), own.date[days < days.max()].max()])
        np.testing.assert_allclose(of_lines[target, -3:], (100 * ages / (7 * DAY)).fillna(-1), 1e-5)
        closed = (ids == ids[target]) & (times + history.delay <= times[target]) & (y >= 0)
        assert of_labels[target, 2 * len(history.spans)] == closed.sum()
    some = np.array([400, 7, 7, 120])
    np.testing.assert_array_equal(
        history_at(view_of(graph), history, ids[some], times[some]), rows[some]
    )


def test_later_rows_change_no_prediction(run, tmp_path):
    before = run.predictions().to_pandas()
    cut = before.time.unique()[-4]
    orders, lines = TABLES["orders"].copy(), TABLES["lines"].copy()
    orders.loc[orders.date > cut, "customer"] = 3
    lines.loc[~lines.order.isin(up_to(cut)["orders"].id), "price"] = 900.0
    other = Graph.from_schema(
        schema(TABLES | {"orders": orders, "lines": lines}), tmp_path, like=run
    )
    after = run.predictions(graph=other).to_pandas()
    pd.testing.assert_frame_equal(*(rows[rows.time <= cut] for rows in (before, after)), atol=1e-6)
    assert not np.allclose(before.probability, after.probability, atol=1e-3)


def test_auto_has_its_leaderboard_and_scores_as_it_predicts(run):
    board = {row["name"]: row["test"] for row in run.metrics["leaderboard"]}
    assert list(board) == ["constant", "without the graph", "network", "trees", "blend"]
    assert board["trees"] > 0.85 > board["without the graph"]
    rows = run.predictions().to_pandas()[::-40]
    found = run.score(rows.id, time=rows.time.tolist())
    np.testing.assert_allclose(found["probability"], rows.probability, atol=1e-5)


@pytest.mark.parametrize("model", ["auto", "trees", "sage"])
def test_new_rows_count_as_they_would_in_an_import(tmp_path, model):
    cut = TABLES["orders"].date.max() - 4 * DAY
    customers = pd.concat([TABLES["customers"], pd.DataFrame({"id": [77], "plan": ["a"]})])
    orders = TABLES["orders"].sort_values("date", kind="stable")
    orders.loc[orders.index[-2], "customer"] = 77
    whole = TABLES | {"customers": customers, "orders": orders}
    old = up_to(cut, whole) | {"customers": TABLES["customers"]}
    new = {name: rows[~rows.index.isin(old[name].index)] for name, rows in whole.items()}
    new["customers"] = customers[-1:]
    whole["lines"] = pd.concat([old["lines"], new["lines"]])
    asked = pd.DataFrame({"id": range(60), "time": cut - 30 * DAY, "label": np.arange(60) % 2})
    asked = pd.concat(asked.assign(time=asked.time - 20 * DAY * k) for k in range(5))
    targets = {"targets": {"file": asked, "node_type": "customers"}}
    run = raygraph.run(
        schema=schema(old) | targets, model=model, **SMALL if model != "trees" else {}
    )
    newer = Graph.from_schema(schema(whole) | targets, tmp_path, like=run)
    ids = sorted({*new["orders"].customer, 0})
    for time in (cut + 2 * DAY, cut + 9 * DAY):
        found = run.score(ids, new, time=time)["probability"]
        np.testing.assert_allclose(
            found, run.score(ids, time=time, graph=newer)["probability"], atol=1e-5
        )
    assert not np.allclose(found[:-1], run.score(ids[:-1], time=time)["probability"], atol=1e-4)


def test_an_order_is_scored_as_it_arrives(tmp_path):
    """It is refunded if its customer has had another in the week before."""
    orders = (
        tables(200, 4000)["orders"]
        .sort_values("date", kind="stable")
        .drop_duplicates(["customer", "date"])
    )
    orders["refunded"] = orders.groupby("customer").date.diff() < 7 * DAY

    def of(rows):
        table = {
            "file": rows,
            "time": "date",
            "label": "refunded",
            "references": {"customer": "customers"},
        }
        return {"nodes": {"customers": None, "orders": table}}

    run = raygraph.run(schema=of(orders[:-5]), **SMALL)
    assert run.metrics["test_roc_auc"] > 0.95
    expected = run.predictions(graph=Graph.from_schema(of(orders), tmp_path, like=run))[-5:]
    found = run.score(nodes=orders[-5:].drop(columns="refunded"))
    assert found.select(["id", "time"]) == expected.select(["id", "time"])
    np.testing.assert_allclose(found["probability"], expected["probability"], atol=1e-5)
    with pytest.raises(RaygraphError, match="has some ids of the new orders already"):
        run.score(nodes=orders[:1])


def test_new_timed_edges_count_with_their_columns(tmp_path):
    lines = TABLES["lines"].merge(TABLES["orders"], left_on="order", right_on="id")
    lines = lines.sort_values("date", kind="stable")[["customer", "product", "price", "date"]]
    asked = lines[::9].assign(label=lambda rows: rows.customer % 2)[["customer", "date", "label"]]

    def of(rows):
        edges = {
            "file": rows,
            "from": "c",
            "to": "p",
            "src": "customer",
            "dst": "product",
            "time": "date",
        }
        return {"edges": [edges], "targets": {"file": asked, "node_type": "c", "id": "customer"}}

    run = raygraph.run(schema=of(lines[:-20]), **SMALL)
    ids, time = lines.customer[-20:].unique(), lines.date.max()
    expected = run.score(ids, time=time, graph=Graph.from_schema(of(lines), tmp_path, like=run))
    found = run.score(ids, edges=lines[-20:], time=time)
    np.testing.assert_allclose(found["probability"], expected["probability"], atol=1e-5)


def test_a_label_is_not_known_before_its_window_has_closed(graph, tmp_path):
    with pytest.raises(RaygraphError, match="cannot be shorter than"):
        raygraph.train(graph, tmp_path, label_delay="3d")
