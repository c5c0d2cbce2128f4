"""`Run.score`: new rows and edges count as if they had been imported."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from raygraph import Graph, RaygraphError
from raygraph.importing.id_search import IdSearch
from raygraph.importing.ids import rows_of
from tests.graphs import snapshot, write_table
from tests.inference.runs import assert_same, untrained


def people(numbers, seed):
    rng = np.random.default_rng(seed)
    return pa.table(
        {
            "name": [f"p{number}" for number in numbers],
            "age": rng.normal(size=len(numbers)) * 90,
            "tastes": list(rng.normal(size=(len(numbers), 3)) * 90),
            "label": [number % 3 for number in numbers],
        }
    )


def calls(rows):
    who, whom, kind = zip(*rows, strict=True)
    return pa.table({"who": [f"p{n}" for n in who], "whom": [f"p{n}" for n in whom], "kind": kind})


STORED = [(n, (n * 7 + k) % 12, "ab"[k % 2]) for n in range(12) for k in (1, 2)] + [(3, 3, "a")]
# To and among new nodes; a stored edge again, reversed and of another kind; a repeat; loops.
ADDED = [
    (20, 1, "a"),
    (21, 20, "c"),
    (0, 1, "b"),
    (1, 0, "b"),
    (0, 2, "c"),
    (5, 9, "a"),
    (5, 9, "a"),
]
ADDED += [(3, 3, "a"), (4, 4, "a"), (21, 21, "b")]
ROLES = {"id": "name", "src": "who", "dst": "whom"}


@pytest.mark.parametrize("model", ["sage", "gcn", "gat"])
@pytest.mark.parametrize("options", [{}, {"directed": True}, {"dtype": "bfloat16"}], ids=str)
def test_new_rows_and_edges_equal_importing_them(tmp_path, model, options):
    stored, changed = people(range(12), 0), people([21, 2, 20, 22], 1)
    graph = Graph.from_tables(stored, calls(STORED), tmp_path / "graph", **ROLES, **options)
    run = untrained(graph, tmp_path / "run", model=model, hidden=8)
    nodes = pa.concat_tables([changed, stored.filter(np.arange(12) != 2)])
    newer = Graph.from_tables(nodes, calls(STORED + ADDED), tmp_path / "newer", **ROLES, **options)
    run.predict(tmp_path / "out", graph=newer, probabilities=True)

    before, files = run.score(stored["name"]), snapshot(tmp_path)
    shuffled = changed.select(["tastes", "age", "name"])
    found = run.score(nodes["name"], shuffled, calls(ADDED), probabilities=True)
    assert_same(found, parquet.read_table(tmp_path / "out"))
    assert run.score(stored["name"]).equals(before)
    assert snapshot(tmp_path) == files


@pytest.mark.parametrize("version", [1, 2])
def test_a_heterogeneous_graph_takes_tables_by_type(tmp_path, version):
    def imported(folder, users, bought, follows):
        (tmp_path / folder).mkdir()
        for name, table in {"users": users, "bought": bought, "follows": follows}.items():
            write_table(tmp_path / folder / name, table)
        schema = """
            nodes: {user: {file: users, label: label}, item: {}}
            edges:
              - {file: bought, from: user, to: item, name: bought}
              - {file: follows, from: user, to: user, name: follows, directed: true}
        """
        return Graph.from_schema(
            write_table(tmp_path / folder / "s", schema), tmp_path / folder / "g"
        )

    def joined(*tables):
        return {name: [value for table in tables for value in table[name]] for name in tables[0]}

    users = {"id": [1, 2, 3, 4], "age": [20.0, 90, 40, 10], "label": [0, 1, 0, 1]}
    bought = {"src": [1, 2, 3, 3], "dst": ["tea", "tea", "jam", "tea"]}
    follows = {"src": [1, 2], "dst": [2, 4]}
    new = {"id": [9], "age": [55.0], "label": [0]}
    more = (
        {"src": [9, 9, 4, 1], "dst": ["tea", "oil", "oil", "tea"]},
        {"src": [9, 2], "dst": [1, 1]},
    )
    graph = imported("old", users, bought, follows)
    if version == 1:
        manifest = json.loads((tmp_path / "old/g/manifest.json").read_text())
        del manifest["tables"]
        (tmp_path / "old/g/manifest.json").write_text(json.dumps(manifest | {"version": 1}))
    run = untrained(graph, tmp_path / "run", hidden=8)
    newer = imported("new", joined(users, new), joined(bought, more[0]), joined(follows, more[1]))
    run.predict(tmp_path / "out", graph=newer, probabilities=True)
    edges = {"bought": more[0], ("user", "follows", "user"): more[1]}
    found = run.score([1, 2, 3, 4, 9], {"user": new}, edges, probabilities=True)
    assert_same(found, parquet.read_table(tmp_path / "out"))
    with pytest.raises(RaygraphError, match="one table for each edge type"):
        run.score([1], edges=pa.table(more[0]))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    graph = Graph.from_tables(people(range(12), 0), calls(STORED), folder / "graph", **ROLES)
    return untrained(graph, folder / "run", hidden=8)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((["p1", "p77"],), 'row 2: the graph has no node "p77"'),
        ((["p1", None],), 'row 2: "id" is empty'),
        (("p1",), r"such as \['p1'\]"),
        ((["p1", 2],), "Cannot use the ids"),
        ((["p1"], people([30], 0).drop_columns("age")), 'no column "age"'),
        ((["p1"], people([30], 0).drop_columns("name")), 'no column "name"'),
        ((["p1"], people([30, 30], 0)), '"p30" is a duplicate'),
        ((["p1"], {"name": ["x"], "age": [1], "tastes": [[1, 2]]}), "has 3 features .* has 4"),
        ((["p1"], {"name": ["x"], "age": [None], "tastes": [[1, 2, 3]]}), '"age" has a missing'),
        ((["p1"], None, calls([(1, 30, "a")])), 'edge table, row 1: the graph has no node "p30"'),
        ((["p1"], None, calls([(1, 2, "a")]).drop_columns("whom")), 'no column "whom"'),
        ((["p1"], None, calls(STORED).drop_columns("kind")), 'no column "kind", which decides'),
    ],
)
def test_what_is_wrong_is_named(run, arguments, expected):
    with pytest.raises(RaygraphError, match=expected):
        run.score(*arguments)


def test_no_ids_give_no_rows_and_files_are_tables_too(run, tmp_path):
    assert run.score([]).schema == run.score(["p0"]).schema
    assert len(run.score([])) == 0
    edges = write_table(tmp_path / "edges.csv", "who;whom;kind\np0;p5;z\n")
    assert run.score(["p0"], edges=edges).equals(run.score(["p0"], edges=calls([(0, 5, "z")])))


def test_a_run_with_embeddings_refuses_a_new_node(tmp_path):
    graph = Graph.from_tables(
        people(range(12), 0).select([0, 3]), calls(STORED), tmp_path / "g", **ROLES
    )
    with pytest.raises(RaygraphError, match=r'new node "p30". Train with node_features="degree"'):
        untrained(graph, tmp_path / "run").score(["p30"], nodes={"name": ["p30"]})


def test_threads_share_a_run_from_its_first_call(run):
    def score(own, number):
        return own.score([f"p{number % 12}"], people([number % 12], number), probabilities=True)

    expected, fresh = [score(run, number) for number in range(64)], pickle.loads(pickle.dumps(run))
    state = torch.get_rng_state()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(score, [fresh] * 64, range(64))) == expected
    assert torch.equal(torch.get_rng_state(), state)


NUMBERS = st.integers(-3, 12)
TEXTS = st.one_of(NUMBERS.map(str), NUMBERS.map("{}.0".format), st.sampled_from(["007", "é", "a"]))


@settings(max_examples=200)
@given(*(st.one_of([st.lists(each, min_size=1, unique=True) for each in (NUMBERS, TEXTS)]),) * 2)
def test_searched_ids_join_as_an_imports_do(ids, wanted):
    ids, wanted = pa.array(ids), pa.array(wanted)
    found, expected = IdSearch(ids).rows_of(wanted).to_pylist(), rows_of(wanted, ids).to_pylist()
    # If any two ids differ only by ".0", the import matches none in that way, and the search may.
    assert all(row == other or other is None for row, other in zip(found, expected, strict=True))
    for row, id in zip(found, wanted.to_pylist(), strict=True):
        assert row is None or str(ids[row]).removesuffix(".0") == str(id).removesuffix(".0")
