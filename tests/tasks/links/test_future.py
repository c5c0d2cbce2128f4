"""Nothing from after a split's start may reach what ranks that split's links."""

import numpy as np
import pytest
import torch

from raygraph import Graph, Links, Pipeline, RaygraphError, train
from raygraph.runtime.local import LocalRuntime
from raygraph.tasks.links.ranker import link_split
from tests.graphs import write_table
from tests.tasks.labels.in_time import imported

SCHEMA = """
nodes:
  customers: {file: customers, time: joined}
  products: {file: products, time: launched}
edges:
  - {file: buys, from: customers, to: products, name: buys}
  - {file: views, from: customers, to: products, name: views, time: when}
"""
SMALL = {"task": "link", "edge_type": "buys", "top": 5, "negatives": 16, "epochs": 2}
VAL, TEST = 70, 85


def shop(*, with_split=True):
    rng = np.random.default_rng(0)
    joined, launched = np.sort(rng.integers(95, size=60)), np.sort(rng.integers(95, size=40))

    def events(count):
        src, dst = np.divmod(rng.choice(60 * 40, count, replace=False), 40)
        since = np.maximum(joined[src], launched[dst])
        return src, dst, since + rng.integers(np.minimum(100 - since, 12))

    buys = dict(zip(("src", "dst", "date"), events(600), strict=True))
    if with_split:
        buys["split"] = np.array(["train", "val", "test"])[np.digitize(buys["date"], [VAL, TEST])]
    return {
        "customers": {"id": np.arange(60), "joined": joined, "age": rng.normal(40, 9, 60)},
        "products": {"id": np.arange(40), "launched": launched, "kind": rng.choice([*"abc"], 40)},
        "buys": buys,
        "views": dict(zip(("src", "dst", "when"), events(300), strict=True)),
    }


def with_another_future(tables, cut):
    """Nodes from `cut` on are changed and added, and so are views. The purchases stay."""
    new = {name: dict(table) for name, table in tables.items()}
    customers, products, views = new["customers"], new["products"], new["views"]
    customers["age"] = np.where(customers["joined"] >= cut, 900.0, customers["age"])
    products["kind"] = np.where(products["launched"] >= cut, "z", products["kind"])
    views["dst"] = np.where(views["when"] >= cut, 0, views["dst"])
    for name, row in (
        ("customers", {"id": 60, "joined": cut, "age": -5.0}),
        ("products", {"id": 40, "launched": cut, "kind": "y"}),
        ("views", {"src": 0, "dst": 40, "when": 0}),
    ):
        new[name] = {column: np.append(row[column], new[name][column]) for column in row}
    return new


def metrics_of(run, split):
    return {name: value for name, value in run.metrics.items() if name.startswith(split)}


@pytest.mark.parametrize(
    "flags",
    [
        {"model": "GIN", "model_args": {"norm": "batch_norm"}},
        pytest.param({}, marks=pytest.mark.slow),
        pytest.param({"model": "sage", "batching": "neighbor"}, marks=pytest.mark.slow),
    ],
)
def test_later_rows_move_no_encoder_weight_or_rank(tmp_path, capsys, flags):
    runs = []
    for name, cut in (("a", None), ("b", VAL), ("c", TEST), ("d", VAL - 10)):
        tables = shop() if cut is None else with_another_future(shop(), cut)
        graph = imported(tmp_path / name, tables, SCHEMA, task="link")
        runs.append(train(graph, tmp_path / name / "run", **SMALL, **flags))
    first, after_val, after_test, earlier = runs
    torch.testing.assert_close(first.model().state_dict(), after_val.model().state_dict())
    assert metrics_of(after_val, "val") == pytest.approx(metrics_of(first, "val"))
    assert metrics_of(after_test, "test") == pytest.approx(metrics_of(first, "test"))
    assert metrics_of(after_val, "test") != pytest.approx(metrics_of(first, "test"))
    assert metrics_of(earlier, "val") != pytest.approx(metrics_of(first, "val"))
    said = capsys.readouterr().err
    assert 'split by "split"' in said
    assert not any(words in said for words in ("training period", "later rows", "earlier"))


