import datetime
import json
import shutil
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from sklearn.linear_model import LogisticRegression

import raygraph
from raygraph import Graph, RaygraphError, Run, train
from raygraph.importing.encoders import fitting, rows, sentences
from raygraph.importing.encoders.fitted import from_bytes
from tests.graphs import write_table
from tests.importing.raw import as_csv, raw_edges, raw_nodes
from tests.inference.runs import assert_same

NO_EDGES = {"src": [0], "dst": [1]}
KINDS = {
    "amount": "number",
    "active": "number",
    "plan": "category",
    "city": "category",
    "tags": "tags",
    "note": "text",
    "joined": "date",
    "vector": "plain",
}


def features(graph):
    return graph._store.whole(graph._store.nodes, "x")


def kinds(graph):
    return {e.column: e.kind for e in from_bytes(graph._store.encoders(graph._store.nodes))}


def encoded(out, values, kind=None, **options):
    """One column's features."""
    options = options if "like" in options else {"encode": {"v": kind} if kind else "auto"}
    nodes = {"id": range(len(values)), "v": values}
    return features(Graph.from_tables(nodes, NO_EDGES, out, **options))


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return Graph.from_tables(
        raw_nodes(), raw_edges(), tmp_path_factory.mktemp("raw"), encode="auto"
    )


@pytest.fixture(scope="module")
def run(graph, tmp_path_factory):
    return train(graph, tmp_path_factory.mktemp("run"), epochs=2, hidden=16)


def test_auto_says_what_it_chose_and_left_out(tmp_path, capsys):
    graph = Graph.from_tables(raw_nodes(), raw_edges(), tmp_path, encode="auto")
    said = capsys.readouterr().err
    assert kinds(graph) == KINDS
    assert 'Encoded as category: "plan", "city".' in said
    for line in (
        'named like a key: "owner_id"',
        'like a row number: "line"',
        'different in nearly every row, like an id: "token"',
        'the same in every row: "source"',
    ):
        assert f"Left out, {line}." in said
    assert "Warning" not in said


def test_text_files_and_any_pieces_give_the_same_features(graph, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "_TEXT_BYTES_PER_CHUNK", 3000)
    file = as_csv(raw_nodes(), tmp_path / "nodes.csv", "%d/%m/%Y")
    other = Graph.from_tables(file, raw_edges(), tmp_path / "g", encode="auto", partitions=3)
    assert kinds(other) == KINDS
    np.testing.assert_array_equal(features(other), features(graph))


def test_no_encoder_sees_the_label(graph, tmp_path):
    other = Graph.from_tables(raw_nodes().drop(["label"]), raw_edges(), tmp_path, encode="auto")
    assert other._store.encoders(other._store.nodes) == graph._store.encoders(graph._store.nodes)


def test_import_keeps_its_meaning_and_run_encodes(tmp_path, command):
    nodes = raw_nodes(60).select(["id", "active", "plan", "label"])
    tables = "--nodes", write_table(tmp_path / "n", nodes)
    tables += "--edges", write_table(tmp_path / "e", raw_edges(60))
    command("import", *tables, "--out", tmp_path / "plain")
    command("run", *tables, "--out", tmp_path / "job", "--epochs", 1)
    command("run", *tables, "--out", tmp_path / "off", "--epochs", 1, "--encode", "none")
    widths = [
        Graph.open(tmp_path / name).num_features for name in ("plain", "job/graph", "off/graph")
    ]
    assert widths == [1, 4, 1]


def test_a_table_of_vectors_gives_the_store_that_it_gave_without_encoding(tmp_path):
    nodes = {"id": [0, 1], "v": pa.array([np.ones(2, "f2")] * 2)}
    stores = [Graph.from_tables(nodes, NO_EDGES, tmp_path / e, encode=e) for e in ("auto", "none")]
    assert stores[0]._store.fingerprint == stores[1]._store.fingerprint


