"""`--model trees` and `--model auto`, and the leaderboard that every run has."""

import numpy as np
import pandas as pd
import pytest
import torch
from pyarrow import parquet

import raygraph
from raygraph import Graph, RaygraphError, Run
from raygraph.api.setup import Setup
from raygraph.leaderboard import as_leaderboard
from tests.graphs import typed_data
from tests.inference.runs import assert_same, matrix
from tests.learners.transfers import imported, transfers

FLAGS = {"trees": {}, "auto": {"epochs": 12, "hidden": 16, "batch_size": 45}}
each_model = pytest.mark.parametrize("model", FLAGS)


def trained(graph, folder, model, **flags):
    return raygraph.train(graph, folder, model, **FLAGS[model] | flags)


def rows_of(run):
    return {row["name"]: row for row in run.metrics["leaderboard"]}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    graph = imported(folder / "graph", *transfers())
    return {model: trained(graph, folder / model, model) for model in FLAGS}


def test_the_leaderboard_has_each_method_and_ends_with_the_run(runs):
    run, rows = runs["auto"], rows_of(runs["auto"])
    assert list(rows) == ["constant", "without the graph", "network", "trees", "blend"]
    assert rows["blend"]["test"] == run.metrics["test_accuracy"] > 0.75
    assert rows["trees"] | {"beaten": False} == rows_of(runs["trees"])["trees"]
    assert rows["network"]["test"] > 0.6  # It has only the known labels and the edges to go by.
    assert rows["without the graph"]["test"] < 0.5
    assert [rows[name]["beaten"] for name in ("constant", "without the graph")] == [True, True]
    nodes = transfers()[0]
    is_right = run.predictions()["prediction"].to_numpy() == nodes.label
    assert is_right[nodes.split == "test"].mean() == pytest.approx(rows["blend"]["test"])
    usual = nodes.label[nodes.split == "train"].mode()[0]
    assert rows["constant"]["test"] == pytest.approx(
        (nodes.label[nodes.split == "test"] == usual).mean()
    )


def test_an_interval_covers_the_true_score_19_times_in_20():
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        sums = np.stack([rng.binomial(25, 0.7, 20), np.full(20, 25)], 1)
        board = as_leaderboard("accuracy", {"a": {"test": sums}}, lambda s: s[0] / s[1])
        low, high = board["leaderboard"][0]["interval"]
        covered.append(low <= 0.7 <= high)
    assert 0.92 < np.mean(covered) < 0.98


def test_with_random_labels_every_learner_is_at_chance_and_the_run_says_so(tmp_path, command):
    nodes, edges = transfers(1000)
    nodes["label"] = np.random.default_rng(1).integers(2, size=len(nodes))
    graph = imported(tmp_path / "graph", nodes, edges)
    flags = "--model=auto", "--epochs=8", "--hidden=16", "--batch-size=128"
    assert "Nothing beats a constant" in command(
        "train", graph.path, "--out", tmp_path / "run", *flags
    )
    run = Run.open(tmp_path / "run")
    assert all(abs(row["test"] - 0.5) < 0.12 for row in run.metrics["leaderboard"])
    assert run.metrics["test_loss"] < 0.72  # It is not sure of anything.


@pytest.mark.parametrize("model", ["auto", "sage"])
def test_a_run_says_if_the_graph_did_not_help(tmp_path, command, model):
    nodes, edges = transfers()
    nodes["label"] = nodes.age + np.random.default_rng(1).normal(size=len(nodes)) / 2 > 0
    graph = imported(tmp_path / "graph", nodes, edges)
    flags = f"--model={model}", "--epochs=20", "--hidden=16"
    printed = command("train", graph.path, "--out", tmp_path / "run", *flags)
    assert "The graph did not help" in printed


@each_model
def test_test_labels_change_no_prediction(runs, tmp_path, model):
    nodes, edges = transfers()
    nodes.loc[nodes.split == "test", "label"] = "shop"
    other = trained(imported(tmp_path / "graph", nodes, edges), tmp_path / "run", model)
    assert other.predictions(probabilities=True).equals(runs[model].predictions(probabilities=True))


@each_model
def test_a_newer_graph_needs_no_labels_and_its_own_change_nothing(runs, tmp_path, model):
    nodes, edges = transfers()
    run, order = runs[model], np.arange(len(nodes))[::-1]
    expected = run.predictions(probabilities=True).take(order.copy())
    for name, table in {"bare": nodes[["id", "age"]], "other": nodes.assign(label="mule")}.items():
        graph = imported(tmp_path / name, table.iloc[order], edges, like=run)
        assert_same(run.predictions(graph=graph, probabilities=True), expected)


