"""What `raygraph train` and `predict` do, timed in a process that has imported and compiled."""

import time
from contextlib import suppress
from pathlib import Path

import raygraph
from benchmarks.measure import timings
from raygraph import Graph, Pipeline
from raygraph.runtime.local import LocalRuntime
from raygraph.runtime.tuning import tune_process
from raygraph.training.inference import infer
from raygraph.training.models import build_model
from raygraph.training.problem import Problem
from raygraph.training.settings import STOCK_MODELS

Curve = list[tuple[float, float]]  # for each epoch, the seconds so far and the validation accuracy


class _ReachedError(Exception):
    pass


def curve(graph: Graph, seed: int, until: float, scratch: Path) -> Curve:
    """After one epoch of warming up. The timed run plans anew, and has an empty cache."""

    def record(metrics):
        points.append((time.perf_counter() - start, metrics["val_accuracy"]))
        if metrics["val_accuracy"] >= until:
            raise _ReachedError

    class Recording(LocalRuntime):
        def launch(self, work, **options):
            return super().launch(work, **options | {"report": record})

    tune_process()
    raygraph.train(graph, scratch / "warm-up", epochs=1, runtime="local")
    points, start = [], time.perf_counter()
    with suppress(_ReachedError):
        raygraph.train(
            graph, scratch / "run", seed=seed, plans=scratch / "plans", runtime=Recording()
        )
    return points


def prediction_seconds(graph: Graph) -> list[float]:
    """From a stored plan and the mapped features to each node's class, with nothing cached."""
    tune_process()
    problem = Problem.of(graph._store)
    model = build_model(STOCK_MODELS["sage"], problem)
    with Pipeline(graph, attributes=problem.attributes, cache_bytes=0) as pipeline:
        loader = pipeline.prepare(["all"], runtime="local").loader("all")

        def predict():
            pieces = infer(model, loader, "cpu", probabilities=False, embeddings=False)
            assert sum(len(piece["best"]) for piece in pieces) == graph.num_nodes

        (seconds,) = timings([predict], repeats=6)
    return seconds[1:]
