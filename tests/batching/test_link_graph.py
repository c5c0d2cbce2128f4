import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import HeteroData

from raygraph import Graph
from raygraph.batching import pairs as pieces
from raygraph.batching import periods
from tests.graphs import rows_of, split_links


def pairs(csr):
    return {(row, other) for row, others in enumerate(rows_of(csr)) for other in others}


def split_of(graph, column=None, time=None, shares=(0.2, 0.2)):
    return split_links(graph._store, graph._store.edge_types[0], column, time, shares)[1]


node, split = st.integers(0, 6), st.sampled_from(["train", "train", "val", "test", None])
events = st.lists(st.tuples(node, node, st.integers(0, 9), split), min_size=4, max_size=40)


@settings(max_examples=40)
@given(events, st.sampled_from(["hash", "time", "split"]), st.booleans())
def test_no_held_out_link_reverse_or_repeat_is_in_its_graph(tmp_path_factory, rows, by, directed):
    rows = [*rows, (0, 0, 0, "train")]
    edges = dict(zip(("src", "dst", "time", "split"), zip(*rows, strict=True), strict=True))
    out = tmp_path_factory.mktemp("links")
    graph = Graph.from_tables({"id": range(7)}, edges, out, directed=directed)
    held = split_of(graph, "split" if by == "split" else None, "time" if by == "time" else None)
    val, test, everything = (held[name] for name in ("val", "test", "all"))
    given_pairs = {(a, b) for a, b, *_ in rows if a != b}
    either_way = given_pairs | {(b, a) for a, b in given_pairs}
    assert pairs(everything.context) == either_way
    assert pairs(everything.known) == (given_pairs if directed else either_way)
    assert not pairs(val.context) & (pairs(val.wanted) | pairs(test.wanted))
    assert not pairs(test.context) & pairs(test.wanted)
    assert pairs(val.known) <= pairs(val.context) <= pairs(test.context)
    assert pairs(val.wanted) <= pairs(test.known)
    assert val.popularity.sum() == len(pairs(val.known))
    if by != "time" or not directed:  # A later answer to an earlier link is not new.
        assert pairs(val.known) | pairs(val.wanted) | pairs(test.wanted) == pairs(everything.known)
    if by == "split":
        named = {frozenset((a, b)) for a, b, _, split in rows if split == "test" and a != b}
        assert set(map(frozenset, pairs(test.wanted))) == named
    if by == "time":
        first = {frozenset((a, b)): t for a, b, t, _ in sorted(rows, key=lambda row: -row[2])}
        for stage in (val, test):
            seen, asked = (
                [first[frozenset(p)] for p in pairs(c)] for c in (stage.context, stage.wanted)
            )
            assert max(seen, default=-1) < min(asked, default=10)


@pytest.mark.parametrize("time", [None, "time"])
def test_mirrors_are_held_out_and_other_types_end_with_the_training_period(tmp_path, time):
    data, ends = HeteroData(), torch.stack([torch.arange(100) % 10, torch.arange(100) // 10])
    data["user"].num_nodes = data["item"].num_nodes = 10
    data["user", "buys", "item"].edge_index = ends
    data["user", "buys", "item"].time = torch.arange(100)
    data["item", "sold_to", "user"].edge_index = ends.flip(0)
    data["user", "follows", "user"].edge_index = torch.tensor([[0, 2], [1, 3]])
    data["user", "follows", "user"].time = torch.tensor([0, 99])
    stage = split_of(Graph.from_pyg(data, tmp_path), time=time)["val"]
    known = {(user, 10 + item) for user, item in pairs(stage.known)}
    assert 40 < len(known) < 80
    follows = {(0, 1)} if time else {(0, 1), (2, 3)}
    assert {(a, b) for a, b in pairs(stage.context) if a < b} == known | follows


def named_pairs(graph, csr):
    ids = graph.node_ids.to_pylist()
    return {(ids[a], ids[b]) for a, b in pairs(csr)}


def test_a_pairs_split_follows_from_its_ids_alone(tmp_path):
    ends = np.random.default_rng(0).integers(300, size=(2, 4000))
    edges, found = pa.table({"src": ends[0], "dst": ends[1]}), []
    for name, ids, table in (("a", range(300), edges), ("b", range(400)[::-1], edges[:3000][::-1])):
        graph = Graph.from_tables({"id": ids}, table, tmp_path / name)
        split = split_of(graph, shares=None)
        found.append([named_pairs(graph, split[s].wanted) for s in ("val", "test")])
    for whole, part in zip(*found, strict=True):
        assert part < whole
        assert len(whole) == pytest.approx(0.05 * 2 * 3800, rel=0.25)
    assert sorted(found[0][1])[:2] == [(1, 52), (2, 64)]  # A stored run resumes on this very split.


def test_a_column_without_validation_gets_one_from_its_training_pairs(tmp_path):
    edges = {"src": range(400), "dst": range(1, 401), "split": ["train"] * 300 + ["test"] * 100}
    split = split_of(Graph.from_tables(None, edges, tmp_path, directed=True), "split")
    assert pairs(split["test"].wanted) == {(n, n + 1) for n in range(300, 400)}
    val = pairs(split["val"].wanted)
    assert 40 < len(val) < 80
    assert max(val) < (300, 0)


@pytest.mark.parametrize("time", [None, "time"])
def test_the_stages_do_not_depend_on_the_pieces(tmp_path, monkeypatch, time):
    src, dst, when = np.random.default_rng(0).integers(60, size=(3, 900))
    graph = Graph.from_tables(None, {"src": src, "dst": dst, "time": when}, tmp_path, directed=True)
    whole = split_of(graph, time=time)
    monkeypatch.setattr(pieces, "PAIRS_PER_PIECE", 50)
    monkeypatch.setattr(periods, "_STEP", 3)
    for name, stage in split_of(graph, time=time).items():
        for part in ("context", "known", "wanted"):
            assert rows_of(getattr(stage, part)) == rows_of(getattr(whole[name], part))
        for part in ("is_present", "popularity", "ages"):
            np.testing.assert_array_equal(getattr(stage, part), getattr(whole[name], part))


@given(
    st.lists(st.lists(st.integers(-20, 20), max_size=30), min_size=1, max_size=5),
    st.tuples(st.floats(0, 0.5), st.floats(0, 0.5)),
)
def test_starts_from_pieces_are_those_of_all_times_sorted(parts, shares):
    parts = [np.array(part, np.int64) for part in parts]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(periods, "_STEP", 3)
        found = periods.LinkPeriods.of(
            lambda ask: [ask(np.zeros(len(part), np.int8), part) for part in parts],
            shares,
            has_column=False,
        )
    assert found.starts == periods.starts_of(np.concatenate(parts), *shares)