def test_kinds_override(tmp_path):
    chosen = ["auto", "owner_id=category", "note=skip", "city=text"]
    graph = Graph.from_tables(raw_nodes(), raw_edges(), tmp_path / "all", encode=chosen)
    expected = KINDS | {"owner_id": "category", "city": "text"}
    assert kinds(graph) == {name: kind for name, kind in expected.items() if name != "note"}
    some = {"features": ["line", "plan"], "encode": "auto"}
    graph = Graph.from_tables(raw_nodes(), raw_edges(), tmp_path / "some", **some)
    assert kinds(graph) == {"line": "number", "plan": "category"}


@pytest.mark.parametrize(
    ("encode", "message"),
    [
        ("id=text", '"id" is the id, the label or the split'),
        ("label=category", '"label" is the id, the label or the split'),
        ("plan=onehot", 'the kind of "plan"'),
        ("plan", "COLUMN=KIND"),
        ("absent=text", 'no column "absent"'),
        ("plan=number", r'row \d+: column "plan" holds'),
        ("plan=date", r'row \d+: column "plan" holds'),
        ("amount=date", '"amount" has type double'),
        ("vector=number", '"vector" holds lists'),
    ],
)
def test_a_bad_choice_names_its_cause(tmp_path, encode, message):
    with pytest.raises(RaygraphError, match=message):
        Graph.from_tables(raw_nodes(50), raw_edges(50), tmp_path, encode=encode)


@pytest.mark.parametrize(("other", "is_error"), [("unknown", True), ("1:{}.5", False)])
def test_numbers_among_other_text_are_never_silently_categories(tmp_path, capsys, other, is_error):
    lines = [f"{n},{n / 7 if n % 5 else other.format(n)}" for n in range(600)]
    file = write_table(tmp_path / "nodes.csv", "\n".join(["id,v", *lines]))
    with pytest.raises(RaygraphError, match='holds "unknown"') if is_error else nullcontext():
        Graph.from_tables(file, NO_EDGES, tmp_path / "graph", encode="auto")
    assert ('mixed with other text: "v"' in capsys.readouterr().err) != is_error


def test_spellings_of_one_category_are_one(tmp_path):
    x = encoded(tmp_path, ["café", "Cafe\u0301", " CAFÉ.", "\uff43afé", "cafe"], "category")
    assert (x == x[0]).all(1).tolist() == [True] * 4 + [False]


def test_numbers_lose_their_skew_and_keep_their_order_and_gaps(tmp_path):
    values = np.random.default_rng(0).lognormal(20, 5, 3000)
    x = encoded(tmp_path, [*values, None])
    assert x[:, 1].tolist() == [0] * 3000 + [1]
    scores = x[:-1, 0][values.argsort()]
    assert (np.diff(scores) >= 0).all()
    np.testing.assert_allclose([scores.mean(), scores.std(), x[-1, 0]], [0, 1, 0], atol=0.03)


def test_a_value_and_a_gap_outside_the_sample_count(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "_MOST_ROWS", 5)
    x = encoded(tmp_path, [0] * 500 + [1, None])
    assert x[-3:].tolist() == [[0, 0], [1, 0], [0, 1]]


def test_a_date_has_its_cycles(tmp_path):
    start = datetime.datetime(2021, 3, 1, 6)
    x = encoded(tmp_path, [start + datetime.timedelta(hours=h) for h in (0, 12, 24, 168)])
    score, week, day = x[:, 0], x[:, 3:5], x[:, 5:7]
    assert (np.diff(score) > 0).all()
    np.testing.assert_allclose(day, [[1, 0], [-1, 0], [1, 0], [1, 0]], atol=1e-5)
    assert np.allclose(week[0], week[3], atol=1e-5) != np.allclose(week[0], week[2], atol=1e-5)


