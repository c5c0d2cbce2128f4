import numpy as np
import pytest

from raygraph import RaygraphError
from tests.graphs import split_links
from tests.tasks.labels.in_time import SCHEMA, imported, shop_tables

STAFF = "nodes: {staff: {file: staff, references: {boss: staff, team: teams}}, teams: teams}"


def edges_of(graph, key):
    (edges,) = (each for each in graph._store.edge_types if each.key == key)
    incoming = graph._store.incoming(edges)
    return sorted(
        zip(incoming.indices.tolist(), incoming.row_of_each_entry().tolist(), strict=True)
    )


def test_a_key_is_an_edge_both_ways_and_no_feature_and_a_null_is_none(tmp_path):
    staff = "id,boss,team,pay\n5,\\N,b,1.5\n6,5,,2.5\n7,5.0,a,9\n"
    graph = imported(tmp_path, {"staff": staff, "teams": "id\na\nb\n"}, STAFF)
    assert edges_of(graph, ("staff", "boss", "staff")) == [(0, 1), (0, 2), (1, 0), (2, 0)]
    assert edges_of(graph, ("staff", "team", "teams")) == [(0, 1), (2, 0)]
    assert edges_of(graph, ("teams", "rev_team", "staff")) == [(0, 2), (1, 0)]
    assert graph._store.node_type("staff").attribute("x").columns == ["pay"]


def test_a_dangling_key_is_an_error_or_counted(tmp_path, capsys):
    tables = {"staff": "id,boss,team\n5,,a\n6,,z\n7,,z\n", "teams": "id\na\n"}
    with pytest.raises(RaygraphError, match=r'row 2: team "z" is not in teams \(2 such rows\)'):
        imported(tmp_path, tables, STAFF)
    graph = imported(tmp_path, tables, STAFF, drop_dangling=True)
    assert edges_of(graph, ("staff", "team", "teams")) == [(0, 0)]
    assert "dropped 2 dangling" in capsys.readouterr().err


def test_a_row_takes_its_time_along_a_chain_of_references(tmp_path):
    tables = shop_tables() | {"refunds": {"line": [3, 0]}}
    tables["lines"]["id"] = np.arange(700)
    more = "  refunds: {file: refunds, time: lines.time, references: {line: lines}}\nedges:"
    store = imported(tmp_path, tables, SCHEMA.replace("edges:", more))._store
    expected = tables["orders"]["day"][tables["lines"]["order"]]
    assert store.times(store.node_type("lines")).tolist() == expected.tolist()
    assert store.times(store.node_type("refunds")).tolist() == expected[[3, 0]].tolist()
    assert store.node_type("orders").attribute("x").columns == ["paid"]


def test_a_link_is_as_late_as_its_rows(tmp_path):
    tables = shop_tables()
    store = imported(tmp_path, tables, SCHEMA.partition("targets:")[0])._store
    (edges,) = (each for each in store.edge_types if each.name == "product")
    stage = split_links(store, edges, None, "time", (0.2, 0.2))[1]["val"]
    days = tables["orders"]["day"]
    first = days[tables["lines"]["order"]][np.diff(stage.wanted.indptr) > 0].min()
    orders = store.offset(store.node_type("orders")) + np.arange(500)
    has_edges = np.diff(stage.context.indptr)[orders] > 0
    assert has_edges.sum() > 200
    assert days[has_edges].max() < first


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{customer: customers}", "{customer: people}", 'refers to "people"'),
        ("{customer: customers}", "{client: customers}", 'no column "client"'),
        ("{customer: customers}", "customers", '"references" must be like'),
        ("orders.day", "customers.joined", "exactly one of its references"),
        ("orders.day", "orders.week", "has none such"),
        (
            "products: products",
            "products: {file: products, time: kind}",
            "neither a date nor a number",
        ),
        ("node_type: customers", "node_type: people", '"node_type" among'),
        ("id: customer,", "id: day,", r'day "40" is not in customers'),
    ],
)
def test_a_fault_in_the_schema_is_named(tmp_path, old, new, message):
    with pytest.raises(RaygraphError, match=message):
        imported(tmp_path, shop_tables(), SCHEMA.replace(old, new))


@pytest.mark.parametrize(
    ("table", "column", "values", "message"),
    [
        ("orders", "day", [None] + [1] * 499, 'row 1: "day" is empty'),
        ("orders", "day", ["2024-01-01"] * 500, "Dates and numbers cannot be compared"),
        ("lines", "order", [None] + [1] * 699, "takes its time from there"),
    ],
)
def test_a_time_that_cannot_be_known_is_an_error(tmp_path, table, column, values, message):
    tables = shop_tables()
    tables[table][column] = values
    with pytest.raises(RaygraphError, match=message):
        imported(tmp_path, tables)


def with_refunds(folder, refunds):
    more = "  refunds: {file: refunds, time: day, references: {order: orders}}\nedges:"
    return imported(folder, shop_tables() | {"refunds": refunds}, SCHEMA.replace("edges:", more))


def test_a_table_without_rows_is_named(tmp_path):
    with pytest.raises(RaygraphError, match="refunds has no rows"):
        with_refunds(tmp_path, "order,day,amount\n")


def test_a_table_may_begin_after_the_training_period_and_refer_to_nothing(tmp_path):
    store = with_refunds(tmp_path, "order,day,amount,why\n,90,1.5,a\n,91,2.5,b\n")._store
    assert store.node_type("refunds").attribute("x") is None
    assert [e.count for e in store.edge_types if "refunds" in e.key] == [0, 0]


def test_a_serial_number_is_left_out_however_many_rows_come_later(tmp_path):
    refunds = {"serial": range(900), "order": [0] * 900, "day": np.arange(900) // 6}
    store = with_refunds(tmp_path, refunds | {"amount": np.arange(900) % 7 / 3})._store
    assert store.node_type("refunds").attribute("x").columns == ["amount"]


def test_a_later_word_among_numbers_is_a_gap_with_a_warning(tmp_path, capsys):
    lines = [f"{n},0,{n // 5},{'void' if n == 499 else n / 7}" for n in range(500)]
    tables = shop_tables() | {"orders": "\n".join(["id,customer,day,paid", *lines])}
    store = imported(tmp_path, tables)._store
    assert store.whole(store.node_type("orders"), "x")[-2:, 0].round().tolist() == [3, 0]
    assert capsys.readouterr().err.count('row 500: column "paid" holds "void"') == 1
