"""A label for each row of an edge table: what a row sees, and what it never does."""

import numpy as np
import pandas as pd
import pytest

import raygraph
from raygraph import Graph, Pipeline, RaygraphError
from raygraph.api.setup import Setup
from raygraph.inference.evidence import evidence_of
from raygraph.inference.view import GraphView
from raygraph.runtime.local import MappedFeatures
from tests.tasks.labels.parts import ratings

TREES = {"edge_label": "good", "model": "trees"}
SMALL = {"edge_label": "good", "epochs": 2, "hidden": 8}


def evidence(edges, folder, spec=None, **flags):
    """For every row. Without `spec`, also the one that a run would choose."""
    store = Graph.from_tables(None, edges, folder, edge_label="good")._store
    spec = spec or Setup.of(store, flags, 1).task.signature.evidence
    rows = evidence_of(GraphView(store, MappedFeatures(store)), spec, np.arange(len(edges)))
    assert rows.shape == (len(edges), spec.width)
    return rows, spec


def flipping(edges, rows):
    return edges.assign(good=edges.good ^ rows.astype(int))


def with_split(edges):
    return edges.assign(
        split=np.random.default_rng(1).choice(["train"] * 3 + ["val", "test"], len(edges))
    )


def test_each_row_is_predicted_in_order_from_the_labels_of_others():
    edges = ratings().astype({"good": "Int64"})
    edges.loc[::7, "good"] = None
    run = raygraph.run(edges=edges, **TREES)
    found = run.predictions().to_pandas()
    assert edges.duplicated(["src", "dst"]).any()
    assert found[["src", "dst"]].equals(edges[["src", "dst"]])
    assert (found.prediction == edges.dst % 2)[::7].mean() > 0.9


@pytest.mark.parametrize("copies", ["repeats", "reverses"])
def test_a_coin_stays_at_chance_beside_its_own_copies(copies):
    edges = ratings(1500, 200, coin=True)
    again = edges if copies == "repeats" else edges.rename(columns={"src": "dst", "dst": "src"})
    run = raygraph.run(edges=with_split(pd.concat([edges, again], ignore_index=True)), **TREES)
    assert run.metrics["test_roc_auc"] == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("model", ["trees", "sage"])
def test_a_coin_stays_at_chance_in_time(model):
    edges = ratings(2000, 100, coin=True, timed=True)
    edges = pd.concat([edges, edges.rename(columns={"src": "dst", "dst": "src"})])
    run = raygraph.run(edges=edges, edge_label="good", label_delay=0, model=model)
    assert run.metrics["test_roc_auc"] == pytest.approx(0.5, abs=0.08)


def test_a_reverse_with_a_label_of_its_own_counts():
    edges = ratings(1500, 400, coin=True)
    back = edges.rename(columns={"src": "dst", "dst": "src"})
    back = flipping(back, np.random.default_rng(2).random(len(back)) < 0.15)
    run = raygraph.run(edges=with_split(pd.concat([edges, back], ignore_index=True)), **TREES)
    assert run.metrics["test_roc_auc"] > 0.7


def test_no_row_sees_its_own_label_or_a_held_out_one(tmp_path):
    edges = with_split(ratings(300, 12))
    before, spec = evidence(edges, tmp_path / "a")
    first = edges[edges.split == "train"].iloc[0]
    pair = (edges.src == first.src) & (edges.dst == first.dst)
    flipped = flipping(edges, pair | (edges.split != "train"))
    after, _ = evidence(flipped, tmp_path / "b", spec)
    np.testing.assert_array_equal(after[pair], before[pair])
    assert (after != before).any()
    held_out, _ = evidence(flipping(edges, edges.split != "train"), tmp_path / "c", spec)
    np.testing.assert_array_equal(held_out, before)


@pytest.mark.parametrize("delay", [None, 0, 20])
def test_in_time_a_row_sees_earlier_rows_and_the_labels_that_have_arrived(tmp_path, delay):
    edges, flags = ratings(300, 12, timed=True), {} if delay is None else {"label_delay": delay}
    before, spec = evidence(edges, tmp_path / "a", **flags)
    is_unknown = edges.time > (-1 if delay is None else 50 - max(delay, 1))
    other = flipping(edges, is_unknown)
    other.loc[edges.time > 50, ["src", "amount"]] = 0, 9.0
    after, _ = evidence(other, tmp_path / "b", spec)
    np.testing.assert_array_equal(after[edges.time <= 50], before[edges.time <= 50])
    sent = [((edges.src == row.src) & (edges.time < row.time)).sum() for row in edges.itertuples()]
    np.testing.assert_array_equal(before[:, 0], sent)
    last = flipping(edges, edges.time == 50 - max(delay or 0, 1))
    is_changed = (evidence(last, tmp_path / "c", spec)[0] != before)[edges.time == 50].any()
    assert is_changed == (delay is not None)


def test_common_neighbours_are_counted_by_their_directions(tmp_path):
    edges = ratings(150, 25).drop_duplicates(["src", "dst"], ignore_index=True)
    rows, _ = evidence(edges, tmp_path)
    joined = np.zeros((25, 25), int)
    joined[edges.src, edges.dst] = edges.src != edges.dst
    ways = [a @ b.T for a in (joined, joined.T) for b in (joined, joined.T)]
    np.testing.assert_array_equal(rows[:, -16:-12], np.stack(ways, 2)[edges.src, edges.dst])


