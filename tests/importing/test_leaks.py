"""Each way in for the future or the label is closed, or stops the import. The label is a coin."""

import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet

from raygraph import Graph, Links, Pipeline, RaygraphError, train
from tests.tasks.labels.in_time import imported

COUNT, START, DAY = 200, pd.Timestamp("2025-01-01"), pd.Timedelta("1D")
COIN = np.random.default_rng(0).random(COUNT) < 0.5
WHEN = START + DAY * pd.Series(10 + np.arange(COUNT) // 5)
SCHEMA = """
nodes:
  customers: {file: customers, time: signup}
  orders: {file: orders, time: placed, references: {customer: customers}}
targets: {file: asked, node_type: customers, id: customer, time: date}
"""


def shop(**changes):
    """Each customer has one early order, and is asked about once."""
    rng, ids = np.random.default_rng(1), np.arange(COUNT)
    tables = {
        "customers": {"id": ids, "signup": [START] * COUNT, "age": rng.normal(size=COUNT)},
        "orders": {
            "id": ids,
            "customer": ids,
            "placed": [START] * COUNT,
            "paid": rng.random(COUNT),
        },
        "asked": {"customer": ids, "date": WHEN, "label": COIN},
    }
    tables |= {name: tables.get(name, {}) | columns for name, columns in changes.items()}
    return {name: pd.DataFrame(columns) for name, columns in tables.items()}


def with_table(entry):
    return SCHEMA.replace("targets:", f"{entry}\ntargets:")


def features(graph, kind):
    return graph._store.node_type(kind).attribute("x").columns


def seen(graph, kind):
    """The rows of that type which any target sees."""
    with Pipeline(graph).prepare(["all"], runtime="local") as pipeline:
        return sum(batch[kind].num_nodes for batch in pipeline.loader("all"))


def seconds(times):
    return (pd.Series(times) - pd.Timestamp(0)) // pd.Timedelta("1s")


LATER = {"src": np.flatnonzero(COIN), "dst": 0, "created_at": (WHEN + 5 * DAY)[COIN]}


@pytest.mark.parametrize(
    ("entry", "as_seconds"),
    [
        ("edges: [{file: later, from: customers, to: orders%s}]", False),
        ("  later: {file: later, references: {src: customers}%s}", False),
        ("  later: {file: later, references: {src: customers}%s}", True),
    ],
)
def test_a_table_with_times_must_say_when_its_rows_appeared(tmp_path, entry, as_seconds):
    tables = shop(
        later=LATER | ({"created_at": seconds(LATER["created_at"])} if as_seconds else {})
    )
    with pytest.raises(RaygraphError, match='"time: created_at", or "time: none"'):
        imported(tmp_path, tables, with_table(entry % ""))
    assert imported(tmp_path, tables, with_table(entry % ", time: none")).num_nodes >= 3 * COUNT


def test_a_table_of_keys_is_no_earlier_than_the_rows_that_it_refers_to(tmp_path):
    lines = {"order": [0, 1, None], "customer": [0, 1, 2]}
    placed = [START, *[START + 999 * DAY] * (COUNT - 1)]
    entry = "  lines: {file: lines, references: {order: orders, customer: customers}}"
    graph = imported(tmp_path, shop(orders={"placed": placed}, lines=lines), with_table(entry))
    assert seen(graph, "lines") == 2


@pytest.mark.parametrize("kind", ["date", "number"])
def test_a_later_date_is_no_feature_unless_it_was_known(tmp_path, kind):
    due, born = WHEN + DAY * (1 + np.arange(COUNT) % 9), START - DAY * pd.Series(range(COUNT)) * 7
    cells = {"due": due, "born": born}
    tables = shop(customers=cells if kind == "date" else {c: seconds(v) for c, v in cells.items()})
    graph = imported(tmp_path / "a", tables, SCHEMA)
    assert features(graph, "customers") == ["age", "born"]
    known = imported(tmp_path / "b", tables, SCHEMA, encode={"due": kind})
    assert features(known, "customers") == ["age", "due", "born"]
    assert imported(tmp_path / "c", tables, SCHEMA, like=known).num_nodes == known.num_nodes
    tables["customers"].loc[3, "born"] = tables["customers"]["due"][3]
    with pytest.raises(RaygraphError, match='row 4: "born" is later than a prediction'):
        imported(tmp_path / "d", tables, SCHEMA, like=graph)


def test_a_later_date_is_no_feature_of_links(tmp_path):
    nodes = pd.DataFrame({"id": range(COUNT), "age": COIN, "last_seen": WHEN})
    edges = pd.DataFrame({"src": range(COUNT), "dst": np.arange(COUNT) // 2, "day": WHEN})
    graph = Graph.from_tables(nodes, edges, tmp_path / "a", encode="auto", task="link")
    assert features(graph, "node") == ["age"]
    unaware = Graph.from_tables(nodes, edges, tmp_path / "b", encode="auto")
    with pytest.raises(RaygraphError, match='"last_seen" of node may hold times after'):
        train(unaware, tmp_path / "run", task="link")


def test_seconds_and_milliseconds_are_not_one_clock(tmp_path):
    tables, start = shop(), seconds([START] * COUNT)
    tables["customers"]["signup"] = tables["orders"]["placed"] = start
    tables["asked"]["date"] = seconds(WHEN) * 1000
    with pytest.raises(RaygraphError, match="cannot be one clock"):
        imported(tmp_path, tables, SCHEMA)
    tables["asked"]["date"] = seconds(WHEN)
    run = train(imported(tmp_path, tables, SCHEMA), tmp_path / "run", epochs=1)
    with pytest.raises(RaygraphError, match="cannot be one clock"):
        run.score([0], time=int(start[0]) * 1000)


STATUS = np.where(COIN, "closed", "active")


@pytest.mark.parametrize(
    ("changes", "message", "way_on"),
    [
        ({"customers": {"status": STATUS}}, '"status" alone gives the label away', "status=skip"),
        (
            {"orders": {"placed": WHEN, "status": STATUS}},
            "away at a target's very",
            "status=category",
        ),
        ({"orders": {"placed": WHEN.where(COIN, WHEN + DAY)}}, "Whether orders has a row at", None),
        (
            {"orders": {"placed": WHEN}, "lines": {"order": range(COUNT), "status": STATUS}},
            "lines: .*away",
            "status=skip",
        ),
    ],
)
def test_a_row_that_gives_a_targets_label_away(tmp_path, changes, message, way_on):
    schema = with_table(
        "  lines: {file: lines, references: {order: orders}}" * ("lines" in changes)
    )
    with pytest.raises(RaygraphError, match=message):
        imported(tmp_path, shop(**changes), schema)
    if way_on is not None:
        assert imported(tmp_path, shop(**changes), schema, encode=way_on).num_classes == 2


def test_a_label_that_stays_with_its_node_is_no_leak(tmp_path):
    tables = shop()
    tables["asked"] = pd.concat(
        [tables["asked"].assign(date=WHEN + n * 50 * DAY) for n in range(9)]
    )
    assert features(imported(tmp_path, tables, SCHEMA), "customers") == ["age"]


@pytest.mark.parametrize("encode", ["auto", None])
def test_a_copy_of_a_very_rare_class(tmp_path, encode):
    label = np.arange(60_000) % 4000 == 7
    nodes = {"id": range(60_000), "flag": label * 3, "label": label}
    with pytest.raises(RaygraphError, match='"flag" alone gives the label away'):
        Graph.from_tables(nodes, {"src": [0], "dst": [1]}, tmp_path, encode=encode)


def test_a_split_column_that_is_not_in_the_order_of_time(tmp_path):
    tables = shop(asked={"split": ["train", "val"] * (COUNT // 2)})
    with pytest.raises(RaygraphError, match=r'row 2: .*earlier than training ones.*"split: none"'):
        imported(tmp_path / "a", tables, SCHEMA)
    for name, first in (("none", 0.6 * COUNT), ("split", 1)):
        store = imported(
            tmp_path / name, tables, SCHEMA.replace("time: date", f"time: date, split: {name}")
        )._store
        assert store.split(store.nodes, "val")[0] == first
    tables["asked"]["customer"] //= 2
    with pytest.raises(RaygraphError, match="earlier than training ones"):
        imported(tmp_path / "b", tables, SCHEMA.replace("time: date", "time: date, split: split"))


def test_newer_targets_keep_their_split_and_need_no_label(tmp_path):
    schema, tables = SCHEMA.replace("time: date", "time: date, label: label"), shop()
    graph = imported(tmp_path / "a", tables, schema)
    tables["asked"] = pd.concat([tables["asked"], *[tables["asked"][:50]] * 9])
    old, new = graph._store, imported(tmp_path / "b", tables, schema, like=graph)._store
    assert new.split(new.nodes, "test").tolist() == old.split(old.nodes, "test").tolist()
    tables["asked"] = tables["asked"].drop(columns="label")
    assert imported(tmp_path / "c", tables, schema, like=graph).num_classes == 0


OWN_ROWS = """
nodes:
  orders: {file: orders%s}
  refunds: {file: refunds, time: date, references: {order: orders}}
"""


def refunded():
    orders = pd.DataFrame({"id": np.arange(COUNT) + 500, "date": WHEN, "label": COIN})
    orders["paid"] = np.random.default_rng(1).random(COUNT)
    refunds = pd.DataFrame({"order": orders.id, "date": WHEN + 90 * DAY})[COIN]
    return {"orders": orders, "refunds": refunds.reset_index(drop=True)}


def test_the_rows_of_a_labelled_table_are_asked_about_at_their_own_times(tmp_path):
    tables, schema = refunded(), OWN_ROWS % ", time: date"
    graph = imported(tmp_path, tables, schema)
    assert seen(graph, "refunds") == 0
    run = train(graph, tmp_path / "run", epochs=1)
    run.predict(tmp_path / "all", labels=True)
    run.predict(tmp_path / "some", nodes={"id": [699, 500]}, labels=True)
    rows, some = (parquet.read_table(tmp_path / name) for name in ("all", "some"))
    assert rows["id"].to_pylist() == tables["orders"].id.tolist()
    for found in (some, run.score([699, 500])):
        np.testing.assert_allclose(found["probability"], rows["probability"].take([199, 0]), 1e-5)
    assert some["split"].to_pylist() == ["test", "train"]
    tables["orders"] = tables["orders"].drop(columns="label")
    run.predict(tmp_path / "newer", graph=imported(tmp_path / "new", tables, schema, like=run))
    assert parquet.read_table(tmp_path / "newer")["probability"].equals(rows["probability"])


def test_times_that_a_schema_names_are_never_ignored_unasked(tmp_path):
    graph = imported(tmp_path / "a", refunded(), OWN_ROWS % "")
    for call, way_on in (
        (lambda: train(graph, tmp_path / "run"), '"time: none"'),
        (lambda: Pipeline(graph, Links()).prepare(runtime="local"), "time_attr"),
    ):
        with pytest.raises(RaygraphError, match=way_on):
            call()
    timeless = imported(tmp_path / "b", refunded(), OWN_ROWS % ", time: none")
    assert train(timeless, tmp_path / "run", epochs=1).metrics["best_epoch"] == 1