@pytest.mark.parametrize(
    "cells",
    [
        [["a", "b c"], ["b c"], [], None],
        ["a|b c", "b c", "", None],
        ["a; b c", " b c ", "[]", None],
        ["['a', 'b c']", '["b c"]', "[]", ""],
        ["['a' 'b c']", "['b c' 'b c']", "[]", ""],
        ['{a,"b c"}', '{"b c"}', "{}", None],
        [[7, 9], [9], [], None],
    ],
)
def test_tags_as_people_save_them(tmp_path, cells):
    x = encoded(tmp_path, cells, "tags")
    assert (x.sum(1).tolist(), sorted(x.sum(0))) == ([2, 1, 0, 0], [1, 2])


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["01067", "10115", "80331"], "category"),
        (["a|b", "b|c", "a|c", "a", "a|b|c"], "tags"),
        (["Lyon, France", "Graz, Austria"], "category"),
        (["[1, 2]", "[3]", "[4, 5, 6]"], "tags"),
        (["1.5", "NA", "3"], "number"),
        (["True", "False"], "number"),
        (["1", "2", "3", "R"], "category"),
    ],
)
def test_auto_on_text(tmp_path, cells, kind):
    lines = [f'{row},"{cell}"' for row, cell in enumerate(cells * 20)]
    file = write_table(tmp_path / "nodes.csv", "\n".join(["id,v", *lines]))
    assert kinds(Graph.from_tables(file, NO_EDGES, tmp_path / "g", encode="auto")) == {"v": kind}


@pytest.mark.parametrize(
    ("words", "space"),
    [
        ("猫咪 小狗 老虎 兔子 银行 股票 利率 货币", ""),
        ("แมว สุนัข เสือ กระต่าย ธนาคาร หุ้น ดอกเบี้ย เงิน", ""),
        ("बिल्ली कुत्ता बाघ खरगोश बैंक शेयर ब्याज मुद्रा", " "),
        ("кошка собака тигр кролик банк акция ставка валюта", " "),
    ],
)
def test_text_in_any_script_tells_its_topic(tmp_path, words, space):
    rng, topics = np.random.default_rng(0), np.arange(200) % 2
    by_topic = np.reshape(words.split(), (2, 4))
    x = encoded(tmp_path, [space.join(rng.choice(by_topic[topic], 6)) for topic in topics])
    assert LogisticRegression().fit(x[:100], topics[:100]).score(x[100:], topics[100:]) == 1


@pytest.mark.parametrize("spelling", ["{}", "{:x}", "code_{:05}"])
def test_each_of_many_categories_can_be_told_from_the_others(tmp_path, spelling):
    x = encoded(tmp_path, [spelling.format(n % 1000) for n in range(4000)], "category")
    alike = x[:1000] @ x[:1000].T / 16
    assert x.shape[1] <= 128
    assert (alike - np.eye(1000)).max() < 0.9


@pytest.mark.parametrize("task", ["classes", "rare", "quantity"])
def test_a_column_that_gives_the_label_away_stops_the_import(tmp_path, task):
    rng = np.random.default_rng(0)
    label = {"classes": rng.integers(3, size=2000), "rare": rng.random(2000) < 0.03}.get(task)
    if task == "classes":
        leak = [f"case of group {'xyz'[k]}{k} number {n}" for n, k in enumerate(label)]
    elif task == "rare":
        leak = [rng.random() if fraud else None for fraud in label]
    else:
        leak = np.exp(label := rng.normal(size=2000))
    hint = label + rng.normal(size=2000)
    nodes = {"id": range(2000), "leak": leak, "hint": hint, "label": label}
    with pytest.raises(RaygraphError, match='"leak" alone gives the label away'):
        Graph.from_tables(nodes, NO_EDGES, tmp_path, encode="auto")
    skipped = Graph.from_tables(nodes, NO_EDGES, tmp_path / "skipped", encode="leak=skip")
    named = Graph.from_tables(nodes, NO_EDGES, tmp_path / "named", encode="auto", features=["leak"])
    assert (list(kinds(skipped)), list(kinds(named))) == (["hint"], ["leak"])


def predictions(run, folder, **options):
    run.predict(folder / "out.parquet", probabilities=True, **options)
    return parquet.read_table(folder / "out.parquet").sort_by("id")