def test_an_unrelated_graph_with_the_same_ids_gets_none_of_the_labels(runs, tmp_path, capsys):
    nodes, edges = transfers(seed=5)
    renamed = (
        nodes.assign(id="b" + nodes.id),
        edges.assign(src="b" + edges.src, dst="b" + edges.dst),
    )
    found = [
        runs["trees"].predictions(graph=imported(tmp_path / name, *tables))["score"]
        for name, tables in {"same": (nodes, edges), "renamed": renamed}.items()
    ]
    assert found[0].equals(found[1])
    assert capsys.readouterr().err.count("are other nodes than the run's") == 1
    with pytest.raises(RaygraphError, match='needs the edges\' "amount" as numbers'):
        runs["trees"].predictions(
            graph=imported(tmp_path / "bare", nodes, edges[["src", "dst", "way"]])
        )


@pytest.mark.parametrize(("model", "directed"), [("trees", True), ("auto", False)])
def test_new_rows_score_as_if_they_were_imported(tmp_path, model, directed):
    nodes, edges = transfers(120)
    edges = edges[~pd.Series(map(frozenset, zip(edges.src, edges.dst, strict=True))).duplicated()]
    is_new = edges.src.isin(["a118", "a119"]) | edges.dst.isin(["a118", "a119"])
    graph = imported(tmp_path / "old", nodes[:118], edges[~is_new], directed=directed)
    run = trained(graph, tmp_path / "run", model, **({"batch_size": 16} if model == "auto" else {}))
    for name, new in {"whole": edges[is_new], "bare": edges[is_new][["src", "dst"]]}.items():
        newer = imported(tmp_path / name, nodes, pd.concat([edges[~is_new], new]), like=run)
        found = run.score(list(nodes.id), nodes[118:], new, probabilities=True)
        assert_same(found, run.predictions(graph=newer, probabilities=True))


def test_an_edge_that_is_given_both_ways_counts_both_ways_in_any_order(tmp_path):
    nodes, edges = transfers(120)
    edges = edges[["src", "dst", "way"]].drop_duplicates()
    turned = edges[::3].rename(columns={"src": "dst", "dst": "src"})
    old = pd.concat([edges[30:], turned[20:]])
    run = trained(imported(tmp_path / "old", nodes, old), tmp_path / "run", "auto")
    new = pd.concat([edges[:30], turned[:25]])  # new edges, their other ways, and some repeats
    whole = pd.concat([old, new]).drop_duplicates()
    graph = imported(tmp_path / "new", nodes, whole[::-1], like=run)
    found = run.score(list(nodes.id), edges=new, probabilities=True)
    assert_same(found, run.predictions(graph=graph, probabilities=True))

    context, others = run.model(graph).context, whole[whole.src != whole.dst]
    counts = np.expm1(context.in_batch("node", np.arange(120), 0)[:, [0, 4]]).round()
    assert counts[:, 0].tolist() == [(whole.dst == node).sum() for node in nodes.id]
    assert counts[:, 1].tolist() == [(others.src == node).sum() for node in nodes.id]


@each_model
def test_a_heterogeneous_graph(tmp_path, model):
    graph = Graph.from_pyg(typed_data(), tmp_path / "graph")
    run = trained(
        graph,
        tmp_path / "run",
        model,
        **({"batch_size": 4, "epochs": 2} if model == "auto" else {}),
    )
    rows = run.predictions(probabilities=True)
    assert_same(run.score([9, 2], probabilities=True), rows.take([9, 2]))


@pytest.mark.parametrize("kind", ["many classes", "labels", "quantity", "quantities"])
def test_each_kind_of_label_beats_the_constant(tmp_path, kind):
    rng, group = np.random.default_rng(0), np.arange(1200) // 8
    src = rng.integers(1200, size=5000)
    edges = {"src": src, "dst": group[src] * 8 + rng.integers(8, size=5000)}
    values = rng.normal(size=(150, 3))[group] + rng.normal(size=(1200, 3)) / 4
    label = {
        "many classes": [f"c{number}" for number in group],  # more than have a column of votes
        "labels": (values > 0).astype(int).tolist(),
        "quantity": 1e9 + 100 * values[:, 0],
        "quantities": values.tolist(),
    }[kind]
    task = {"task": "multiclass"} if kind == "many classes" else {}
    graph = Graph.from_tables(
        {"id": range(1200), "label": label}, edges, tmp_path / "graph", **task
    )
    run = trained(graph, tmp_path / "run", "trees")
    rows, is_error = rows_of(run), kind.startswith("quantit")
    assert rows["constant"]["beaten"]
    assert (
        rows["trees"]["test"] < rows["constant"]["test"] / 2
        if is_error
        else rows["trees"]["test"] > 0.7
    )


def test_a_column_of_the_edges_that_gives_the_label_away_stops_the_run(tmp_path):
    nodes, edges = transfers()
    nodes["label"] = nodes.label == "mule"
    edges["flagged"] = nodes.set_index("id").label[edges.src].to_numpy(float)
    graph = imported(tmp_path / "graph", nodes, edges)
    with pytest.raises(RaygraphError, match='"flagged" alone gives the label away'):
        trained(graph, tmp_path / "run", "auto")
    run = trained(graph, tmp_path / "run", "trees", edge_kind="flagged")
    assert run.metrics["test_roc_auc"] > 0.95


