"""Each fault gets one message, before Ray starts, and leaves every file as it was."""

import shutil

import pytest

from tests.graphs import snapshot, write_table

NODES = "id,a,label,split\nu,1,x,train\nv,2,y,train\nw,3,x,val\n"
EDGES = "src,dst\nu,v\nv,w\n"
IMPORT = ["import", "--nodes", "nodes.csv", "--edges", "edges.csv", "--out", "graph"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:1")  # Connecting is itself refused.
    write_table(tmp_path / "nodes.csv", NODES)
    write_table(tmp_path / "edges.csv", EDGES)
    return tmp_path


@pytest.fixture
def harmless_refusal(folder, refusal):
    def run(*words):
        before = snapshot(folder)
        message = refusal(*words)
        assert snapshot(folder) == before
        return message

    return run


def vectors(*rows):
    return {"id": [*"uvw"], "a": list(rows)}


@pytest.mark.parametrize(
    ("nodes", "edges", "flags", "expected"),
    [
        (NODES, EDGES, ["--nodes", "gone.csv"], "gone.csv does not exist"),
        (NODES, EDGES, ["--edges", "none*"], "There is no file in none*"),
        (NODES, EDGES, ["--id", "key"], 'nodes.csv has no column "key". Its columns are "id", "a"'),
        (NODES, EDGES, ["--label", "y"], "Name the right one with --label"),
        (NODES, EDGES, ["--split", "fold"], "Name the right one with --split"),
        (NODES, EDGES, ["--features", "a", "b"], 'no column "b"'),
        (NODES, EDGES, ["--features", "label"], '"label" is the label'),
        (NODES, EDGES, ["--features", "split"], 'row 1: column "split" holds "train"'),
        (NODES, EDGES, ["--dst", "src"], '--src and --dst both name "src"'),
        (NODES, EDGES, ["--partitions", "4"], "partitions is 4, but the graph has only 3 nodes"),
        (NODES, EDGES, ["--partitions", "0"], "at least 1, not 0"),
        (NODES, "start,dst\nu,v\n", [], 'edges.csv has no column "src"'),
        (
            NODES + "v,4,x,test\n",
            EDGES,
            [],
            'nodes.csv, row 4: id "v" is a duplicate of nodes.csv, row 2',
        ),
        (NODES + ",4,x,test\n", EDGES, [], 'nodes.csv, row 4: "id" is empty'),
        (NODES, EDGES + "u,z\nu,q\n", [], 'row 3: dst "z" is not in nodes.csv (2 such rows)'),
        ("id\n7\n8\n", "src,dst\n007,8\n", [], 'row 1: src "007" is not in nodes.csv'),
        (NODES + "z,NaN,x,test\n", EDGES, [], 'row 4: column "a" has a missing value'),
        (NODES + "z,,x,test\n", EDGES, [], 'row 4: column "a" has a missing value'),
        (NODES + "z,1e99,x,test\n", EDGES, [], 'holds "1e99", which is not a finite float32'),
        (NODES + "z,4o,x,test\n", EDGES, [], 'row 4: column "a" holds "4o"'),
        (
            vectors([1.0, 2], [3, float("nan")], [5, 6]),
            EDGES,
            [],
            'row 2: column "a" has a missing value',
        ),
        (vectors([1, 2], [3, 4], [5, None]), EDGES, [], 'row 3: column "a" has a missing value'),
        (vectors([1, 2], [3], [5, 6]), EDGES, [], "has 1 values, but the first row has 2"),
        (vectors([1, 2], None, [5, 6]), EDGES, [], "has 0 values, but the first row has 2"),
        ('id,a\nu,"1,500"\nv,2\nw,3\n', EDGES, [], 'row 1: column "a" holds "1,500". If its comma'),
        (NODES, "src,dst,w\nu,v,1\nv,w,#REF!\n", [], 'edges.csv, row 2: column "w" holds "#REF!"'),
        ({"id": [0.5, 1]}, EDGES, [], "ids must be integers or strings"),
        (NODES + "z,4,x,tarin\n", EDGES, [], 'row 4: split "tarin" is not train, val or test'),
        (NODES + "z,4\n", EDGES, [], 'row 4: "z,4" has 2 columns and not 4'),
        ("id,a,a\nu,1,2\n", EDGES, [], 'more than one column "a"'),
        ("id,a\n", EDGES, [], "nodes.csv has no rows"),
        ("", EDGES, [], "nodes.csv has no rows"),
        ("PAR1 and no more", EDGES, [], "Cannot read nodes.csv"),
    ],
)
def test_a_bad_table(folder, command, harmless_refusal, nodes, edges, flags, expected):
    command(*IMPORT)
    write_table(folder / "nodes.csv", nodes)
    write_table(folder / "edges.csv", edges)
    assert expected in harmless_refusal(*IMPORT, "--overwrite", *flags)
    assert expected in harmless_refusal(*IMPORT, "--out", "new", *flags)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        (
            NODES.replace("train", "test"),
            'no labelled training node: no node has the split "train"',
        ),
        (NODES.replace("label", "kind"), "no labelled training node: it has no labels"),
        ("id,label,split\nu,,train\nv,NaN,train\nw,1,val\n", 'none of the 2 nodes in "train" has'),
        (NODES.replace(",y,", ",x,"), "are all one class"),
    ],
)
def test_a_graph_that_cannot_be_trained_on(folder, command, harmless_refusal, nodes, expected):
    write_table(folder / "nodes.csv", nodes)
    command(*IMPORT)
    assert expected in harmless_refusal("train", "graph", "--out", "run")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--epochs", "0"], "--epochs must be"),
        (["--workers", "0"], "--workers must be"),
        (["--seed", "-1"], "--seed must be"),
        (["--lr", "nan"], "--lr must be"),
        (["--batch-size", "0"], "--batch-size must be"),
        (
            ["--batching", "ibmb-batch", "--eps", "1"],
            "--eps does not apply to --batching ibmb-batch",
        ),
        (["--model", "gat", "--hidden", "10"], "multiple of gat's 4 heads"),
    ],
)
def test_a_bad_setting(command, harmless_refusal, flags, expected):
    command(*IMPORT)
    assert expected in harmless_refusal("train", "graph", "--out", "run", *flags)


