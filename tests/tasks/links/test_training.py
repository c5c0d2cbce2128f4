import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from pyarrow import parquet
from torch.nn.functional import cross_entropy, normalize
from torch_geometric.nn import LightGCN

from raygraph import Graph, RaygraphError, Run, train, tune
from raygraph.api.setup import Setup
from raygraph.inference import whole
from raygraph.learners.network import checkpoints
from raygraph.runtime.local import LocalRuntime
from raygraph.tasks.links import choices
from raygraph.tasks.links.head import LinkHead
from raygraph.tasks.links.ranker import link_split
from tests.graphs import write_table
from tests.inference.runs import matrix
from tests.tasks.links.shop import purchases, shop
from tests.tasks.links.test_ranking import brute_force

SMALL = {"task": "link", "top": 5, "holdout": (0.1, 0.1), "negatives": 64}
each_batching = pytest.mark.parametrize("batching", ["whole", "neighbor"])


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return shop(tmp_path_factory.mktemp("shop"))


def assert_equal_weights(first, second):
    torch.testing.assert_close(
        first.model().state_dict(), second.model().state_dict(), rtol=0, atol=0
    )


def assert_beats_popularity(run):
    assert run.metrics["test_recall"] > 2 * run.metrics["test_popularity_recall"] + 0.2


@each_batching
@pytest.mark.parametrize(
    "model", ["lightgcn", "sage", "gat", pytest.param("GCN", marks=pytest.mark.slow)]
)
def test_each_model_beats_popularity(graph, tmp_path, model, batching):
    assert_beats_popularity(train(graph, tmp_path, model, epochs=6, batching=batching, **SMALL))


def test_the_loss_is_a_softmax_whose_correction_undoes_the_drawing():
    task = LinkHead(temperature=0.5)
    torch.manual_seed(0)
    src, items, priors = torch.randn(6, 4), torch.randn(6, 4), torch.randn(6)
    whole = cross_entropy(normalize(src) @ normalize(items).T / 0.5 + priors, torch.arange(6))
    chances, count = torch.tensor([0.5, 0.2, 0.1, 0.1, 0.05, 0.05]), 20_000
    dst = torch.cat(
        [torch.arange(6), torch.arange(6).repeat_interleave((chances * count).round().long())]
    )
    loss = task.softmax_loss(src, items[dst], (priors - chances.log())[dst])
    assert float(loss - (count * chances).log().mean()) == pytest.approx(float(whole), abs=2e-3)


def vectors_of(run, folder):
    run.predict(folder / "vectors", embeddings=True)
    return matrix(parquet.read_table(folder / "vectors")["embedding"])


def stage_of(run, graph, name):
    return link_split(LocalRuntime(), graph._store, run._task.settings, [name])[1][name]


def edges_of(stage):
    return torch.tensor(np.stack([stage.context.indices, stage.context.row_of_each_entry()])).long()


@pytest.mark.parametrize("model", ["lightgcn", "sage", "gat", "GIN", "GCN"])
def test_the_vectors_are_pygs_on_the_whole_graph(graph, tmp_path, monkeypatch, model):
    monkeypatch.setattr(whole, "_NODES_PER_PIECE", 50)
    own = {"model_args": {"jk": "cat"}} if model == "GIN" else {}  # It then offers no layers.
    run = train(graph, tmp_path / "run", model, epochs=1, **SMALL, **own)
    net, edges = run.model(), edges_of(stage_of(run, graph, "all"))
    x = torch.cat([each.table.weight for each in net.inputs])
    if model == "lightgcn":
        peer = LightGCN(len(x), 64, 3)
        peer.embedding.weight.data = x
        x = peer.get_embedding(edges)
    elif model in ("sage", "gat"):
        first, last = net.encoder.convs
        x = last(net.encoder.activations[0](first(x, edges)), edges)
    else:
        x = net.encoder.net(x, edges)
    found = normalize(vectors_of(run, tmp_path)[:, :-1])
    torch.testing.assert_close(found, normalize(x), rtol=0, atol=1e-3)


