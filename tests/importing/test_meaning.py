"""What is a null, a label, a time and a type of node comes from the user or from the values."""

import json

import numpy as np
import pandas as pd
import pytest

from raygraph import Graph, RaygraphError, train
from raygraph.api.setup import Setup
from tests.graphs import write_table
from tests.importing.tables import attributes

NO_EDGES = "src,dst\n"
EPOCH = 1_700_000_000


def table(**columns):
    count = len(next(iter(columns.values())))
    return pd.DataFrame({"id": range(count), **columns}).to_csv(index=False)


def labels(graph):
    y = graph._store.target(graph._store.nodes)
    if y.ndim == 1:
        return [None if place < 0 else graph.classes[place] for place in y]
    return [None if np.isnan(row[0]) else np.array(graph.classes)[row == 1].tolist() for row in y]


@pytest.mark.parametrize("mark", ["NA", "NULL", "#N/A", "<NA>"])
def test_a_mark_among_names_needs_a_word_from_the_user_or_from_the_split(imported, mark):
    nodes = table(label=["EU", mark, "AS"])
    with pytest.raises(RaygraphError, match=f"row 2: .*\"{mark}\".* null='{mark}'"):
        imported(nodes, NO_EDGES)
    assert labels(imported(nodes, NO_EDGES, null=mark)) == ["EU", None, "AS"]
    assert labels(imported(nodes, NO_EDGES, null="")) == ["EU", mark, "AS"]
    unsplit = table(label=["EU", mark, "AS"], split=["train", mark.strip("<>"), "test"])
    assert labels(imported(unsplit, NO_EDGES)) == ["EU", None, "AS"]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["True", "NA", "FALSE"], {}, [True, None, False]),
        (["1", "0", "NULL"], {}, [1, 0, None]),
        (["1", "999", "0"], {"null": 999}, [1, None, 0]),
        (["-1", "1", "1"], {}, [-1, 1, 1]),
        (["-1", "0", "1"], {}, [None, 0, 1]),
        (["-1", "a", "b"], {}, [None, "a", "b"]),
        (["-1", "0", "1"], {"null": []}, [-1, 0, 1]),
        (["-1", "1", "1"], {"null": -1}, [None, 1, 1]),
        (['["a", "b"]', "[]", "NA"], {}, [["a", "b"], [], None]),
        (["['a' 'b']", "['b']", ""], {}, [["a", "b"], ["b"], None]),
        (['{a,"b, c"}', "{a}"], {}, [["a", "b, c"], ["a"]]),
        ([str(["Men's", "Pens, Inks"]), '["caf\\u00e9"]'], {}, [["Men's", "Pens, Inks"], ["café"]]),
        (["Men's|Pens, Inks", "Toys"], {"task": "multilabel"}, [["Men's", "Pens, Inks"], ["Toys"]]),
        (["Lyon, France", "Nice, France"], {}, ["Lyon, France", "Nice, France"]),
        (["a|b", "a", "b"], {"task": "multiclass"}, ["a|b", "a", "b"]),
    ],
)
def test_labels_in_text(imported, cells, options, expected):
    assert repr(labels(imported(table(label=cells), NO_EDGES, **options))) == repr(expected)


def test_lists_in_json_lines_are_several_labels(imported):
    lists = [["music"], ["sport", "music"], ["news"]]
    nodes = "".join(json.dumps({"id": n, "label": each}) + "\n" for n, each in enumerate(lists))
    assert labels(imported(nodes, NO_EDGES)) == [sorted(each) for each in lists]


def test_joined_names_could_be_one_class_or_several(imported):
    with pytest.raises(RaygraphError, match=r'"a\|b".*task="multiclass" or task="multilabel"'):
        imported(table(label=["a|b", "a", "b|c"]), NO_EDGES)


@pytest.mark.parametrize(("split", "classes"), [("train", [-1, 0, 1]), ("test", [0, 1])])
def test_minus_one_is_a_class_if_it_is_trained_on_and_is_counted(imported, capsys, split, classes):
    nodes = {"id": range(4), "label": [-1, -1, 0, 1], "split": [split] * 2 + ["train"] * 2}
    assert imported(nodes, NO_EDGES).classes == classes
    assert "The label -1 of 2 rows" in capsys.readouterr().err


def test_a_quantity_beyond_float32_is_refused_with_its_row(imported):
    nodes = table(label=[0.5, 1e300, 2.5])
    with pytest.raises(RaygraphError, match=r"row 2: .*1e\+300.*`null`"):
        imported(nodes, NO_EDGES)
    store = imported(nodes, NO_EDGES, null="1e300")._store
    np.testing.assert_array_equal(
        store.target(store.nodes), np.float32([0.5, np.nan, 2.5]), strict=True
    )


