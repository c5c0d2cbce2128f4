"""The store depends neither on how an import is cut into tasks, nor on where they run."""

from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

from raygraph import Graph, RaygraphError
from raygraph.importing import distinct, ids, sorting
from raygraph.importing.readers import table
from raygraph.kernels.edges import unite
from raygraph.store import spool, workspace
from tests.graphs import write_table

SCHEMA = """
nodes:
  user: {file: users.csv, fill_missing: 0}
  item:
edges:
  - {file: buys, from: user, to: item, name: buys}
  - {file: knows.csv, from: user, to: user, name: knows, directed: true, drop_dangling: true}
"""


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("tables"), np.random.default_rng(0)
    users = np.char.add("u", rng.permutation(300).astype(str))
    gaps = pa.array(rng.random(300), mask=np.arange(300) % 100 == 99)
    labels = pa.array(rng.integers(4, size=300), mask=rng.random(300) < 0.2)
    csv.write_csv(pa.table({"id": users, "a": gaps, "label": labels}), folder / "users.csv")
    buys = {"src": rng.choice(users[:40], 900), "dst": rng.integers(30, size=900) * 7}
    buys |= {"kind": rng.choice([*"abc"], 900), "v": rng.integers(2, size=(900, 2)).tolist()}
    parquet.write_table(pa.table(buys), folder / "buys", row_group_size=100)
    ends = rng.choice([*users, "nobody"], (2, 900))
    csv.write_csv(pa.table({"src": ends[0], "dst": ends[1]}), folder / "knows.csv")
    return write_table(folder / "schema.yaml", SCHEMA)


@pytest.fixture(scope="module")
def whole(schema):
    return Graph.from_schema(schema, schema.parent / "whole", partitions=3)._store


@contextmanager
def in_small_tasks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "_BYTES_PER_TASK", 8000)
        patch.setattr(sorting, "_BYTES_PER_RANGE", 12_000)
        patch.setattr(workspace, "_LARGEST_CHUNK", 1000)
        patch.setattr(ids, "_FEW_IDS", 0)
        patch.setattr(distinct, "_FEW_VALUES", 0)
        patch.setattr(distinct, "_FEW_BYTES", 1)
        patch.setattr(spool, "_MOST_VALUES_IN_MEMORY", 0)
        yield


def test_many_small_tasks_give_the_same_store(schema, whole, tmp_path):
    with in_small_tasks():
        cut = Graph.from_schema(schema, tmp_path / "graph", partitions=3, memory="500MB")
    assert cut._store.fingerprint == whole.fingerprint


def test_the_planners_graphs_equal_those_made_in_memory(whole):
    starts = {nodes.name: whole.offset(nodes) for nodes in whole.node_types}
    relations = [(whole.incoming(e), starts[e.src], starts[e.dst]) for e in whole.edge_types]
    expected, stored = unite(relations, whole.num_nodes), whole.topology()
    assert whole.directed
    np.testing.assert_array_equal(stored.edge_ids, expected.edge_ids, strict=True)
    for name in ("incoming", "symmetric"):
        np.testing.assert_equal(vars(getattr(stored, name)), vars(getattr(expected, name)))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("u5,1", r'row 901: id "u5" is a duplicate of nodes, row 6 \(1 such row\)'),
        (",1", 'row 901: "id" is empty'),
        ("Z,1o", 'row 901: column "a" holds "1o"'),
        ("z,1", r'edges, row 901: dst "Z" is not in nodes \(1 such row\). There is "z"'),
    ],
)
def test_a_fault_in_a_later_task_names_its_row(imported, row, message):
    nodes = "id,a\n" + "".join(f"u{n},1\n" for n in range(900)) + row
    with in_small_tasks(), pytest.raises(RaygraphError, match=message):
        imported(nodes, "src,dst\n" + "u1,u2\n" * 900 + "u1,Z\n")


def test_each_text_file_is_parsed_once(imported, monkeypatch):
    parsed, open_csv = [], csv.open_csv
    monkeypatch.setattr(csv, "open_csv", lambda *given: parsed.append(1) or open_csv(*given))
    imported()
    assert len(parsed) == 2


@pytest.mark.slow
def test_on_ray_the_driver_reads_only_samples(
    two_cpus, schema, whole, tmp_path, monkeypatch, capsys
):
    chunks, rows_read = table.Table.chunks, []

    def watched(given, *others, **options):
        for chunk in chunks(given, *others, **options):
            rows_read.append(len(chunk))
            yield chunk

    monkeypatch.setattr(table.Table, "chunks", watched)
    monkeypatch.setattr(table, "_BYTES_PER_TASK", 8000)
    options = {"partitions": 3, "num_actors": 2, "spill": tmp_path / "spill"}
    graph = Graph.from_schema(schema, tmp_path / "graph", **options)
    assert graph._store.fingerprint == whole.fingerprint
    assert max(rows_read) <= 256
    assert capsys.readouterr().err.count("Filled 1 missing value with 0.") == 3

    with pytest.raises(RaygraphError, match='row 100: column "a" has a missing value'):
        Graph.from_tables(
            schema.parent / "users.csv", {"src": ["u1"], "dst": ["u2"]}, tmp_path / "b", **options
        )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["graph", "spill"]
    assert not list((tmp_path / "spill").iterdir())


@pytest.mark.slow
def test_a_join_and_a_sort_that_spill(tmp_path):
    rng, count = np.random.default_rng(0), 5_000_000
    names = pa.array(rng.permutation(count) + 10**15).cast(pa.string())
    nodes = write_table(tmp_path / "nodes", {"id": names})
    hubs = rng.integers(count // 100, size=2 * count)
    ends = {"src": names.take(rng.integers(count, size=2 * count)), "dst": names.take(hubs)}
    edges = write_table(tmp_path / "edges", ends)
    small, large = (
        Graph.from_tables(nodes, edges, tmp_path / size, memory=size) for size in ("500MB", "8GB")
    )
    assert small._store.fingerprint == large._store.fingerprint