@pytest.mark.parametrize("holdout", [None, (0.3, 0.2)])
def test_run_fits_the_encoders_up_to_where_the_links_are_cut(tmp_path, command, holdout):
    for name, table in shop(with_split=False).items():
        write_table(tmp_path / name, table)
    schema = write_table(tmp_path / "schema", SCHEMA[: SCHEMA.index("  - {file: views")])
    flags = ["--edge-type", "buys", "--epochs", 1, *(["--holdout", *holdout] if holdout else [])]
    command("run", "--schema", schema, "--task", "link", "--out", tmp_path / "job", *flags)
    store = Graph.open(tmp_path / "job/graph")._store
    run = train(tmp_path / "job/graph", tmp_path / "job/run", resume=True)
    start = link_split(LocalRuntime(), store, run._task.settings, [])[0].starts[0]
    for nodes in store.node_types:
        times = store.times(nodes)
        assert store.roles(nodes)["encoded_through"] == times[times < start].max()
    assert start <= store.times(store.node_type("customers")).max()


def test_a_node_known_only_from_later_edges_is_no_candidate(tmp_path):
    early = [(user, item, user) for user in range(8) for item in (100, 101) if user or item == 100]
    rows = [*early, (0, 102, 50), (1, 102, 51)]
    edges = dict(zip(("user", "item", "time"), zip(*rows, strict=True), strict=True))
    graph = Graph.from_tables(None, edges, tmp_path / "graph", task="link")
    run = train(graph, tmp_path / "run", task="link", holdout=(0.06, 0.06), epochs=1)
    assert (run.metrics["val_recall"], run.metrics["val_mrr"]) == (0, 0)
    assert (run.metrics["test_recall"], run.metrics["test_mrr"]) == (1, 1)


def test_a_pipelines_links_and_negatives_see_no_later_row(tmp_path):
    tables = shop()
    tables["reviews"] = {"product": np.arange(200) % 40, "day": np.arange(200) // 2}
    reviews = "  reviews: {file: reviews, time: day, references: {product: products}}\nedges:"
    graph = imported(tmp_path, tables, SCHEMA.replace("edges:", reviews))
    links = Links(edge_type=("customers", "buys", "products"), time_attr="date", negatives=3)
    with Pipeline(graph, links).prepare(["train"], runtime="local") as pipeline:
        (batch,) = pipeline.loader("train")
    for nodes in batch.node_stores:
        assert nodes.num_nodes > 100
        assert (nodes.time <= nodes.seed_time).all()
    negatives = batch["customers", "buys", "products"].edge_label_index[1, batch.batch_size :]
    assert len(batch["products"].n_id[negatives].unique()) > 20


def test_each_way_in_for_the_future_is_refused(tmp_path):
    tables = shop()
    tables["buys"]["split"] = np.roll(tables["buys"]["split"], 1)
    for name, own, schema, options, message in (
        ("a", shop(), SCHEMA, {}, "encoders of customers were fitted on rows from after"),
        ("b", tables, SCHEMA, {"task": "link"}, '"split" holds out links that are earlier'),
        (
            "c",
            shop() | {"views": {"src": [0], "dst": [0], "seen_at": [99]}},
            SCHEMA.replace(", time: when", ""),
            {"task": "link"},
            'nothing says that "seen_at" is when the rows of views',
        ),
    ):
        graph = imported(tmp_path / name, own, schema, **options)
        with pytest.raises(RaygraphError, match=message):
            train(graph, tmp_path / name / "run", **SMALL)
    for flag, column in (("edge_split", "date"), ("edge_time", "split")):
        run = train(tmp_path / "b/graph", tmp_path / flag, **SMALL, **{flag: "none"})
        again = train(tmp_path / "b/graph", tmp_path / flag, resume=True, **{flag: "none"})
        links = again._task.settings
        assert (run.metrics, {links.edge_split, links.edge_time}) == (again.metrics, {column, None})