def test_the_blends_network_gives_the_module_and_the_embeddings(runs):
    run = runs["auto"]
    with raygraph.Pipeline(run._record.graph).prepare(["test"], runtime="local") as pipeline:
        (batch,) = pipeline.loader("test")
    is_right = run.model()(batch).argmax(1) == batch.y[: batch.batch_size]
    assert is_right.float().mean() > 0.6
    assert matrix(run.predictions(embeddings=True)["embedding"]).shape == (300, 16)
    assert run.predictions(inference="batches").num_rows == 300
    assert all(isinstance(v, torch.Tensor) for v in torch.load(f"{run.path}/best.pt").values())


def test_the_module_reads_another_graph_only_when_it_is_told_of_it(runs, tmp_path):
    (nodes, edges), run = transfers(), runs["auto"]
    graph = imported(tmp_path / "graph", nodes[::-1], edges, like=run)
    with raygraph.Pipeline(graph).prepare(["test"], runtime="local") as pipeline:
        (batch,) = pipeline.loader("test")
    with pytest.raises(RaygraphError, match="this batch is of another graph"):
        run.model()(batch)
    assert (run.model(graph)(batch).argmax(1) == batch.y[: batch.batch_size]).float().mean() > 0.6


def test_auto_is_the_default_and_drops_out_more_where_features_outnumber_labels(tmp_path):
    nodes, edges = transfers(60)
    dropouts = []
    for width in (2, 30):
        nodes["features"] = list(np.random.default_rng(0).normal(size=(60, width)))
        graph = imported(tmp_path / f"graph{width}", nodes.drop(columns="age"), edges)
        flags = Setup.of(graph._store, {}, 1).flags()
        dropouts.append((flags["model"], flags["dropout"]))
    assert dropouts == [("auto", 0.2), ("auto", 0.5)]


def test_a_search_of_the_defaults_goes_on_in_the_space_that_it_began_with(
    runs, tmp_path, monkeypatch
):
    graph = runs["trees"]._record.graph
    with monkeypatch.context() as patch:
        patch.setattr("raygraph.tasks.labels.task.SPACE_OF_TREES", {"model_arg.leaves": [3]})
        raygraph.tune(graph, tmp_path, "trees", trials=1)
    trials = raygraph.tune(graph, tmp_path, "trees", trials=2).metrics["trials"]
    assert [trial["settings"] for trial in trials] == [{}, {"model_arg.leaves": 3}]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"epochs": 3}, "`epochs` is for networks"),
        ({"model_args": {"depth": 3}}, 'leaves, least_rows, shrinkage, not "depth"'),
        ({"model_args": {"leaves": 1}}, "leaves must be an integer of at least 2"),
        ({"task": "link"}, "a stock model must be"),
    ],
)
def test_what_trees_do_not_take_is_refused(runs, tmp_path, flags, message):
    with pytest.raises(RaygraphError, match=message):
        raygraph.train(runs["trees"]._record.graph, tmp_path, "trees", **flags)


@pytest.mark.parametrize("always", [False, True])
def test_a_search_blends_its_best_trials_unless_that_is_worse(runs, tmp_path, monkeypatch, always):
    if always:
        monkeypatch.setattr("raygraph.api.tuning._is_no_worse", lambda *_: True)
    monkeypatch.setattr("raygraph.learners.search._SHARE_OF_EPOCHS_BEFORE_ENDING", 2)
    space = {"batching": ["ibmb-node", "whole"], "group_size": [1, 2], "model_arg.leaves": [7]}
    flags = FLAGS["auto"] | {"epochs": 3}
    best = raygraph.tune(
        runs["auto"]._record.graph, tmp_path, "auto", space=space, metric="loss", **flags
    )
    trials = best.metrics["trials"]
    assert len(trials) == 3  # The size of groups does not apply to the whole graph.
    if always:
        assert sum(name.startswith("network of trial") for name in rows_of(best)) == 2
    else:
        assert best.metrics["val_loss"] <= min(trial["value"] for trial in trials)
    result = Run.open(best.path).predict(tmp_path.parent / "blended")
    assert result["test_loss"] == pytest.approx(best.metrics["test_loss"], rel=1e-4)
    assert parquet.read_table(tmp_path.parent / "blended").num_rows == 300


def test_a_default_search_runs_its_first_trials_to_their_end_also_when_it_goes_on(runs, tmp_path):
    flags = {"model": "auto", "epochs": 3, "hidden": 8}
    for count in (2, 4):
        best = raygraph.tune(runs["auto"]._record.graph, tmp_path, trials=count, **flags)
    trials = best.metrics["trials"]
    assert [trial["settings"].get("layers") for trial in trials] == [None, 6, 2, 10]
    assert {trial["state"] for trial in trials} == {"finished"}


def test_a_search_of_trees_alone(runs, tmp_path):
    best = raygraph.tune(runs["trees"]._record.graph, tmp_path, "trees", trials=2)
    assert [trial["state"] for trial in best.metrics["trials"]] == ["finished"] * 2
    assert best.metrics["val_accuracy"] >= runs["trees"].metrics["val_accuracy"]
