"""Tables as databases and warehouses export them."""

import uuid

import pyarrow as pa
import pytest
from pyarrow import parquet

from raygraph import Graph, RaygraphError
from tests.graphs import write_table
from tests.importing.tables import attributes, named_edges

NO_EDGES = "src,dst\n"
SPARK_VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def test_hive_folders_keep_their_key_columns(imported, tmp_path):
    nodes = {"id": [1, 2, 3], "label": [7, None, 10], "split": ["train", "test", "val"]}
    parquet.write_to_dataset(pa.table(nodes), tmp_path / "n", ["split", "label"])
    edges = {
        "src": [1, 2],
        "dst": [2, 3],
        "day": ["1970-01-02", "1970-01-03"],
        "kind": ["a/b", "c"],
    }
    parquet.write_to_dataset(pa.table(edges), tmp_path / "e", ["day", "kind"])
    graph = imported(tmp_path / "n", tmp_path / "e", directed=True)
    store = graph._store
    assert (graph.node_ids.to_pylist(), graph.classes) == ([2, 1, 3], [7, 10])
    assert (store.target(store.nodes).tolist(), store.split(store.nodes, "val").tolist()) == (
        [-1, 0, 1],
        [2],
    )
    assert attributes(graph) == {"day": [86_400 * 10**6, 172_800 * 10**6], "kind": [0, 1]}
    assert store.categories(store.edges, "kind").to_pylist() == ["a/b", "c"]


def test_hive_folders_of_text_with_an_end_as_their_key(imported, tmp_path):
    for source, rows in {"1": "2\n3\n", "2": "3\n"}.items():
        (tmp_path / f"e/src={source}").mkdir(parents=True)
        write_table(tmp_path / f"e/src={source}/part-0.csv", "dst\n" + rows)
    assert named_edges(imported(None, tmp_path / "e", directed=True)) == [(1, 2), (1, 3), (2, 3)]
    with pytest.raises(RaygraphError, match=r'src=1/part-0.csv, row 2: dst "3" is not in'):
        imported("id\n1\n2\n", tmp_path / "e")


def test_sparks_dense_and_sparse_vectors(imported, tmp_path):
    vectors = [
        {"type": 0, "size": 3, "indices": [0, 2], "values": [4, 5]},
        {"type": 1, "values": [1, 0.5, 2]},
        {"type": 0, "size": 3, "indices": [], "values": []},
        None,
    ]
    nodes = write_table(tmp_path / "n", {"id": range(4), "v": pa.array(vectors, SPARK_VECTOR)})
    graph = imported(nodes, NO_EDGES, fill_missing=9)
    assert attributes(graph)["x"] == [[4, 0, 5], [1, 0.5, 2], [0, 0, 0], [9, 9, 9]]


def test_sparks_csv_has_backslashes_before_quotes(imported):
    graph = imported('id,label\n1,"say \\"hi\\", then"\n2,"a\\\\b, c"\n', NO_EDGES)
    assert graph.classes == ["a\\b, c", 'say "hi", then']


def test_a_path_that_ends_with_a_backslash(imported):
    assert named_edges(imported(None, 'src,dst\n"C:\\","D:\\"\n', directed=True)) == [
        ("C:\\", "D:\\")
    ]


def test_bigquerys_times_are_instants(imported):
    times = ["10:00:00 UTC", "10:00:00.25 UTC", "10:00:00.250000 UTC"]
    rows = "".join(f"1,2,1970-01-01 {time}\n" for time in times)
    graph = imported(None, "src,dst,time\n" + rows, directed=True)
    assert attributes(graph) == {"time": [36_000_000_000, 36_000_250_000]}


def test_bigquerys_json_has_integers_as_text(imported):
    nodes = '{"id":"9007199254740993","v":[0.5,1],"ok":true}\n{"id":"2","v":[2,3],"ok":false}\n'
    graph = imported(nodes, '{"src":"2","dst":"9007199254740993"}\n', directed=True)
    assert named_edges(graph) == [(2, 2**53 + 1)]
    assert attributes(graph)["x"] == [[0.5, 1, 1], [2, 3, 0]]


def test_postgres_arrays_truths_and_times(imported):
    nodes = 'id,v,ok,tags,label\n1,"{1,2}",t,{7},"{a,b}"\n2,"{3,4.5}",f,"{7,8}",{b}\n'
    edges = 'src,dst,time,n\n1,2,1970-01-01 01:00:01.5+01,"{5,6}"\n'
    graph = imported(nodes, edges, task="multilabel", directed=True)
    assert attributes(graph) == {"x": [[1, 2, 1], [3, 4.5, 0]], "time": [1_500_000], "n": [[5, 6]]}
    assert graph._store.target(graph._store.nodes).tolist() == [[1, 1], [0, 1]]


