"""Tables that are easy to read wrongly without noticing."""

import datetime
import json

import numpy as np
import pytest

from raygraph import Graph, RaygraphError
from raygraph.importing.readers import decoding
from tests.graphs import write_table
from tests.importing.tables import attributes, named_edges

NO_EDGES = "src,dst\n"


@pytest.mark.parametrize(
    ("last_rows", "expected"),
    [(["1.250", "0.5"], [1.25, 0.5]), (["1.250", "0,5"], [1250, 0.5]), (["1.250"], [1.25])],
)
def test_the_decimal_mark_is_judged_from_all_rows(imported, last_rows, expected):
    rows = "".join(f"{n};{weight}\n" for n, weight in enumerate(["0"] * 250 + last_rows))
    assert (
        np.ravel(attributes(imported("id;weight\n" + rows, NO_EDGES))["x"][250:]).tolist()
        == expected
    )


@pytest.mark.parametrize("note", ['"# of calls"', "# of calls"])
def test_a_cell_that_starts_like_a_comment(imported, note):
    graph = imported(None, f"note,src,dst\nhello,0,1\n{note},1,2\nbye,2,3\n", directed=True)
    assert named_edges(graph) == [(0, 1), (1, 2), (2, 3)]


def test_comments_are_counted_and_a_quoted_id_is_none(imported, capsys):
    graph = imported(None, '# A graph\nsrc,dst\n"# 1",a\n# one, two\n#end\na,b\n', directed=True)
    assert named_edges(graph) == [("# 1", "a"), ("a", "b")]
    assert "Reading edges: 3 comment lines skipped." in capsys.readouterr().err


@pytest.mark.parametrize("second", ['single 7"', '"Red'])
def test_lone_quotes_in_a_tsv(imported, second):
    notes = ['"Blue', "plain", "plain", second, "plain"]
    rows = "".join(f"{n}\t{n + 1}\t{note}\n" for n, note in enumerate(notes))
    store = imported(None, "src\tdst\tnote\n" + rows, directed=True)._store
    assert (
        store.categories(store.edges, "note").take(store.whole(store.edges, "note")).to_pylist()
        == notes
    )


def test_lone_quotes_far_down_are_named(imported):
    rows = "".join(f"{n},{n + 1},plain\n" for n in range(300))
    table = f'src,dst,note\n{rows}400,401,"Blue\n401,402,x\n402,403,7"\n'
    for delimiter in ",\t":
        given = table.replace(",", delimiter)
        with pytest.raises(RaygraphError, match=r"row 301: a quoted cell spans 3 lines.*quote="):
            imported(None, given)
        assert imported(None, given, directed=True, quote="none").num_edges == 303
        assert imported(None, given, directed=True, quote="double").num_edges == 301


def test_numbers_with_a_plus_sign(imported):
    graph = imported(None, "src,dst,sign\n0,1,+1\n1,2,-1\n2,3,+5\n", directed=True)
    assert attributes(graph) == {"sign": [1, -1, 5]}


def test_spaces_around_ids(imported):
    graph = imported(None, "src,dst\na, b\nb, c\nc ,a\n", directed=True)
    assert named_edges(graph) == [("a", "b"), ("b", "c"), ("c", "a")]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [("-2 -1 0 1 2", [-2, -1, 0, 1, 2]), ("+1 -1", [-1, 1]), ("-1 0 1", [0, 1])],
)
def test_minus_one_is_a_class_among_signed_ones(imported, labels, classes):
    rows = "".join(f"{n},{label}\n" for n, label in enumerate(labels.split()))
    assert imported("id,label\n" + rows, NO_EDGES).classes == classes


def test_backslash_n_is_no_class_and_no_node(imported):
    graph = imported("id\tlabel\n1\ta\n2\t\\N\n", "src,dst,w\n1,2,\\N\n", directed=True)
    assert (graph.classes, np.isnan(attributes(graph)["w"]).tolist()) == (["a"], [True])
    graph = imported(None, "src,dst\n1,2\n1,\\N\n", drop_dangling=True)
    assert graph.node_ids.to_pylist() == [1, 2]


