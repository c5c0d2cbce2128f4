import datetime
import gzip
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from raygraph import Graph, RaygraphError
from raygraph.importing.readers import table as tables
from raygraph.store import workspace
from tests.graphs import edge_lists, stored_edges, whole, write_table

NO_EDGES = "src,dst\n"


@pytest.fixture
def imported(tmp_path):
    def run(nodes, edges=NO_EDGES, **options):
        files = write_table(tmp_path / "nodes", nodes), write_table(tmp_path / "edges", edges)
        return Graph.from_tables(*files, tmp_path / "graph", overwrite=True, **options)

    return run


def features(graph):
    return whole(graph._store, graph._store.nodes, "x")


def labels(graph):
    places = graph._store.target(graph._store.nodes)
    return [None if place < 0 else graph.classes[place] for place in places]


def test_csv_and_parquet_give_the_same_store(imported):
    as_text = imported(
        'id,a,v,name,label,split\nu,1,"[0.5, 2]",Al,x,train\nv,2.5,"[1, 3]",Bo,y,\n',
        "src,dst,w\nu,v,0.5\n",
    )._store.fingerprint
    nodes = {"id": ["u", "v"], "a": [1, 2.5], "v": [[0.5, 2], [1, 3]], "name": ["Al", "Bo"]}
    nodes |= {"label": pa.array(["x", "y"]).dictionary_encode(), "split": ["train", None]}
    graph = imported(nodes, {"src": ["u"], "dst": ["v"], "w": [0.5]})
    assert graph._store.fingerprint == as_text
    assert features(graph).tolist() == [[1, 0.5, 2], [2.5, 1, 3]]
    assert (graph.num_nodes, graph.num_edges, graph.num_features) == (2, 2, 3)


def test_import_says_what_it_did(imported, capsys):
    imported(",id,a,name,label,split\n0,1,5,Al,x,train\n1,2,6,Bo,y,val\n", "src,dst\n1,2\n1,2\n")
    assert capsys.readouterr().err.splitlines()[:4] == [
        'Features: 1 (float32) from "a".',
        'Not used from nodes: "", "name".',
        "Edges: read 2, merged 1 repeat, added 1 reverse edge (directed=True adds none).",
        'Labels: 2 classes from "label"; 1 train, 1 val.',
    ]


def test_likely_slips_stop_and_have_a_way_on(imported):
    with pytest.raises(RaygraphError, match=r'row 3: "Total" looks like the sum .* move it up'):
        imported("id\n1\n2\nTotal\n")
    assert imported("id\nTotal\n1\n2\n").num_nodes == 3
    with pytest.raises(RaygraphError, match=r"'Red ' and 'red'.* task=.multiclass"):
        imported("id,label\n1,red\n2,Red \n")
    assert imported("id,label\n1,red\n2,Red \n", task="multiclass").num_classes == 2


@pytest.mark.parametrize(
    "ids",
    [[5, -3], [2**53 + 1, 2**53], ["007", "7"], ["NA", "null"], ["1" * 21, "2"], ["東京", "a b"]],
)
def test_ids_in_csv_come_back_exactly(imported, ids):
    graph = imported("id\n{}\n{}\n".format(*ids), f"src,dst\n{ids[1]},{ids[0]}\n", directed=True)
    assert (graph.node_ids.to_pylist(), stored_edges(graph._store)) == (ids, [(1, 0)])


@pytest.mark.parametrize("node_type", [pa.int8(), pa.uint64(), pa.string(), pa.large_string()])
@pytest.mark.parametrize("edge_type", [pa.int64(), pa.string()])
def test_ids_join_across_types(imported, node_type, edge_type):
    edges = {"src": pa.array([7]).cast(edge_type), "dst": pa.array([9]).cast(edge_type)}
    graph = imported({"id": pa.array([9, 7]).cast(node_type)}, edges, directed=True)
    assert (graph.node_ids.type, stored_edges(graph._store)) == (node_type, [(1, 0)])


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ("10\n-1\n\n3", [10, None, None, 3]),
        ("1.0\nNaN\n-1.0\n0.0", [1.0, None, None, 0.0]),
        ("1\nNA\n2\n2", [1, None, 2, 2]),
        ("EU\nNa\n\nNone", ["EU", "Na", None, "None"]),
        ("01\n1\n1\n1", ["01", "1", "1", "1"]),
    ],
)
def test_labels_keep_their_values(imported, column, expected):
    rows = "".join(f"{node},{label}\n" for node, label in enumerate(column.split("\n")))
    assert repr(labels(imported(f"id,label\n{rows}"))) == repr(expected)


def test_fractional_labels_are_not_classes(imported):
    graph = imported({"id": [1, 2], "label": [0.5, None], "split": ["train", "train"]})
    assert graph.classes == []
    assert graph._store.labelled(graph._store.nodes, "train").tolist() == [0]


def test_named_columns_take_their_roles(imported):
    graph = imported(
        {"key": [1, 2], "a": [3, 4], "b": [5, 6], "y": [True, False], "fold": ["Valid", "TRAIN"]},
        {"from": [1], "to": [2]},
        **{"id": "key", "src": "from", "dst": "to", "label": "y", "split": "fold"},
        features=["b"],
    )
    store = graph._store
    assert (features(graph).tolist(), labels(graph)) == ([[5], [6]], [True, False])
    assert [store.split(store.nodes, name).tolist() for name in ("train", "val")] == [[1], [0]]