@pytest.mark.parametrize(("delay", "expected"), [(None, 0.5), (0, 0.93)])
def test_in_time_labels_count_only_with_a_delay(delay, expected):
    run = raygraph.run(edges=ratings(3000, 300, timed=True), label_delay=delay, **TREES)
    assert run.metrics["test_roc_auc"] == pytest.approx(expected, abs=0.09)
    assert "--label-delay" in run._task.described_metrics(run.metrics)[0]


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("model", ["auto", "GraphSAGE"])
def test_a_new_edge_is_scored_as_an_import_with_it_would_be(tmp_path, timed, model):
    edges, flags = ratings(400, 40, timed=timed), {"label_delay": 5} if timed else {}
    run = raygraph.run(edges=edges, model=model, **SMALL, **flags)
    for number, src in enumerate((int(edges.src[0]), 999)):
        new = pd.DataFrame({"src": [src], "dst": [7], "amount": [2.5]})
        new = new.assign(time=100) if timed else new
        more = pd.concat([edges.astype({"good": "Int64"}), new], ignore_index=True)
        graph = Graph.from_tables(None, more, tmp_path / str(number), like=run)
        (found,), expected = run.score(edges=new).to_pylist(), run.predictions(graph=graph)
        assert found == pytest.approx(expected.to_pylist()[-1], abs=1e-4)


def test_users_and_items_in_a_schema_with_quantities():
    edges = ratings().rename(columns={"src": "user", "dst": "item"})
    edges["stars"] = edges.pop("good") * 3 + np.linspace(0, 0.3, len(edges))
    table = {"file": edges, "from": "user", "to": "item", "src": "user", "dst": "item"}
    run = raygraph.run(schema={"edges": [table | {"label": "stars"}]}, model="trees")
    assert run.metrics["test_rmse"] < 0.7 * edges.stars.std()


def test_an_edge_can_have_several_labels():
    edges = ratings()
    edges["tags"] = [["good"] * e.good + ["far"] * (e.src % 2) for e in edges.itertuples()]
    run = raygraph.run(edges=edges.drop(columns="good"), **TREES | {"edge_label": "tags"})
    assert (run.predictions().to_pandas().prediction.map(set) == edges.tags.map(set)).mean() > 0.85


def test_a_pipeline_has_each_edge_once_with_its_two_ends(tmp_path):
    edges = ratings(200, 30)
    graph = Graph.from_tables(None, edges.assign(split="train"), tmp_path, edge_label="good")
    with Pipeline(graph).prepare(runtime="local") as pipeline:
        (batch,) = pipeline.loader("train")
    rows = batch["edges"].n_id
    assert sorted(rows.tolist()) == list(range(200))
    for end in ("src", "dst"):
        nodes = batch["node"].n_id[batch["node", f"{end} of", "edges"].edge_index[0]]
        assert (
            graph.of_type("node").node_ids.take(nodes.numpy()).to_pylist()
            == edges[end][rows.numpy()].tolist()
        )


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (lambda e: e.assign(copy=e.good * 7.5), {}, '"copy" alone gives the label away'),
        (lambda e: e.assign(copy=e.good * 7.5, time=e.index), {}, '"copy" alone gives the label'),
        (lambda e: e, {"label_delay": 0}, "needs edges with times"),
        (lambda e: e.assign(time=e.index), {"label_delay": "3d"}, "must be a plain number"),
        (lambda e: with_split(e).assign(time=e.index), {}, "earlier than training ones"),
        (lambda e: e, {"nodes": {"id": range(59)}, "drop_dangling": True}, "none is dropped"),
        (lambda e: e, {"label": "good"}, "A job predicts one thing"),
        (lambda e: e.drop(columns="good"), {}, '"good"'),
        (
            lambda e: e.assign(good=e.dst % 2),
            {"nodes": {"id": range(60), "banned": [0.0, 1.0] * 30}},
            '"banned" alone gives the label away for its edges',
        ),
    ],
)
def test_what_is_refused(change, flags, message):
    with pytest.raises(RaygraphError, match=message):
        raygraph.run(edges=change(ratings()), **TREES, **flags)


@pytest.mark.parametrize(
    "newer", [ratings().drop(columns="good"), ratings().assign(good=lambda e: e.good + 5)]
)
def test_a_newer_table_without_the_labels_that_the_run_reads_is_refused(tmp_path, newer):
    run = raygraph.run(edges=ratings(), **TREES)
    with pytest.raises(RaygraphError, match="reads the known labels of other edges"):
        run.predictions(graph=Graph.from_tables(None, newer, tmp_path, like=run))


@pytest.mark.slow
def test_a_search_and_two_workers_learn_from_earlier_labels(two_cpus, tmp_path):
    graph = Graph.from_tables(None, ratings(timed=True), tmp_path / "graph", edge_label="good")
    flags = {"label_delay": 0, "epochs": 4}
    searched = raygraph.tune(graph, tmp_path / "search", trials=3, runtime="local", **flags)
    shared = raygraph.train(graph, tmp_path / "run", workers=2, **flags)
    assert min(run.metrics["test_roc_auc"] for run in (searched, shared)) > 0.88
    assert shared.metrics["epochs"][0]["train_nodes"] == len(
        graph._store.split(graph._store.nodes, "train")
    )