@pytest.mark.parametrize("truth", [("True", "False"), ("1", "0"), ("t", "f"), ("1.0", "")])
def test_masks_are_the_split_and_no_features(imported, truth):
    masks = [[truth[not is_in] for is_in in (n < 2, 2 <= n < 5, n >= 6)] for n in range(10)]
    rows = "".join(f"{n},{n % 2},{','.join(mask)},{n}.5\n" for n, mask in enumerate(masks))
    graph = imported("node_id,label,train_mask,Valid Mask,test_mask,feat\n" + rows, NO_EDGES)
    store = graph._store
    splits = [store.split(store.nodes, name).tolist() for name in ("train", "val", "test")]
    assert (graph.num_features, splits) == (1, [[0, 1], [2, 3, 4], [6, 7, 8, 9]])


def test_masks_that_overlap(imported):
    with pytest.raises(RaygraphError, match=r"row 2: the masks .* one split at most"):
        imported("id,label,train_mask,test_mask\n1,a,1,0\n2,b,1,1\n", NO_EDGES)


def test_keys_that_are_ends_of_edges_are_no_features(tmp_path):
    write_table(tmp_path / "results.csv", "resultId,raceId,grid\n1,18,3\n2,19,4\n")
    schema = "nodes:\n  result: {file: results.csv, id: resultId}\n  race:\nedges:\n"
    schema += "  - {file: results.csv, from: result, to: race, src: resultId, dst: raceId}\n"
    graph = Graph.from_schema(write_table(tmp_path / "s.yaml", schema), tmp_path / "graph")
    assert attributes(graph)["x"] == [[3], [4]]


@pytest.mark.parametrize(
    ("cell", "pattern"),
    [
        ("02.01.2024 10.30.15", "%d.%m.%Y %H.%M.%S"),
        ("2024-01-02 10:30:15", "%F %T"),
        ("2 January 2024 12:30:15 +0200", "%e %b %Y %T %z"),
    ],
)
def test_an_exact_date_format(imported, cell, pattern):
    graph = imported(None, f"src,dst,time\n1,1,{cell}\n", date_format=pattern)
    expected = datetime.datetime(2024, 1, 2, 10, 30, 15, tzinfo=datetime.UTC).timestamp()
    assert attributes(graph)["time"] == [expected * 10**6]


@pytest.mark.parametrize(
    ("cell", "pattern", "message"),
    [
        ("31.04.2024 10:00 +0100", "%d.%m.%Y %R %z", "not a date like the others"),
        ("2024-02-30", None, "not a date like the others"),
        ("1/2/24", None, "not a date like the others"),
        ("2024-02-03", "%Q", 'Cannot use date_format="%Q"'),
    ],
)
def test_what_is_no_date(imported, cell, pattern, message):
    with pytest.raises(RaygraphError, match=message):
        imported(None, f"src,dst,time\n1,1,{cell}\n", date_format=pattern)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_encoding_that_shows_only_far_down(imported, monkeypatch, encoding):
    monkeypatch.setattr(decoding, "LONGEST_ROW", 256)
    table = "id,label\n" + "".join(f"{n},a\n" for n in range(2000)) + "2000,thé\n"
    assert imported(table.encode(encoding), NO_EDGES).classes == ["a", "thé"]


def test_paths_and_column_names_stay_text(tmp_path):
    (folder := tmp_path / "it's [1]*; --").mkdir()
    name = "x\"'); DROP TABLE edges; --"
    lines = json.dumps({"src": "a", "dst": "b", name: "2024-01-01"})
    edges = write_table(folder / "e'.jsonl", lines)
    graph = Graph.from_tables(None, edges, folder / "graph", directed=True, spill=folder)
    assert attributes(graph) == {name: [1_704_067_200 * 10**6]}
