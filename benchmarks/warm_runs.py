"""What `raygraph train` and `predict` do, timed in processes that have started and compiled."""

import io
import statistics
import time
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from benchmarks.measure import timings
from raygraph import Graph, NodeWise, Pipeline
from raygraph.batching.plans import plan_requests
from raygraph.cluster.compute import Actors
from raygraph.cluster.tuning import keep_freed_memory
from raygraph.commands.launch import Job, fit_on_workers
from raygraph.store.location import Location
from raygraph.training.inference import infer
from raygraph.training.models import build_model
from raygraph.training.problem import Problem
from raygraph.training.settings import STOCK_MODELS, FitSettings

Curve = list[tuple[float, float]]  # for each epoch, the seconds so far and the validation accuracy


class _ReachedError(Exception):
    pass


@dataclass(frozen=True)
class _InTurn(Job):
    """Itself as the warm-up, and then the others in the same worker."""

    others: list[Job]
    until: float

    def run(self, resume, report):
        super().run(resume, report)
        return b"", {"curves": [self._curve(job) for job in self.others]}

    def _curve(self, job: Job) -> Curve:
        curve, start = [], time.perf_counter()

        def record(metrics):
            curve.append((time.perf_counter() - start, metrics["val_accuracy"]))
            if metrics["val_accuracy"] >= self.until:
                raise _ReachedError

        with suppress(_ReachedError):
            job.run(False, record)
        return curve


def curves(graph: Graph, fits: list[FitSettings], until: float, scratch: Path) -> list[Curve]:
    """Each run plans anew, and has feature actors and an empty cache of its own."""
    store, jobs, planning = graph._store, [], []
    roots = [Location.of(scratch / f"plans-{number}") for number in range(len(fits) + 1)]
    with closing(Actors(store, 2)) as actors:
        actors.await_all()
        for root in [Location.of(scratch / "warm-up"), *roots]:
            start = time.perf_counter()
            for request in plan_requests(store, NodeWise(), None):
                request.build(actors, root)
            planning.append(time.perf_counter() - start)
    for fit, root in zip([replace(fits[0], epochs=1), *fits], roots, strict=True):
        pipeline = Pipeline(graph, seed=fit.seed, attributes=["x"], plans=str(root)).prepare()
        checkpoint = root / "last.ckpt"
        jobs.append(Job(pipeline, STOCK_MODELS["sage"], Problem.of(store), fit, checkpoint, 200))
    _, found = fit_on_workers(_InTurn(**vars(jobs[0]), others=jobs[1:], until=until), 1, "cpu")
    for job in jobs:
        job.pipeline.close()
    return [
        [(planned + seconds, accuracy) for seconds, accuracy in curve]
        for planned, curve in zip(planning[2:], found["curves"], strict=True)
    ]


def prediction_seconds(graph: Graph) -> float:
    """From a stored plan and the feature actors to each node's class, with nothing cached."""
    model, weights = build_model(STOCK_MODELS["sage"], Problem.of(graph._store)), io.BytesIO()
    torch.save(model.state_dict(), weights)
    keep_freed_memory()
    with Pipeline(graph, attributes=["x"], cache_bytes=0).prepare(["all"]) as pipeline:

        def predict():
            extras = {"probabilities": False, "embeddings": False}
            pieces = infer(model, weights.getvalue(), pipeline.loader("all"), "cpu", **extras)
            assert sum(len(piece["best"]) for piece in pieces) == graph.num_nodes

        (seconds,) = timings([predict], repeats=7)
    return statistics.median(seconds[2:])  # The first two start Ray Data's processes.