@settings(max_examples=5)
@given(st.randoms(use_true_random=False), st.booleans())
def test_like_and_score_give_the_same_for_any_order(run, tmp_path_factory, random, is_text):
    folder, nodes = tmp_path_factory.mktemp("like"), raw_nodes().drop(["label"])
    nodes = nodes.take(random.sample(range(len(nodes)), len(nodes)))
    nodes = nodes.select(random.sample(nodes.column_names, nodes.num_columns))
    source = as_csv(nodes, folder / "nodes.csv") if is_text else nodes
    newer = Graph.from_tables(source, raw_edges()[::-1], folder / "graph", like=run.path)
    expected = predictions(run, folder)
    assert_same(predictions(run, folder, graph=newer), expected)
    assert_same(run.score(expected["id"], nodes=source, probabilities=True), expected)


def test_unseen_values_and_new_gaps_count_as_nothing(tmp_path):
    for kind, seen, unseen in (
        ("category", ["a", "b"], "c"),
        ("tags", ["a|b", "b"], "c|d"),
        ("text", ["red apple", "green pear"], "qqq"),
        ("number", [1.5, 7.5], None),
        ("date", ["2020-01-01", "2021-05-05"], None),
    ):
        first = encoded(tmp_path / kind, seen, kind)
        newer = encoded(tmp_path / f"{kind}-2", [unseen, None, seen[1]], like=tmp_path / kind)
        assert newer.tolist() == [[0] * first.shape[1]] * 2 + [first[1].tolist()]
        empty = encoded(tmp_path / f"{kind}-3", [None, None], like=tmp_path / kind)
        assert not empty.any()


def test_newer_cells_are_read_as_the_first_were(tmp_path):
    first = encoded(tmp_path / "a", ["03/04/2020", "12/25/2020", "01/02/2021"])
    assert (encoded(tmp_path / "b", ["03/04/2020"] * 2, like=tmp_path / "a") == first[0]).all()
    first = encoded(tmp_path / "c", [3, 4], "category")
    for name, cells in {"d": [3.0, 4.0], "e": ["3.0", " 4"]}.items():
        assert (encoded(tmp_path / name, cells, like=tmp_path / "c") == first).all()


def test_a_run_carries_its_roles_and_encoders(tmp_path):
    nodes = raw_nodes(80).rename_columns({"id": "who", "label": "tier"})
    edges = raw_edges(80).rename_columns(["caller", "callee"])
    roles = {"id": "who", "label": "tier", "src": "caller", "dst": "callee", "directed": True}
    graph = Graph.from_tables(nodes, edges, tmp_path / "g", encode="auto", dtype="float16", **roles)
    run, fingerprint = train(graph, tmp_path / "run", epochs=1), graph._store.fingerprint
    shutil.rmtree(tmp_path / "g")
    assert (
        Graph.from_tables(nodes, edges, tmp_path / "g", like=run)._store.fingerprint == fingerprint
    )
    stored = tmp_path / "run/encoders-0.arrow"
    assert pa.ipc.open_file(stored).read_all()["column"].to_pylist() == list(KINDS)
    stored.write_bytes(stored.read_bytes().replace(b"amount", b"amoumt"))
    with pytest.raises(RaygraphError, match="an encoder has been altered"):
        Graph.from_tables(nodes, edges, tmp_path / "other", like=run)


def test_predict_refuses_a_graph_that_was_encoded_otherwise(run, tmp_path):
    for name, encode in (("refitted", "auto"), ("plain", None)):
        nodes = raw_nodes(seed=1).drop(["amount"] if encode is None else [])
        other = Graph.from_tables(nodes, raw_edges(), tmp_path / name, encode=encode)
        with pytest.raises(RaygraphError, match=r"encoded otherwise .* with `like`"):
            run.predict(tmp_path / "out", graph=other)


def test_like_names_what_is_wrong(run, tmp_path):
    for nodes, options, message in (
        (raw_nodes().drop(["note"]), {}, 'no column "note", which is a feature'),
        (raw_nodes(), {"encode": "auto"}, "cannot be chosen"),
        (raw_nodes(), {"like": tmp_path / "absent"}, "is neither"),
        (raw_nodes().drop(["vector"]).append_column("vector", [[[1.0]] * 400]), {}, "had 3"),
    ):
        with pytest.raises(RaygraphError, match=message):
            Graph.from_tables(nodes, raw_edges(), tmp_path / "g", **{"like": run} | options)