def test_large_quantities_keep_their_differences(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 2))
    y = EPOCH + 0.5 + 10 * x.sum(1)
    nodes = {"id": range(200), "a": x[:, 0], "b": x[:, 1], "label": y}
    graph = Graph.from_tables(nodes, {"src": [0], "dst": [1]}, tmp_path / "graph")
    run = train(graph, tmp_path / "run", epochs=40, hidden=16)
    errors = run.score(range(200))["prediction"].to_numpy() - y
    rmse = np.sqrt(np.square(errors[graph._store.split(graph._store.nodes, "test")]).mean())
    assert run.metrics["test_rmse"] == pytest.approx(rmse, rel=1e-3)
    assert rmse < 5


def keyed(tmp_path, keys, parents=None, **options):
    write_table(tmp_path / "orders", table(coupon=keys))
    coupons = "{}"
    if parents is not None:
        coupons = write_table(tmp_path / "coupons", {"id": parents}).name
    schema = (
        f"nodes: {{coupons: {coupons}, orders: {{file: orders, references: {{coupon: coupons}}}}}}"
    )
    graph = Graph.from_schema(
        write_table(tmp_path / "s", schema), tmp_path / "g", overwrite=True, **options
    )
    return graph.of_type("coupons").node_ids.to_pylist(), graph.num_edges // 2


def test_a_null_key_is_no_edge_and_no_node(tmp_path):
    assert keyed(tmp_path, ["1", "NULL", "2"]) == ([1, 2], 2)
    assert keyed(tmp_path, ["1", "NULL", "2"], [1, 2]) == ([1, 2], 2)
    assert keyed(tmp_path, ["1", "-1", "2"], [1, 2], null=-1) == ([1, 2], 2)
    assert keyed(tmp_path, ["EU", "NULL", "NA"], ["EU", "NA"]) == (["EU", "NA"], 2)
    with pytest.raises(RaygraphError, match=r'"NA".* could be an id'):
        keyed(tmp_path, ["EU", "NA"])
    assert keyed(tmp_path, ["EU", "NA"], null="NA") == (["EU"], 1)
    assert keyed(tmp_path, ["EU", "NA"], null="") == (["EU", "NA"], 2)


USERS = [f"user{n}" for n in range(40)]


@pytest.mark.parametrize(
    ("names", "src", "dst", "count"),
    [
        (("user_id:token", "item_id:token"), range(40), range(40), 2),
        (("userId", "movieId"), range(40), range(40), 2),
        (("user", "item"), USERS, USERS, 2),
        (
            ("customer", "product"),
            range(40),
            [f"{n}B" if n % 8 == 0 else str(n) for n in range(40)],
            2,
        ),
        (("listener", "band"), USERS, ["user0", *(f"band{n}" for n in range(39))], 2),
        (("fromAccount", "toAccount"), range(40), range(1, 41), 1),
        (("user1", "user2"), range(40), range(1, 41), 1),
        (("sender", "receiver"), range(40), range(1, 41), 1),
        (("author", "replied"), USERS, USERS[::-1], 1),
        (("src", "dst"), USERS, ["user0", *(f"band{n}" for n in range(39))], None),
        (None, range(40), range(1, 41), None),
    ],
)
def test_one_type_of_node_only_where_names_or_ids_say_so(imported, names, src, dst, count):
    rows = "".join(f"{a},{b}\n" for a, b in [*filter(None, [names]), *zip(src, dst, strict=True)])
    options = {"task": "link", **dict(zip(("src", "dst"), names or (), strict=False))}
    if count is None:
        with pytest.raises(RaygraphError, match=r"could be one type of node or two.* `schema`"):
            imported(None, rows, **options)
    else:
        assert len(imported(None, rows, **options).metadata()[0]) == count


DAYS = pd.date_range("2025-01-01", periods=30)
SECONDS = EPOCH + 3600 * np.arange(30)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"InvoiceDate": DAYS}, "InvoiceDate"),
        ({"t_dat": DAYS.strftime("%Y-%m-%d"), "price": SECONDS / 1e8}, "t_dat"),
        ({"watch_time": np.arange(30.0), "year": 1990 + np.arange(30)}, None),
        ({"Time Stamp": np.arange(30), "released": DAYS}, "Time Stamp"),
        ({"ordered": DAYS, "shipped": DAYS}, "?"),
        ({"unixReviewTime": SECONDS}, "?"),
        ({"day": 20250101 + np.arange(30)}, "?"),
    ],
)
def test_links_are_split_by_real_dates_or_by_what_is_named(imported, columns, expected):
    edges = pd.DataFrame({"user": range(30), "item": range(30), **columns})
    store = imported(None, edges, task="link")._store

    def time(**flags):
        return Setup.of(store, {"task": "link", **flags}, 1).task.settings.edge_time

    if expected == "?":
        with pytest.raises(RaygraphError, match='`edge_time`, or pass edge_time="none"'):
            time()
    else:
        assert time() == expected
    first = next(iter(columns))
    assert (time(edge_time="none"), time(edge_time=first)) == (None, first)


