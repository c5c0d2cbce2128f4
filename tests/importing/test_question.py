"""Targets from a question, and the schema that is drafted for a folder or a database."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest
import yaml

from raygraph import Graph, RaygraphError
from tests.tasks.labels.store_of_orders import DAY, schema, tables

TABLES = tables()
LINES = TABLES["lines"].merge(TABLES["orders"], left_on="order", right_on="id")
END = TABLES["orders"].date.max()


def targets_in(graph):
    store = graph._store
    kind, y = store.nodes, store.target(store.nodes).astype(float)
    rows = pd.DataFrame({"id": store.ids(kind), "time": store.times(kind).astype("datetime64[us]")})
    rows["label"], rows["split"] = np.where((y < 0) & kind.target.categorical, np.nan, y), None
    for name in kind.splits:
        rows.loc[store.split(kind, name), "split"] = name
    return rows


@pytest.mark.parametrize(
    ("question", "rows", "answer"),
    [
        ({"predict": "none"}, TABLES["orders"], lambda rows: rows.empty),
        (
            {"predict": "any", "where": {"shop": "x'; --"}, "active": "20d"},
            TABLES["orders"].query("shop != 'y'"),
            lambda rows: not rows.empty,
        ),
        (
            {"predict": "count", "every": "5d", "table": "lines", "where": {"price": 3}},
            LINES.query("price == 3"),
            len,
        ),
        ({"predict": "sum(price)", "table": "lines"}, LINES, lambda rows: rows.price.sum()),
        ({"predict": "mean(price)", "table": "lines"}, LINES, lambda rows: rows.price.mean()),
        (
            {"predict": "max(price)", "table": "lines", "active": "3d"},
            LINES,
            lambda rows: rows.price.max(),
        ),
    ],
)
def test_the_labels_are_those_of_the_window_after_each_time(tmp_path, question, rows, answer):
    found = targets_in(Graph.from_schema(schema(TABLES, **question), tmp_path))
    end = END if "table" not in question else LINES.date.max()
    firsts, expected = TABLES["orders"].groupby("customer").date.min(), []
    for time in found.time.unique():
        since = time - pd.Timedelta(question.get("active", "999d").upper())
        active = set(rows.customer[rows.date.between(since, time, "right")])
        soon = rows[rows.date.between(time, time + 14 * DAY, "right")]
        for id in sorted(active) if "active" in question else firsts.index[firsts <= time]:
            expected.append((id, time, answer(soon[soon.customer == id]) if time < end else np.nan))
    expected = pd.DataFrame(expected, columns=["id", "time", "label"])
    assert found[["id", "time"]].to_numpy().tolist() == expected[["id", "time"]].to_numpy().tolist()
    np.testing.assert_allclose(found.label, expected.label.astype(float), 1e-6)
    assert found.time.max() == end
    assert end - 15 * DAY < found.time[found.time < end].max() <= end - 14 * DAY
    spans = found.groupby("split").time.agg(["min", "max"])
    assert spans["max"].train + 14 * DAY <= spans["min"].val
    assert spans["max"].val + 14 * DAY <= spans["min"].test


def test_the_question_of_complete_journey_gives_its_file_of_targets(real_data, tmp_path):
    folder = real_data / "complete_journey"
    expected = pd.read_parquet(folder / "targets.parquet")
    bought = pd.read_parquet(folder / "transactions.parquet", columns=["household", "date"])
    bought = bought[bought.date < expected.date.max() + 15 * DAY]  # The times go back from the end.
    nodes = {
        "households": None,
        "bought": {"file": bought, "references": {"household": "households"}},
    }
    question = {"node_type": "households", "table": "bought", "predict": "none", "within": "14d"}
    found = targets_in(
        Graph.from_schema({"nodes": nodes, "targets": question | {"active": "56d"}}, tmp_path)
    )
    found = found[found.time.isin(expected.date)]
    expected = expected.sort_values(["date", "household"])
    assert found.id.tolist() == expected.household.tolist()
    assert found.label.tolist() == expected.leaves.tolist()


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"predict": "median(price)"}, '"predict" must be none'),
        ({"predict": "sum(price); DROP TABLE x)"}, 'has no column "price\\); DROP'),
        ({"table": "products"}, 'Name their "time"'),
        ({"node_type": "products"}, "needs one way from orders to products"),
        ({"within": "14"}, "must be a length in"),
        ({"within": "80d"}, "too little time"),
        ({"within": "60d", "every": "10d"}, "too short to keep the windows"),
        ({"every": "1s"}, 'longer "every"'),
        ({"where": {"shop": "z"}}, "No row of"),
        ({"where": {"shop": ["y", "z"]}}, "has one value"),
        ({"label": "leaves"}, 'and no "label"'),
    ],
)
def test_a_question_that_cannot_be_asked(tmp_path, question, message):
    with pytest.raises(RaygraphError, match=message):
        Graph.from_schema(schema(TABLES, **question), tmp_path)


def drafted(source, folder):
    with pytest.raises(RaygraphError, match="trains on no guess"):
        Graph.from_schema(source, folder / "graph")
    assert not (folder / "graph").exists()
    return yaml.safe_load((folder / "graph.yaml").read_text())["nodes"]


def with_the_question(folder, **question):
    file = folder / "graph.yaml"
    file.write_text(
        file.read_text() + yaml.safe_dump({"targets": schema(TABLES, **question)["targets"]})
    )
    return Graph.from_schema(file, folder / "graph", encode="auto")


def test_a_folder_is_joined_by_its_values(tmp_path):
    (folder := tmp_path / "tables").mkdir()
    lines = (
        TABLES["lines"]
        .rename(columns={"product": "what"})
        .assign(quantity=lambda rows: rows.index % 30)
    )
    for name, rows in (TABLES | {"lines": lines}).items():
        rows.to_csv(folder / f"{name}.csv", index=False)
    found = drafted(folder, tmp_path)
    assert found["lines"] == {
        "file": "tables/lines.csv",
        "references": {"order": "orders", "what": "products"},
    }
    assert found["orders"] == {
        "file": "tables/orders.csv",
        "id": "id",
        "references": {"customer": "customers"},
        "time": "date",
    }
    expected = Graph.from_schema(schema(TABLES), tmp_path / "other")
    assert targets_in(with_the_question(tmp_path)).equals(targets_in(expected))
    with pytest.raises(RaygraphError, match=r"graph\.yaml exists"):
        Graph.from_schema(folder, tmp_path / "graph")


@pytest.mark.parametrize("connect", [sqlite3.connect, duckdb.connect], ids=["sqlite", "duckdb"])
def test_a_database_is_joined_by_its_declared_keys_also_of_two_columns(tmp_path, connect):
    orders, file = TABLES["orders"], tmp_path / "shop.db"
    with closing(connect(str(file))) as database:
        database.execute('CREATE TABLE customers (n INTEGER PRIMARY KEY, "pl""an" TEXT)')
        database.execute(
            "CREATE TABLE orders (a INTEGER, b TEXT, who INTEGER REFERENCES customers (n), "
            "placed TIMESTAMP, PRIMARY KEY (a, b))"
        )
        database.execute(
            'CREATE TABLE "li""nes\n" (p TEXT, q INTEGER, price DOUBLE, '
            "FOREIGN KEY (q, p) REFERENCES orders (a, b))"
        )
        rows = {
            "customers": TABLES["customers"].to_numpy().tolist(),
            "orders": [
                [r.id // 3, "+" * (r.id % 3) + "x", r.customer, str(r.date)]
                for r in orders.itertuples()
            ],
            '"li""nes\n"': [
                ["+" * (r.order % 3) + "x", r.order // 3, r.price]
                for r in TABLES["lines"].itertuples()
            ],
        }
        database.execute("BEGIN")
        for name, own in rows.items():
            database.executemany(f"INSERT INTO {name} VALUES ({', '.join('?' * len(own[0]))})", own)
        database.commit()
    before, found = file.read_bytes(), drafted(file, tmp_path)
    assert found["orders"] == {
        "file": "shop.db",
        "table": "orders",
        "id": "a+b",
        "references": {"who": "customers"},
        "time": "placed",
    }
    assert found['li"nes\n']["references"] == {"q+p": "orders"}
    graph = with_the_question(tmp_path, table='li"nes\n', predict="sum(price)")
    expected = Graph.from_schema(
        schema(TABLES, table="lines", predict="sum(price)"), tmp_path / "b"
    )
    pd.testing.assert_frame_equal(targets_in(graph), targets_in(expected), check_dtype=False)
    assert graph._store.node_type('li"nes\n').attribute("x").columns == ["price"]
    assert file.read_bytes() == before