@pytest.mark.parametrize("overwrite", [[], ["--overwrite"]])
@pytest.mark.parametrize("words", [IMPORT, ["train", "graph"]])
def test_an_output_that_holds_something_else(folder, command, harmless_refusal, words, overwrite):
    command(*IMPORT)
    (folder / "mine/nodes").mkdir(parents=True)
    (folder / "mine/manifest.json").write_text("{}")
    message = harmless_refusal(*words, "--out", "mine", *overwrite)
    assert "mine holds something else (manifest.json, nodes)" in message
    assert "is a file" in harmless_refusal(*words, "--out", "nodes.csv", *overwrite)


def test_a_store_is_replaced_only_on_request_and_only_alone(folder, command, harmless_refusal):
    command(*IMPORT)
    assert "already holds a graph store" in harmless_refusal(*IMPORT)
    assert "holds something else" in harmless_refusal(
        "train", "graph", "--out", "graph", "--overwrite"
    )
    shutil.copy("nodes.csv", "graph/nodes/0")
    assert "(nodes/0/nodes.csv)" in harmless_refusal(*IMPORT, "--overwrite")
    (folder / "graph/nodes/0/nodes.csv").unlink()
    command(*IMPORT, "--overwrite", "--directed")
    assert "2, directed" in command("info", "graph")
    assert not list(folder.rglob(".raygraph*"))


def test_other_paths(command, harmless_refusal):
    command(*IMPORT)
    assert "There is no graph store at" in harmless_refusal("info", "nowhere")
    assert "is not a training run" in harmless_refusal("predict", "graph", "--out", "p.parquet")
    assert "holds something else" in harmless_refusal("demo", "--out", ".")
