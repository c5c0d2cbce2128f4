"""Embeddings of nodes without features, which a step updates by its rows."""

import copy
import shutil
from types import SimpleNamespace

import pytest
import torch
from pytorch_lightning.loggers.logger import DummyLogger

from raygraph import Graph, NodeWise, train
from raygraph.learners.network import checkpoints
from raygraph.learners.network.embeddings import SparseUpdates
from raygraph.models.inputs import Embedding
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.ranks import from_all_ranks
from raygraph.store.location import Location
from raygraph.synthetic import generate_graph

SETTINGS = {"hidden": 8, "layers": 2, "batching": NodeWise(batch_size=32)}


def featureless(folder, count=300, isolated=0):
    sizes = {"num_edges": 6 * count, "num_features": 1, "num_classes": 3, "community_size": 50}
    tables = generate_graph(num_nodes=count, **sizes)
    nodes = {"id": range(count + isolated), "label": tables.nodes["label"].to_pylist()}
    nodes["label"] += [None] * isolated
    return Graph.from_tables(nodes, tables.edges, folder / "graph")


def steps(layer, optimize, batches):
    for ids in batches:
        layer(SimpleNamespace(n_id=torch.tensor(ids)), len(ids)).sin().sum().backward()
        optimize()


def test_rows_that_every_step_uses_move_as_under_adam():
    torch.manual_seed(0)
    sparse = Embedding(6, 3)
    dense, start = copy.deepcopy(sparse), sparse.table.weight.detach().clone()
    updates = SparseUpdates(sparse, weight_decay=0.1)
    adam = torch.optim.Adam(dense.parameters(), lr=0.05, weight_decay=0.1)
    batches = [[4, 1, 1], [1, 4], [4, 4, 1]]
    steps(sparse, lambda: updates.step(0.05, 1), batches)
    steps(dense, lambda: (adam.step(), adam.zero_grad()), batches)
    torch.testing.assert_close(sparse.table.weight[[1, 4]], dense.table.weight[[1, 4]])
    assert torch.equal(sparse.table.weight[[0, 2, 3, 5]], start[[0, 2, 3, 5]])


def test_a_step_makes_nothing_of_the_tables_size():
    layer = Embedding(10_000, 4)
    updates = SparseUpdates(layer, weight_decay=0.1)
    steps(layer, lambda: updates.step(0.1, 1), [[1]])  # This one makes the moments.
    with torch.profiler.profile(profile_memory=True) as record:
        steps(layer, lambda: updates.step(0.1, 1), [[5, 9999]])
    assert 0 < max(event.cpu_memory_usage for event in record.events()) < 1000


def test_training_learns_and_leaves_unreached_rows_alone(tmp_path):
    graph = featureless(tmp_path, isolated=5)
    runs = [train(graph, tmp_path / str(n), "sage", epochs=n, **SETTINGS) for n in (1, 12)]
    short, long = (run.model().inputs[0].table.weight for run in runs)
    assert runs[1].metrics["test_accuracy"] > 0.7
    assert torch.equal(short[300:], long[300:])
    assert short[:300].ne(long[:300]).any(1).float().mean() > 0.95


def test_a_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    save, graph = checkpoints.EverySoManySteps._save, featureless(tmp_path)

    def save_and_copy(self, trainer):
        save(self, trainer)
        shutil.copytree(tmp_path / "whole", tmp_path / f"at-{trainer.global_step}")

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.EverySoManySteps, "_save", save_and_copy)
        whole = train(graph, tmp_path / "whole", epochs=3, checkpoint_steps=4, **SETTINGS)
    stops = list(tmp_path.glob("at-*"))
    assert len(stops) > 3
    for stop in stops:
        resumed = train(graph, stop, resume=True).model().state_dict()
        torch.testing.assert_close(resumed, whole.model().state_dict(), rtol=0, atol=0)


def on_each_rank(report, gpu):
    """Rank 1 has no rows in the second step, as with a filler."""
    rank = torch.distributed.get_rank()
    torch.manual_seed(0)
    updates = SparseUpdates(layer := Embedding(6, 3), weight_decay=0.1)
    for ids in ([[0, 1], [1, 2, 3]], [[5], []]):
        layer.rows(torch.tensor(ids[rank], dtype=torch.int64)).sin().sum().backward()
        updates.step(0.05, 2)
    return from_all_ranks(layer.table.weight.detach().numpy())


@pytest.mark.slow
def test_ranks_keep_equal_tables_that_follow_the_mean_gradient(two_cpus, tmp_path):
    options = {
        "workers": 2,
        "gpu": False,
        "report": print,
        "checkpoint": Location.of(tmp_path / "c"),
    }
    (runtime := choose_runtime("ray")).start()
    first, second = map(torch.tensor, runtime.launch(on_each_rank, **options))
    torch.manual_seed(0)
    updates = SparseUpdates(layer := Embedding(6, 3), weight_decay=0.1)
    steps(layer, lambda: updates.step(0.05, 2), [[0, 1, 1, 2, 3], [5]])
    assert torch.equal(first, second)
    torch.testing.assert_close(first, layer.table.weight)


@pytest.mark.slow
def test_two_workers_resume_to_the_same_weights(two_cpus, tmp_path):
    graph, copied = featureless(tmp_path), tmp_path / "copied"

    class CopiesTheCheckpoint(DummyLogger):
        def log_metrics(self, *_, **__):
            last = tmp_path / "whole/checkpoint/last.ckpt"
            if last.exists() and not copied.exists():
                shutil.copytree(
                    last.parent, copied / "checkpoint", ignore=shutil.ignore_patterns(".*")
                )

    options = {"workers": 2, "checkpoint_steps": 7, "metric": "loss", "epochs": 40, **SETTINGS}
    whole = train(graph, tmp_path / "whole", logger=CopiesTheCheckpoint(), **options)
    epoch = torch.load(copied / "checkpoint/last.ckpt")["epoch"]
    assert epoch + 1 < whole.metrics["best_epoch"]
    resumed = train(graph, copied, resume=True, workers=2).model().state_dict()
    torch.testing.assert_close(resumed, whole.model().state_dict(), rtol=0, atol=0)