def test_the_metrics_are_an_oracles_on_the_graph_without_the_held_out(graph, tmp_path):
    run = train(graph, tmp_path, epochs=2, **SMALL)
    peer = LightGCN(180, 64, 3)
    peer.embedding.weight.data = torch.cat([each.table.weight for each in run.model().inputs])
    for split in ("val", "test"):
        stage, masks = stage_of(run, graph, split), np.zeros((2, 120, 60), bool)
        for mask, links in zip(masks, (stage.known, stage.wanted), strict=True):
            mask[links.row_of_each_entry(), links.indices] = True
        x = normalize(peer.get_embedding(edges_of(stage))).mul(2048).round().div(2048).detach()
        popular = np.tile(0.7 * np.log1p(masks[0].sum(0)), (120, 1))
        cosines = (x[:120] @ x[120:].T).numpy() / run._task.settings.temperature
        for prefix, scores in (("", cosines + popular), ("popularity_", popular)):
            *sums, count = brute_force(scores, *masks, 5)[1]
            found = [run.metrics[f"{split}_{prefix}{name}"] for name in ("recall", "ndcg", "mrr")]
            np.testing.assert_allclose(found, np.array(sums) / count)
        assert run.metrics[f"{split}_sources"] == count


@pytest.mark.parametrize("model", ["lightgcn", "sage"])
def test_sampling_every_neighbour_trains_as_the_whole_graph_does(graph, tmp_path, model):
    """For one step, since lazy Adam then goes its own way."""
    flags = {"epochs": 1, "batch_size": 5000, "layers": 2, "dropout": 0, **SMALL}
    runs = [
        train(graph, tmp_path / "whole", model, **flags),
        train(graph, tmp_path / "sampled", model, num_neighbors=[-1, -1], **flags),
    ]
    assert [run._task.batching.kind for run in runs] == ["whole", "neighbor"]
    losses = [run.metrics["epochs"][0]["train_loss"] for run in runs]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_a_large_graph_is_sampled(graph, monkeypatch):
    monkeypatch.setattr(choices, "_MOST_BYTES_OF_A_WHOLE_GRAPH", 1000)
    assert Setup.of(graph._store, {"task": "link"}, 1).task.batching.num_neighbors == (10, 5, 5)


@each_batching
def test_the_test_pairs_change_no_weight(tmp_path, batching):
    table, runs = purchases(), []
    seen = set(zip(*table.to_pydict().values(), strict=True))
    for shift in (1, 2):
        test = [(f"c{n}", (n + shift) % 60) for n in range(120)]
        rows = [(*pair, "train") for pair in sorted(seen)]
        rows += [(*pair, "test") for pair in test if pair not in seen]
        edges = dict(zip(("customer", "product", "split"), zip(*rows, strict=True), strict=True))
        graph, flags = shop(tmp_path / str(shift), edges), {"batch_size": 256, "batching": batching}
        runs.append(train(graph, tmp_path / f"run-{shift}", epochs=3, **flags, **SMALL))
    assert_equal_weights(*runs)
    assert runs[0].metrics["test_mrr"] != runs[1].metrics["test_mrr"]


@each_batching
def test_a_run_resumes_to_the_same_weights(graph, tmp_path, monkeypatch, capsys, batching):
    save = checkpoints.EverySoManySteps._save

    def save_and_copy(self, trainer):
        save(self, trainer)
        shutil.copytree(tmp_path / "whole", tmp_path / f"at-{trainer.global_step}")

    flags = {"epochs": 3, "checkpoint_steps": 2, "batch_size": 256, "batching": batching, **SMALL}
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.EverySoManySteps, "_save", save_and_copy)
        whole = train(graph, tmp_path / "whole", "sage", **flags)
    stops = sorted(tmp_path.glob("at-*"))
    assert len(stops) > 3
    for number, stop in enumerate(stops):
        resumed = train(graph, stop, resume=True, **flags if number % 2 else {})
        assert_equal_weights(resumed, whole)
        assert resumed.metrics["test_mrr"] == whole.metrics["test_mrr"]


