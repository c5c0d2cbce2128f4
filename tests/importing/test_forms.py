"""Tables as people save them. Each form must give the graph of the clean files."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from raygraph import Graph, RaygraphError
from raygraph.importing.readers import decoding, text
from tests.graphs import stored_edges, write_table
from tests.importing.tables import DATES, EDGES, NODES, facts


def by_line(change):
    return lambda table: "".join(
        change(line, n) + "\n" for n, line in enumerate(table.splitlines())
    )


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, table in files.items():
            archive.writestr(name, table)
    return content.getvalue()


FORMS = {
    "tabs": lambda t: t.replace(",", "\t"),
    "bars": lambda t: t.replace(",", "|"),
    "semicolons": lambda t: t.replace(",", ";"),
    "decimal commas": lambda t: t.replace(",", ";").replace(".", ","),
    "decimal commas in tabs": lambda t: t.replace(",", "\t").replace(".", ","),
    "padded": lambda t: t.replace(",", ", "),
    "padded but for quoted cells": lambda t: t.replace(",", ", ").replace(", thé", ',"thé"'),
    "quoted": by_line(lambda line, _: '"' + line.replace(",", '","') + '"'),
    "CRLF": lambda t: t.replace("\n", "\r\n"),
    "CR": lambda t: t.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "byte-order mark": lambda t: t.encode("utf-8-sig"),
    "UTF-16": lambda t: t.encode("utf-16"),
    "UTF-16 without a mark": lambda t: t.encode("utf-16-be"),
    "Windows-1252": lambda t: t.encode("cp1252"),
    "gzip": lambda t: gzip.compress(t.encode(), mtime=0),
    "bzip2": lambda t: bz2.compress(t.encode()),
    "xz": lambda t: lzma.compress(t.encode()),
    "zstd": lambda t: pa.compress(t.encode(), "zstd", asbytes=True),
    "zip": lambda t: zipped({"__MACOSX/._a.csv": "\0", "data/": "", "data/a.csv": t}),
    "zip of parts": lambda t: zipped(
        {f"{10 - n}.csv": f"{t.split()[0]}\n{row}" for n, row in enumerate(t.split()[:0:-1])}
    ),
    "JSON lines": lambda t: pd.read_csv(io.StringIO(t)).to_json(orient="records", lines=True),
    "a JSON array": lambda t: pd.read_csv(io.StringIO(t)).to_json(orient="records", indent=1),
    "JSON lines of text, without nulls": lambda t: "\n".join(
        json.dumps({k: v for k, v in row.items() if v}) for row in csv.DictReader(io.StringIO(t))
    ),
    "backslash N": lambda t: t.replace("0,0,,", r"0,0,\N,\N"),
    "blank rows": by_line(lambda line, _: f"\n{line}\n{',' * line.count(',')}\n  "),
    "comments": by_line(lambda line, _: f"# one, two\n{line}\n# {',' * line.count(',')}\n#end"),
    "commented header": lambda t: f"# A graph\n#{t}",
    "title": lambda t: f"Export of 3 May\nBy the lab,,,{',' * t.startswith('id')}\n\n{t}",
    "header in capitals": by_line(
        lambda line, n: line if n else f" {line.upper().replace(',', ' , ')} "
    ),
    "usual names": lambda t: (
        t.replace("src,dst", "Source,Target").replace("id,", "node_id,").replace("label", "Class")
    ),
    "saved index": by_line(lambda line, n: f"{n - 1 if n else ''},{line}"),
    "index saved twice": by_line(lambda line, n: f"{n - 1 if n else 'Unnamed: 0'},{line}"),
    "empty columns": by_line(lambda line, _: f"{line},,"),
    "splits": lambda t: t.replace("train", "TRAIN").replace("val", "Validation"),
    "valid": lambda t: t.replace("val", "valid"),
    "-1 and NaN": lambda t: t.replace("0,0,,", "0,0,-1,NaN"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_way_of_saving(imported, clean, form):
    assert facts(imported(FORMS[form](NODES), FORMS[form](EDGES))) == clean


@pytest.mark.parametrize(
    ("edges", "options"),
    [
        (EDGES.replace(",", " "), {}),
        (EDGES.replace(",", "  \t ").replace("\n", " \n  "), {}),
        (EDGES.partition("\n")[2], {}),
        (EDGES + EDGES.partition("\n")[2], {}),
        (
            "# Directed graph\n# Nodes: 4\n# FromNodeId\tToNodeId\tw\ttime\n"
            + EDGES.partition("\n")[2].replace(",", "\t"),
            {},
        ),
        (EDGES.replace("\n10,", "\n10.0,").replace("\n30,", "\n30.0,"), {}),
        (EDGES.replace("\n", "\n99,10,7,7\n10,,8,8\n", 1), {"drop_dangling": True}),
        (DATES.format("1970-01-02", "1970-01-03", "1970-01-01"), {}),
        (
            DATES.format(
                "1970-01-02T01:00:00+01:00", "1970-01-03T00:00:00Z", "1970-01-01T00:00:00Z"
            ),
            {},
        ),
        (DATES.format("2 Jan 1970", "03 January 1970", "1 Jan 1970"), {}),
        (DATES.format("02.01.1970 00:00", "03.01.1970", "1.1.1970"), {}),
        (DATES.format("1/2/1970", "1/3/1970", "1/1/1970"), {"date_format": "%m/%d/%Y"}),
        (DATES.format("1/2/70", "1/3/70", "1/1/70"), {"date_format": "%D"}),
        (DATES.format("1970-01-02T01:00+01:00", "1970-01-03 00", "1970-01-01 00:00:00 UTC"), {}),
    ],
)
def test_a_way_of_writing_edges(imported, clean, edges, options):
    assert facts(imported(edges=edges, **options)) == clean


def test_vectors_missing_values_no_header_and_npy(imported, clean, tmp_path, capsys):
    vectors = 'id,v,label,split\n10,"[0.5, 1]",café,train\n'
    vectors += '20,[1.25 -2],thé,val\n30,"[3,4]",café,test\n40,,,\n'
    assert facts(imported(vectors, fill_missing=0)) == clean
    assert facts(imported(NODES.replace("40,0,0", "40,NA,"), fill_missing=0)) == clean
    assert capsys.readouterr().err.count("Filled 2 missing values with 0.") == 2
    assert facts(imported(NODES.partition("\n")[2], label="4", split="5")) == clean
    np.save(tmp_path / "b.npy", np.array([1, -2, 4, 0]))
    assert facts(imported(features=["a", tmp_path / "b.npy"])) == clean


def test_tables_in_memory(imported, clean, tmp_path):
    frames = [pd.read_csv(tmp_path / name) for name in ("nodes", "edges")]
    assert facts(imported(*frames)) == clean
    assert (
        facts(imported(frames[0].set_index("id"), frames[1].astype({"src": float, "dst": str})))
        == clean
    )
    assert facts(imported(*map(pa.Table.from_pandas, frames))) == clean


@pytest.mark.slow
def test_ray_datasets(two_cpus, imported, clean, tmp_path):
    import ray.data

    frames = [pd.read_csv(tmp_path / name) for name in ("nodes", "edges")]
    assert facts(imported(*(ray.data.from_pandas([f[:1], f[1:]]) for f in frames))) == clean


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("pattern", ["", "part-*"])
def test_shards_in_natural_order_with_empty_ones(imported, clean, tmp_path, kind, pattern):
    frame, folder = pd.read_csv(tmp_path / "nodes"), tmp_path / "shards"
    folder.mkdir()
    for name, rows in {
        "2": frame[:1],
        "3": frame[:0],
        "10": frame[1:][frame.columns[::-1]],
    }.items():
        getattr(rows, f"to_{kind}")(folder / f"part-{name}.{kind}", index=False)
    for name in ("_SUCCESS", ".part-2.crc", "part-4"):
        (folder / name).write_text("" if name == "part-4" else "?")
    assert facts(imported(folder / pattern)) == clean


def test_rows_that_span_blocks(imported, monkeypatch):
    rows = [f'{i},"line\n# and ""line""",{i}.5\n\n' for i in range(300)]
    for module in (decoding, text):
        monkeypatch.setattr(module, "LONGEST_ROW", 256)
    store = imported("id,note,a\n" + "".join(rows), "src,dst\n", partitions=3)._store
    assert store.whole(store.nodes, "x")[:, 0].tolist() == [i + 0.5 for i in range(300)]