def test_each_table_of_a_schema_has_its_own_encoders(tmp_path, command):
    write_table(tmp_path / "users", raw_nodes(60))
    write_table(tmp_path / "shops", {"shop": [1, 2], "size": [5, 7], "town": ["x", "y"]})
    write_table(tmp_path / "visits", {"src": ["n1", "n2"], "shop": [1, 2]})
    text = """
        nodes: {user: users, shop: {file: shops, id: shop%s}}
        edges: [{file: visits, from: user, to: shop, dst: shop}]
    """
    first = write_table(tmp_path / "first.yaml", text % ", encode: {size: category}")
    command("run", "--schema", first, "--out", tmp_path / "job", "--epochs", 1)
    graph = Graph.open(tmp_path / "job/graph")
    assert kinds(graph.of_type("shop")) == {"size": "category", "town": "category"}
    for name, schema in {"a": first, "b": write_table(tmp_path / "b.yaml", text % "")}.items():
        newer = Graph.from_schema(schema, tmp_path / name, like=tmp_path / "job/run")
        assert newer._store.fingerprint == graph._store.fingerprint


def test_a_sentence_model_needs_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(RaygraphError, match=r"raygraph\[sentence\]"):
        encoded(tmp_path, ["a", "b"], "sentence:absent")


@pytest.mark.parametrize(("device", "expected"), [("cpu", "cpu"), ("auto", None)])
def test_a_sentence_model_takes_a_gpu_only_where_it_may(tmp_path, monkeypatch, device, expected):
    devices = []

    def loaded(name, device):
        devices.append(device)
        return SimpleNamespace(encode=lambda texts, **_: np.ones((*np.shape(texts), 2), "f4"))

    monkeypatch.setattr(sentences, "_loaded", loaded)
    nodes = {"id": range(20), "text": list("ab" * 10), "label": [0] * 10 + [1] * 10}
    flags = {"encode": {"text": f"sentence:{device}"}, "model": "trees", "device": device}
    run = raygraph.run(nodes, {"src": [0], "dst": [1]}, tmp_path, **flags)
    assert set(devices) == {expected}
    run.score([20], nodes={"id": [20], "text": ["c"]})
    assert devices[-1] == "cpu"


@pytest.mark.slow
def test_a_sentence_model_is_known_again(tmp_path):
    package = pytest.importorskip("sentence_transformers")
    modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")

    def save(words):
        model = package.SentenceTransformer(modules=[modules.BoW(words)])
        model.save(str(tmp_path / "model"))
        sentences._loaded.cache_clear()
        sentences._probe.cache_clear()

    save(["graph", "cat", "dog"])
    x = encoded(tmp_path / "a", ["a cat", None, "the dog"], f"sentence:{tmp_path / 'model'}")
    assert x.tolist() == [[0, 4, 0], [0, 0, 0], [0, 0, 4]]
    save(["dog", "cat", "graph"])
    with pytest.raises(RaygraphError, match="is not the one that encoded"):
        encoded(tmp_path / "b", ["a cat", "a dog"], like=tmp_path / "a")


@pytest.mark.slow
def test_workers_encode_as_one_process_does(two_cpus, graph, tmp_path):
    other = Graph.from_tables(raw_nodes(), raw_edges(), tmp_path, encode="auto", num_actors=2)
    assert other._store.fingerprint == graph._store.fingerprint