def test_with_times_a_trend_counts_if_validation_says_so(tmp_path):
    """What sells moves on, so the products that sold most have stopped selling."""
    rng, time = np.random.default_rng(0), np.arange(3000)
    product = np.where(time < 2600, time // 500 * 5, 205) + rng.integers(5, size=3000)
    edges = {"customer": rng.integers(900, size=3000), "product": product, "time": time}
    run = train(
        shop(tmp_path, edges), tmp_path / "run", epochs=2, **SMALL | {"holdout": (0.05, 0.05)}
    )
    assert run.metrics["half_life"] is not None
    assert min(run.metrics["val_recall"], run.metrics["val_recent_recall"]) > 0.9
    assert run.metrics["val_popularity_recall"] < 0.1
    Run.open(run.path).recommend(tmp_path / "out", nodes={"id": [-1]})
    assert sorted(parquet.read_table(tmp_path / "out")["dst"].to_pylist()) == [*range(205, 210)]


def featured_shop(folder, products=60):
    kinds = {"id": range(products), "kind": [f"k{n % 4}" for n in range(products)]}
    write_table(folder / "products", kinds)
    write_table(
        folder / "customers", {"id": [f"c{n}" for n in range(120)], "x": np.arange(120) % 4}
    )
    write_table(folder / "bought", purchases())
    write_table(folder / "knows", {"src": ["c1"], "dst": ["c5"]})
    schema = """
        nodes: {customer: {file: customers, encode: x=category}, product: products}
        edges:
          - {file: bought, from: customer, to: product, name: bought}
          - {file: knows, from: customer, to: customer, name: knows}
    """
    return write_table(folder / "schema", schema)


@each_batching
def test_features_carry_a_run_to_new_nodes(tmp_path, batching):
    options = {"task": "link", "encode": "auto", "dtype": "bfloat16"}
    graph = Graph.from_schema(featured_shop(tmp_path), tmp_path / "graph", **options)
    with pytest.raises(RaygraphError, match=r"`edge_type`: one of \['bought', 'knows'\]"):
        train(graph, tmp_path / "run", **SMALL)
    run = train(graph, tmp_path / "run", edge_type="bought", epochs=6, batching=batching, **SMALL)
    assert_beats_popularity(run)
    assert not any("table" in name for name in run.model().state_dict())
    newer = Graph.from_schema(featured_shop(tmp_path, 64), tmp_path / "newer", like=run)
    run.predict(tmp_path / "out", graph=newer, pairs={"src": ["c2"] * 4, "dst": range(60, 64)})
    assert np.argmax(parquet.read_table(tmp_path / "out")["score"]) == 2
    both = train(
        graph, tmp_path / "both", edge_type="bought", node_features="embedding", epochs=1, **SMALL
    )
    assert sum("table" in name for name in both.model().state_dict()) == 2


@pytest.mark.parametrize(
    ("edges", "types"),
    [
        ({"user": [1, 2], "item": [2, 3]}, ["user", "item"]),
        ({"src": ["u1", "u2"], "dst": ["p1", "p1"]}, ["src", "dst"]),
        ({"src": [1, 2], "dst": [2, 3]}, ["node"]),
        ({"caller": [1, 2], "callee": [2, 3]}, ["node"]),
        ({"a_gene": [1, 2], "b_gene": [2, 3]}, ["node"]),
        ({"payer": ["ann", "bo"], "merchant": ["bo", "cy"]}, ["node"]),
    ],
)
def test_an_edge_table_has_one_type_of_node_or_two(tmp_path, edges, types):
    src, dst = edges
    graph = Graph.from_tables(None, edges, tmp_path / "graph", src=src, dst=dst, task="link")
    assert graph.metadata()[0] == types
    again = Graph.from_tables(None, edges, tmp_path / "again", like=graph)
    assert again._store.fingerprint == graph._store.fingerprint


def test_users_and_items_that_were_imported_as_one_type_are_refused(tmp_path):
    edges = {"user": [1, 2], "item": [2, 3], "stars": [4, 5]}
    graph = Graph.from_tables(None, edges, tmp_path / "graph", src="user", dst="item")
    with pytest.raises(RaygraphError, match='Import with task="link"'):
        train(graph, tmp_path / "run", task="link", epochs=1, holdout=(0, 0))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"plans": "plans"}, "`plans` is not for task=.link"),
        ({"row_cache_bytes": 9}, "`row_cache_bytes` is not for task=.link"),
        ({"edge_time": "when"}, 'no column "when" for `edge_time`'),
        ({"edge_type": "sold"}, 'not "sold"'),
        ({"model": "gcn"}, "a stock model must"),
        ({"metric": "accuracy"}, "For a link task"),
        ({"batching": "ibmb-node"}, "batching must"),
        ({"class_weight": "balanced"}, "`class_weight` is not for task=.link"),
        ({"temperature": 0}, "temperature must"),
        ({"holdout": (0.5, 0.5)}, "holdout must"),
        ({"task": None, "top": 3}, "`top` is for task=.link"),
        ({"task": None}, "Predict its edges with task=.link"),
    ],
)
def test_a_setting_that_does_not_fit_is_refused(graph, tmp_path, flags, message):
    with pytest.raises(RaygraphError, match=message):
        train(graph, tmp_path, **{"task": "link"} | flags)