def test_an_edge_list_alone(imported, tmp_path):
    graph = imported(None, "#tag 007\n7 #tag\n#tag 007\n", directed=True)
    assert (graph.node_ids.to_pylist(), stored_edges(graph._store)) == (
        ["#tag", "007", "7"],
        [(2, 0), (0, 1)],
    )
    np.save(tmp_path / "x.npy", np.eye(4))
    assert imported(None, "0 2\n", features=tmp_path / "x.npy").num_nodes == 4


def test_collegemsg_imports_as_it_is(real_data, tmp_path):
    file = real_data / "collegemsg/CollegeMsg.txt.gz"
    store = Graph.from_tables(None, file, tmp_path, directed=True)._store
    rows = np.unique(np.loadtxt(file, np.int64, skiprows=1), axis=0)
    ids, times = store.ids(store.nodes).to_numpy(), store.whole(store.edges, "time")
    assert (store.num_nodes, times.dtype) == (1899, np.int64)
    assert (
        sorted(np.column_stack([ids[np.array(stored_edges(store))], times]).tolist())
        == rows.tolist()
    )


def test_an_ogb_folder_and_a_pyg_dataset(tmp_path, command):
    files = {
        "raw/edge": "0,1\n2,1\n",
        "raw/num-node-list": "3\n",
        "raw/node-feat": "1,2\n3,4\n5,6\n",
        "raw/node-label": "0\nnan\n1\n",
        "raw/node_year": "2001\n2002\n2003\n",
    }
    files |= {"split/time/train": "2\n", "split/time/valid": "0\n", "split/time/test": "1\n"}
    for name, content in files.items():
        (path := tmp_path / f"ogb/{name}.csv.gz").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(content.encode(), mtime=0))
    command("import", "--ogb", tmp_path / "ogb", "--out", tmp_path / "a")
    values = [[[1, 2], [3, 4], [5, 6]], [2001, 2002, 2003]]
    assert facts(Graph.open(tmp_path / "a")) == (
        [0, 1, 2],
        [(1, 0), (0, 1), (2, 1), (1, 2)],
        values,
        [0, 1],
        [0, -1, 1],
        [[2], [0], [1]],
    )
    command("import", "--pyg", "KarateClub", "--out", tmp_path / "b")
    assert Graph.open(tmp_path / "b").num_edges == 156


