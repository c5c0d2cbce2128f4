"""Going on from an earlier job, on newer tables."""

import shutil

import numpy as np
import pytest
import torch

import raygraph
from raygraph import Graph
from raygraph.errors import InputError
from tests.tasks.labels.accounts import QUICK, accounts
from tests.tasks.labels.parts import chains, ratings
from tests.tasks.labels.store_of_orders import schema, tables
from tests.tasks.recordings.signals import CHAIN, river

NODES, EDGES = accounts()
STILL = {"epochs": 1, "lr": 1e-12, "runtime": "local"}


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    raygraph.run(*accounts(800), job := tmp_path_factory.mktemp("job"), **QUICK)
    return job


def test_it_keeps_the_splits_and_shows_the_earlier_model(earlier, tmp_path, command):
    NODES[::-1].to_csv(nodes := tmp_path / "nodes.csv", index=False)
    EDGES.to_csv(edges := tmp_path / "edges.csv", index=False)
    words = [
        "run",
        "--nodes",
        nodes,
        "--edges",
        edges,
        "--out",
        tmp_path / "job",
        "--from",
        earlier,
    ]
    printed = command(*words)
    old, new = (raygraph.Run.open(job / "run") for job in (earlier, tmp_path / "job"))
    splits = [r.predictions(labels=True).to_pandas().set_index("id").split for r in (old, new)]
    assert splits[0].equals(splits[1][splits[0].index])
    on_newer = old.predict(tmp_path / "old", graph=tmp_path / "job/graph")
    assert new.metrics["earlier"]["test_roc_auc"] == pytest.approx(on_newer["test_roc_auc"])
    assert f"test ROC AUC {on_newer['test_roc_auc']:.4f}" in printed.partition("earlier run")[2]
    assert new.metrics["test_roc_auc"] > 0.95
    assert "finished already" in command(*words)


def test_a_job_goes_on_in_its_own_folder(earlier, tmp_path):
    shutil.copytree(earlier, job := tmp_path / "job")
    run = raygraph.run(NODES, EDGES, job, start=job, overwrite=True, **STILL)
    assert (run.predictions().num_rows, "earlier" in run.metrics) == (900, True)


def test_it_starts_from_the_earlier_weights(earlier):
    old, new = (
        raygraph.Run.open(earlier / "run"),
        raygraph.run(NODES, EDGES, start=earlier, **STILL),
    )
    torch.testing.assert_close(*(dict(run.model().named_parameters()) for run in (old, new)))


def test_embeddings_go_by_id():
    nodes, edges = (table[::-1] for table in accounts(800))
    how = {"model": "sage", "node_features": "embedding"}
    old = raygraph.run(nodes[["id", "label"]], edges, **how, **QUICK)
    new = raygraph.run(NODES[["id", "label"]], EDGES, start=old, **STILL)
    was, now = (
        next(w for name, w in run.model().state_dict().items() if name.endswith("table.weight"))
        for run in (old, new)
    )
    torch.testing.assert_close(now[:800], was.flip(0))
    assert 0 < now[800:].abs().max() < 0.01


def test_what_it_was_trained_on_is_never_held_out(tmp_path):
    split = np.resize(["train", "train", "val", "test"], 900)
    old = raygraph.run(NODES.assign(split=split), EDGES, **STILL)
    with pytest.raises(InputError, match="trained on 225 rows that are now held out"):
        raygraph.run(NODES.assign(split=np.roll(split, 1)), EDGES, start=old)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [({"hidden": 7}, "`hidden` stays 32"), ({"like": "."}, "leave `like` out")],
)
def test_what_has_to_stay(earlier, flags, cause):
    with pytest.raises(InputError, match=cause):
        raygraph.run(NODES, EDGES, start=earlier, **flags)


def test_other_classes_are_refused(earlier):
    with pytest.raises(InputError, match="other classes"):
        raygraph.run(
            NODES.assign(label=NODES.label.map({True: "y", False: "n"})), EDGES, start=earlier
        )


def test_a_graph_with_other_encoders_is_refused(earlier, tmp_path):
    graph = Graph.from_tables(NODES, EDGES, tmp_path / "graph", encode="auto")
    with pytest.raises(InputError, match="encoded otherwise"):
        raygraph.train(graph, tmp_path / "run", start=earlier)


def of_graphs(share):
    nodes, edges, graphs = chains()
    nodes = nodes[nodes.graph < 240 * share]
    edges = edges[edges.src.isin(nodes.id)]
    return {"nodes": nodes, "edges": edges, "graphs": graphs[graphs.id < 240 * share]}


def of_a_database(share):
    given = tables()
    orders = given["orders"][given["orders"].date <= given["orders"].date.quantile(share)]
    lines = given["lines"][given["lines"].order.isin(orders.id)]
    return {"schema": schema(given | {"orders": orders, "lines": lines})}


def of_links(share):
    edges = ratings(1500, 150)[: int(1500 * share)]
    return {"edges": edges[["src", "dst"]], "task": "link"}


@pytest.mark.parametrize(
    "given",
    [
        lambda share: {"edges": ratings()[: int(1200 * share)], "edge_label": "good"},
        of_graphs,
        of_a_database,
        of_links,
        lambda share: {"edges": CHAIN, "signal": river(300)[: int(300 * share)], "horizon": 2},
    ],
    ids=["edges", "graphs", "database", "links", "forecast"],
)
def test_each_task_goes_on(given):
    old = raygraph.run(**given(0.9), epochs=1, runtime="local")
    new = raygraph.run(**given(1), start=old, **STILL)
    was, now = (dict(run.model().named_parameters()) for run in (old, new))
    same = [name for name in was if not name.endswith("table.weight")]
    torch.testing.assert_close([was[name] for name in same], [now[name] for name in same])
    assert any(name.startswith("test_") for name in new.metrics["earlier"])