@pytest.mark.slow_on_ray
def test_a_search_keeps_its_best_trial(runtime, graph, tmp_path):
    space = {"lr": [1e-6, 0.02], "batch_size": [200]}
    best = tune(graph, tmp_path, space=space, epochs=4, runtime=runtime, **SMALL)
    assert best.metrics["trials"][best.metrics["trial"] - 1]["settings"]["lr"] == 0.02
    assert_beats_popularity(best)


@pytest.mark.slow
@each_batching
def test_ray_equals_local_and_two_workers_learn(two_cpus, graph, tmp_path, batching):
    flags = {"epochs": 6, "batching": batching, "batch_size": 170, **SMALL}
    local, on_ray = (train(graph, tmp_path / r, runtime=r, **flags) for r in ("local", "ray"))
    assert_equal_weights(local, on_ray)
    run = train(graph, tmp_path / "two", workers=2, **flags)  # Five batches, so one is a filler.
    assert {e["train_links"] for e in run.metrics["epochs"]} == {
        local.metrics["epochs"][0]["train_links"]
    }
    best = run.metrics["epochs"][run.metrics["best_epoch"] - 1]
    assert run.metrics["val_recall"] == pytest.approx(best["val_recall"])
    assert_beats_popularity(run)
    run.recommend(tmp_path / "alone", runtime="local")
    run.recommend(f"{tmp_path}/parts/", workers=2)
    assert parquet.read_table(tmp_path / "parts").equals(parquet.read_table(tmp_path / "alone"))


@pytest.mark.slow
def test_a_killed_command_resumes_to_the_same_weights(graph, tmp_path):
    words = [sys.executable, "-m", "raygraph", "train", graph.path, "--task=link", "--resume"]
    words += ["--epochs=60", "--checkpoint-steps=3", "--holdout", "0", "0.1", "--out"]
    with subprocess.Popen([*words, tmp_path / "killed"]) as process:
        while not (tmp_path / "killed/checkpoint/last.ckpt").exists() and process.poll() is None:
            time.sleep(0.01)
        os.kill(process.pid, signal.SIGKILL)
    assert not (tmp_path / "killed/best.pt").exists()
    for name in ("killed", "whole"):
        subprocess.run([*words, tmp_path / name], check=True, timeout=200)
    assert_equal_weights(Run.open(tmp_path / "killed"), Run.open(tmp_path / "whole"))


@pytest.mark.slow
def test_collegemsg_by_time_beats_popularity(real_data, tmp_path, command):
    edges = real_data / "collegemsg/CollegeMsg.txt.gz"
    command("run", "--edges", edges, "--task", "link", "--out", tmp_path)
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    for name in ("recall", "ndcg", "mrr"):
        assert metrics[f"test_{name}"] > metrics[f"test_popularity_{name}"]