def test_a_schema_of_several_tables(tmp_path, command, capsys):
    write_table(tmp_path / "users.csv", "name,age,label\nann,30,a\nbo,40,b\n")
    write_table(tmp_path / "buys.csv", "who,what,time\nbo,7,5\nann,9,6\nbo,9,8\n")
    schema = "nodes:\n  user: {file: users.csv, id: name}\n  item:\nedges:\n"
    schema += "  - {file: buys.csv, from: user, to: item, name: buys, src: who, dst: what}\n"
    command(
        "import", "--schema", write_table(tmp_path / "graph.yaml", schema), "--out", tmp_path / "g"
    )
    graph = Graph.open(tmp_path / "g")
    store, (_, back) = graph._store, graph._store.edge_types
    assert graph.metadata() == (
        ["user", "item"],
        [("user", "buys", "item"), ("item", "rev_buys", "user")],
    )
    assert (graph.of_type("item").node_ids.to_pylist(), graph.num_features) == ([7, 9], 1)
    assert (store.incoming(back).indices.tolist(), store.whole(back, "time").tolist()) == (
        [1, 0, 1],
        [6, 5, 8],
    )
    assert "3 item rev_buys user" in command("info", tmp_path / "g")
    Graph.from_schema(tmp_path / "graph.yaml", tmp_path / "again")
    assert [line.partition(":")[0] for line in capsys.readouterr().err.splitlines()[:3]] == [
        "Features of user",
        "Features of item",
        "Edges (user buys item) from who to what",
    ]