def test_column_names_may_hold_dots_and_slashes(imported):
    nodes = {"id": [1], "a": [{"b": "text"}], "a.b": [5], "../c": [6]}
    graph = imported(nodes, {"src": [1], "dst": [1], "../w": [7]})
    assert features(graph).tolist() == [[5, 6]]
    assert whole(graph._store, graph._store.edges, "../w").tolist() == [7]


def test_a_label_in_another_case_is_not_a_feature(imported):
    graph = imported("id,a,Label\n1,5,0\n2,6,1\n")
    assert (features(graph).tolist(), labels(graph)) == ([[5], [6]], [0, 1])


def test_gzipped_and_tab_separated_files(tmp_path):
    (tmp_path / "blob").write_bytes(gzip.compress(b"src\tdst\n1\t2\n"))
    (tmp_path / "edges.tsv.gz").symlink_to("blob")
    nodes = write_table(tmp_path / "nodes.csv", "id,a\n1,True\n2, 0.5\n")
    graph = Graph.from_tables(nodes, tmp_path / "edges.tsv.gz", tmp_path / "graph")
    assert (graph.num_edges, features(graph).tolist()) == (2, [[1], [0.5]])


@given(graph=edge_lists(max_nodes=6), directed=st.booleans(), timed=st.booleans(), data=st.data())
@settings(max_examples=30)
def test_repeats_merge_only_where_attributes_agree(tmp_path_factory, graph, directed, timed, data):
    num_nodes, src, dst = graph
    times = data.draw(st.lists(st.integers(0, 2), min_size=len(src), max_size=len(src)))
    folder = tmp_path_factory.mktemp("edges")
    columns = {"src": src, "dst": dst} | ({"t": pa.array(times, pa.int16())} if timed else {})
    files = write_table(folder / "n", {"id": range(num_nodes)}), write_table(folder / "e", columns)
    store = Graph.from_tables(*files, folder / "graph", directed=directed)._store

    rows = [(u, v, t if timed else 0) for u, v, t in zip(src, dst, times, strict=True)]
    stored_times = whole(store, store.edges, "t") if timed else [0] * store.edges.count
    stored = [(*ends, t) for ends, t in zip(stored_edges(store), stored_times, strict=True)]
    expected = set(rows) | (set() if directed else {(v, u, t) for u, v, t in rows})
    assert Counter(stored) == Counter(expected)
    origin, turned = store.origin(store.edges)
    for (u, v, t), row, is_reverse in zip(stored, origin, turned, strict=True):
        assert rows[row] == ((v, u, t) if is_reverse else (u, v, t))
        assert directed or row == origin[stored.index((v, u, t))]
    symmetric = store.topology().symmetric
    linked = set(zip(symmetric.indices, symmetric.row_of_each_entry(), strict=True))
    assert linked == {pair for u, v, _ in rows for pair in ((u, v), (v, u))}


def test_edge_attributes_keep_their_values(imported):
    edges = {"src": [2, 1], "dst": [1, 2], "kind": ["b", None], "big": [2**53 + 1, 0]}
    edges |= {"day": [datetime.date(1970, 1, 2)] * 2, "v": [[1, 2], [3, 4]], "gap": [None, 1]}
    store = imported({"id": [1, 2]}, edges, directed=True)._store
    stored = {each.name: whole(store, store.edges, each.name) for each in store.edges.attributes}
    expected = {"kind": [0, -1], "big": [2**53 + 1, 0], "day": [86_400 * 10**6] * 2}
    np.testing.assert_equal(stored, expected | {"v": [[1, 2], [3, 4]], "gap": [np.nan, 1]})
    assert stored["big"].dtype == np.int64
    assert store.categories(store.edges, "kind").to_pylist() == ["b"]


@pytest.mark.parametrize("partitions", [1, 3, 7])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_features_are_read_in_pieces(tmp_path, monkeypatch, partitions, dtype):
    x = (np.arange(1000 * 40) % 2000).astype(dtype).reshape(1000, 40)
    vectors = pa.FixedSizeListArray.from_arrays(x.ravel(), 40)
    parquet.write_table(pa.table({"id": range(1000), "v": vectors}), tmp_path / "nodes")
    rows_read, read_pieces = [], tables.Table.chunks

    def watched(table, columns, *given, **sampling):
        for piece in read_pieces(table, columns, *given, **sampling):
            rows_read.extend([len(piece)] * ("v" in columns and not sampling))
            yield piece

    monkeypatch.setattr(workspace, "_LARGEST_CHUNK", 8000)
    monkeypatch.setattr("raygraph.importing.shifts._ROWS_IN_A_SPAN", 1)
    monkeypatch.setattr(tables.Table, "chunks", watched)
    files = tmp_path / "nodes", write_table(tmp_path / "edges", NO_EDGES)
    graph = Graph.from_tables(*files, tmp_path / "graph", partitions=partitions)
    assert sum(rows_read) == 1000 + 8  # with the profile's sample
    assert max(rows_read) <= 100
    assert graph._store.num_partitions == partitions
    np.testing.assert_array_equal(features(graph), x, strict=True)