@pytest.mark.slow
def test_debian_from_its_raw_tables(real_data, tmp_path, command):
    nodes, edges = (real_data / f"debian/{name}.parquet" for name in ("nodes", "edges"))
    command("run", "--nodes", nodes, "--edges", edges, "--label", "section", "--out", tmp_path)
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test_accuracy"] >= 0.87
    rng, tables = np.random.default_rng(0), []
    for table in (parquet.read_table(nodes).drop(["section", "split"]), parquet.read_table(edges)):
        tables.append(table.take(rng.permutation(len(table))).select(table.column_names[::-1]))
    run = Run.open(tmp_path / "run")
    expected = predictions(run, tmp_path)
    newer = Graph.from_tables(*tables, tmp_path / "newer", like=run)
    scored = run.score(expected["id"], nodes=tables[0], probabilities=True)
    for found in (predictions(run, tmp_path, graph=newer), scored):
        assert_same(found.cast(expected.schema), expected)  # The table had large strings.
        assert found["prediction"].to_pylist() == expected["prediction"].to_pylist()


def from_text(out, cells, **options):
    lines = [f'{row},"{cell}"' for row, cell in enumerate(cells)]
    file = write_table(out.with_suffix(".csv"), "\n".join(["id,v", *lines]))
    return Graph.from_tables(file, NO_EDGES, out, encode="auto", **options)


@pytest.mark.parametrize(
    ("cells", "plain"),
    [
        (["12%", "7.5 %", "NA"], ["12", "7.5", ""]),
        (["$1,200.50", "$3", "-$2.25"], ["1200.5", "3", "-2.25"]),
        (["2020-01-05", "0000-00-00", "2021-03-01"], ["2020-01-05", "", "2021-03-01"]),
        (["1.5", "inf", "-inf", "9"], ["1.5", "9", "1.5", "9"]),
    ],
)
def test_ordinary_ways_to_write_a_number_or_a_date(tmp_path, cells, plain):
    x, y = (
        features(from_text(tmp_path / name, each)) for name, each in (("a", cells), ("b", plain))
    )
    assert [np.unique(each, axis=0, return_inverse=True)[1].tolist() for each in (x, y)] == [
        np.unique(y, axis=0, return_inverse=True)[1].tolist()
    ] * 2


def test_a_comma_is_for_thousands_where_the_decimal_mark_is_a_point(tmp_path):
    cells = ["1,200", "900", "5"]
    with pytest.raises(RaygraphError, match='decimal="comma"'):
        from_text(tmp_path / "a", cells)
    for mark, order in (("point", [2, 1, 0]), ("comma", [0, 2, 1])):
        assert (
            features(from_text(tmp_path / mark, cells, decimal=mark))[:, 0].argsort().tolist()
            == order
        )


@pytest.mark.parametrize("spelling", ["10.0.{}.1", "1.{}.0", "555 01{} 22"])
def test_codes_of_digits_are_no_numbers(tmp_path, spelling):
    cells = [spelling.format(n % 5) for n in range(40)]
    assert kinds(from_text(tmp_path / "graph", cells)) == {"v": "category"}


def test_a_date_format_is_for_the_columns_that_need_it(tmp_path):
    iso, other = ["2024-04-03", "2024-01-02"], ["03/04/2024", "02/01/2024"]
    found = [
        features(from_text(tmp_path / c[0][:2], c, date_format="%d/%m/%Y")) for c in (iso, other)
    ]
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("most_rows", [50_000, 100])
def test_a_few_amounts_among_zeros_stand_out(tmp_path, monkeypatch, most_rows):
    monkeypatch.setattr(fitting, "_MOST_ROWS", most_rows)
    x = encoded(tmp_path, [0] * 6000 + [*range(20, 200, 9), 250_000])[:, 0]
    assert x[6000:].min() - x[0] > 2


def test_nan_is_a_gap_and_infinity_the_nearest_number_in_a_new_row(run):
    row = raw_nodes().drop(["label"]).slice(0, 1).to_pydict()

    def scored(as_table, **cells):
        table = as_table(row | {name: [cell] for name, cell in cells.items()})
        return run.score(row["id"], nodes=table, embeddings=True)

    gaps = "note", "joined", "plan", "tags"
    expected = scored(dict, **dict.fromkeys(gaps), amount=1e30)
    for as_table in (dict, pd.DataFrame):
        assert scored(as_table, **dict.fromkeys(gaps, np.nan), amount=np.inf).equals(expected)