def test_integers_never_pass_through_float32(imported):
    big = 2**53 + 1
    store = imported(
        f"id,time,n\n1,{big},{big}\n", f'src,dst,v\n1,1,"[{big}, 1]"\n', attributes=["time", "n"]
    )._store
    found = [
        store.whole(rows, each.name).tolist()
        for rows in store.row_types
        for each in rows.attributes
    ]
    assert found == [[big], [big], [[big, 1]]]


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (
            NODES,
            DATES.format("1/2/1970", "1/3/1970", "1/1/1970"),
            r'edges, row 1: in column "time".*`date_format`',
        ),
        (
            NODES,
            DATES.format("31/4/1970", "30/3/1970", "1/1/1970"),
            'row 1: column "time" holds "31/4/1970"',
        ),
        (
            NODES,
            "src,source,to,target\n10,20,30,40\n",
            r"\['to', 'target'\]. Choose one with `dst`",
        ),
        (NODES, zipped({"[Content_Types].xml": ""}), "a spreadsheet. Save its sheet as CSV"),
        (NODES, b"Obj\x01\0\x04\xff\xfe\x81", "neither Parquet nor text.* Export"),
        (NODES, EDGES.replace("0.5", "0\0"), "neither Parquet nor text, as it holds NUL bytes"),
        (NODES, lzma.compress(EDGES.encode())[:-20], "Cannot read edges: "),
        (NODES, gzip.compress(EDGES.encode(), mtime=0)[:-20], "Cannot read edges: "),
        (NODES, '{"src": 10, "dst": 20}\n{"src": ', "Cannot read edges as JSON lines"),
        (NODES, "ann,bo\ncy,di\n", "edges, line 1: .* header=True or header=False"),
        (NODES, "3 nodes in all\n10,20\n20,30\n", "edges, line 1: .* neither a header"),
        (
            NODES,
            "src,dst\n010,20\n",
            'There is "10", but ids must be written alike. .*drop_dangling=True',
        ),
        (NODES, {"src": [2.0**53], "dst": [10]}, "no exact integer in the type double"),
        (NODES, f"src,dst,t\n10,20,{2**53 + 1}\n10,30,\n", 'row 2: column "t" is empty'),
        (NODES, 'src,dst,note\n10,20,"open\n20,30,x\n', "a quote that is never closed"),
        (NODES.replace("0.5", ""), EDGES, 'nodes, row 1: column "a" .*`fill_missing`'),
        (
            "id\ta\n1\t1,200\n2\t3,400\n",
            "src,dst\n",
            'row 1: column "a" holds "1,200".*decimal=.comma',
        ),
        ("id,a\n1,5%\n2,$7\n", "src,dst\n", 'row 1: column "a" holds "5%"'),
        (NODES.encode() + "50,1,1,é,\n".encode("cp1252"), EDGES, "only partly UTF-8.*`encoding`"),
        ("id,label\n" + "".join(f"{i},{i * 37}\n" for i in range(50)), EDGES, "task=.regression"),
    ],
)
def test_what_is_ambiguous_is_named(imported, nodes, edges, message):
    with pytest.raises(RaygraphError, match=message):
        imported(nodes, edges)