@pytest.mark.parametrize("cells", [("1;2;3", "4;5;6.5"), ('"1,2,3"', '"4,5,6.5"')])
def test_lists_without_brackets(imported, cells):
    graph = imported("id,v\n1,{}\n2,{}\n".format(*cells), NO_EDGES)
    assert attributes(graph)["x"] == [[1, 2, 3], [4, 5, 6.5]]


def test_thousands_are_no_list(imported):
    with pytest.raises(RaygraphError, match='column "v" holds "1,200,300"'):
        imported('id,v\n1,"1,200,300"\n2,"4,000,000"\n', NO_EDGES)


@pytest.mark.parametrize("kind", [pa.uuid(), pa.binary(16), pa.binary()])
def test_binary_uuids_join_with_written_ones(imported, tmp_path, kind):
    ids = [uuid.UUID(int=n << 100) for n in (0, 7, 2**27)]
    nodes = write_table(tmp_path / "n", {"id": pa.array([id.bytes for id in ids], kind)})
    graph = imported(nodes, f"src,dst\n{ids[2]},{ids[0]}\n", directed=True)
    assert graph.node_ids.to_pylist() == list(map(str, ids))
    assert named_edges(graph) == [(str(ids[2]), str(ids[0]))]


@pytest.mark.parametrize(
    ("nodes", "edges"),
    [
        (
            "personId:ID(P),age:int,zip:string,v:float[],class,:LABEL",
            ":START_ID(P),:END_ID(P),:IGNORE,:TYPE",
        ),
        (
            ":ID,age:long,zip:IGNORE,v:double[],label:string,:LABEL",
            "a:START_ID,b:END_ID,c:IGNORE,:TYPE",
        ),
        ("~id,age:Int,zip:String,v:Float[],class:String,~label", "~from,~to,~id,~label"),
        ("_id,age,zip:string,v,class,_labels", "_start,_end,,_type"),
    ],
)
def test_the_headers_of_neo4j_and_neptune(imported, nodes, edges):
    graph = imported(
        f"{nodes}\nu,30,10115,1;2,a,Person\nv,40,20095,3;4,b,Person\n",
        f"{edges}\nu,v,e1,KNOWS\nu,v,e2,KNOWS\n",
        directed=True,
    )
    assert (named_edges(graph), graph.classes) == ([("u", "v")], ["a", "b"])
    assert attributes(graph) == {"x": [[30, 1, 2], [40, 3, 4]], edges.rpartition(",")[2]: [0]}


@pytest.mark.parametrize("pattern", ["", "*/*.parquet", "data"])
@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/a", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_a_table_whose_files_can_hold_deleted_rows_is_refused(
    imported, tmp_path, log, name, pattern
):
    (tmp_path / "e" / log).parent.mkdir(parents=True)
    write_table(tmp_path / "e" / log, "{}")
    (tmp_path / "e/data").mkdir()
    write_table(tmp_path / "e/data/part-0.parquet", {"src": [1], "dst": [2]})
    with pytest.raises(RaygraphError, match=f"a table of {name}'s.* plain Parquet"):
        imported(None, tmp_path / "e" / pattern)


def test_a_schema_with_merge_keys_and_aliases(tmp_path):
    write_table(tmp_path / "e.csv", "on,007\n1,2\n")
    schema = "base: &base {file: e.csv, from: a, to: a, src: on, dst: 007}\nedges:\n"
    schema += "  - *base\n  - {<<: *base, name: back, src: 007, dst: on, directed: true}\n"
    store = Graph.from_schema(write_table(tmp_path / "s.yaml", schema), tmp_path / "g")._store
    assert [store.incoming(edges).indices.tolist() for edges in store.edge_types] == [[1, 0], [1]]


def test_a_dump_of_mysql(real_data, tmp_path):
    schema = f"""
    nodes:
      driver: {{file: {real_data}/f1/drivers.csv, id: driverId, fill_missing: 0}}
      race: {{file: {real_data}/f1/races.csv, id: raceId, features: [year, round]}}
    edges:
      - {{file: {real_data}/f1/qualifying.csv, from: driver, to: race, src: driverId, dst: raceId}}
    """
    graph = Graph.from_schema(write_table(tmp_path / "f1.yaml", schema), tmp_path / "graph")
    store, rows = graph._store, (real_data / "f1/qualifying.csv").read_text().splitlines()[1:]
    assert (graph.num_edges, graph.of_type("driver").num_features) == (2 * len(rows), 1)
    absent = sum(row.endswith((r"\N", '""')) for row in rows)
    assert (store.whole(store.edge_types[0], "q3") == -1).sum() == absent > 0