@pytest.mark.parametrize(
    ("name", "label"),
    [("label", [*"abcd"] * 5), ("clicked", [0, 1] * 10), ("y", ["True", "False"] * 10)],
)
def test_links_with_a_label_are_refused_until_it_is_skipped(imported, tmp_path, name, label):
    edges = {"user": range(20), "item": range(20), name: label}
    flags = {"task": "link", "epochs": 1, "holdout": (0, 0)}
    with pytest.raises(RaygraphError, match=rf'every row would count as a link.*"{name}=skip"'):
        train(imported(None, edges, task="link"), tmp_path / "run", **flags)
    run = train(
        imported(None, edges, task="link", encode=f"{name}=skip"), tmp_path / "run", **flags
    )
    assert run.metrics["epochs"][0]["train_links"] == 20


def test_an_edge_column_of_numbers_and_codes_has_ways_on(imported):
    edges = "src,dst,InvoiceNo\n1,2,536000\n2,3,C536001\n3,1,536002\n"
    with pytest.raises(RaygraphError, match='"InvoiceNo=skip"'):
        imported(None, edges)
    assert attributes(imported(None, edges, task="link")) == {}
    assert attributes(imported(None, edges, encode="InvoiceNo=skip")) == {}
    kept = imported(None, edges, encode="InvoiceNo=category", directed=True)
    assert attributes(kept) == {"InvoiceNo": [1, 0, 2]}


@pytest.mark.parametrize(
    ("old", "new", "options"),
    [
        ("id;v\n1;1.250\n2;0,5\n", "id;v\n1;1.250\n", {}),
        ("id;v\n1;1.250\n", "id;v\n1;1.250\n", {"decimal": "comma"}),
        ("id,time\n1,03/04/2020\n2,12/25/2020\n", "id,time\n1,03/04/2020\n", {}),
        (
            "id,v\n1,да\n2,нет\n".encode("cp1251"),
            "id,v\n1,да\n".encode("cp1251"),
            {"encoding": "cp1251", "encode": "auto"},
        ),
        ("id,label\n1,NA\n2,EU\n", "id,label\n1,NA\n2,AS\n", {"null": ""}),
        ("id,label\n1,-1\n2,0\n3,1\n", "id,label\n1,-1\n2,0\n", {}),
    ],
)
def test_like_reads_a_cell_as_it_was_read_before(tmp_path, old, new, options):
    def first_row(name, text, **options):
        (tmp_path / "nodes").write_bytes(text if isinstance(text, bytes) else text.encode())
        graph = Graph.from_tables(
            tmp_path / "nodes", {"src": [1], "dst": [1]}, tmp_path / name, **options
        )
        label = labels(graph)[0] if graph._store.nodes.target else None
        return [values[0] for values in attributes(graph).values()], label

    assert first_row("old", old, **options) == first_row("new", new, like=tmp_path / "old")


def test_like_on_the_new_rows_alone_does_not_advise_dropping_the_edges(imported, tmp_path):
    earlier, edges = imported(table(v=[1, 2, 3]), "src,dst\n0,1\n"), {"src": [9] * 2, "dst": [0, 1]}
    with pytest.raises(RaygraphError, match="takes whole tables") as refused:
        Graph.from_tables({"id": [9], "v": [4]}, edges, tmp_path / "new", like=earlier)
    assert "--drop-dangling" not in str(refused.value)


def test_a_header_is_known_by_any_name_that_the_schema_gives(tmp_path):
    write_table(tmp_path / "notes", "customer_id,opened_at,body\nann,2025-01-01,Hello\n")
    schema = """nodes:
      customers: {}
      notes: {file: notes, time: opened_at, references: {customer_id: customers}}
    """
    assert Graph.from_schema(write_table(tmp_path / "s", schema), tmp_path / "g").num_nodes == 2


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("edges: []\nedges: []", 'the key "edges" twice'),
        ("nodes: {a: x, a: y}", 'the key "a" twice'),
        (
            "base: &b {from: a, to: a}\nedges: [{<<: *b, file: e}]\ntarget: {file: t}",
            'not "target"',
        ),
        ("node: {a: &a e}\nedges: [{file: *a, from: a, to: a}]", 'not "node"'),
        ("edges: [{file: e, from: a, to: a, encoding: [x]}]", '"encoding" cannot be'),
        ("edges: [{file: e, from: a, to: a, features: [[x]]}]", '"features" cannot be'),
        ("edges: [{file: [e], from: a, to: a}]", '"file" must be one path'),
        ({"nodes": {"a": pd.DataFrame()}}, 'schema must have "nodes" with "references"'),
        (pd.DataFrame(), "must be the path of a YAML file or a dict, not a DataFrame"),
    ],
)
def test_a_slip_in_a_schema_is_named(tmp_path, schema, message):
    schema = write_table(tmp_path / "s", schema) if isinstance(schema, str) else schema
    with pytest.raises(RaygraphError, match=message):
        Graph.from_schema(schema, tmp_path / "graph")
