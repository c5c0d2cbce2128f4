"""What `raygraph train` and `predict` do, timed in processes that have started and compiled."""

import io
import time
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from benchmarks.measure import timings
from raygraph import Graph, NodeWise, Pipeline
from raygraph.batching.plans import plan_requests
from raygraph.runtime.ray.actors import Actors
from raygraph.runtime.ray.train import Job, fit_on_workers
from raygraph.store.location import Location
from raygraph.training.inference import infer
from raygraph.training.models import build_model
from raygraph.training.problem import Problem
from raygraph.training.settings import STOCK_MODELS, FitSettings

Curve = list[tuple[float, float]]  # for each epoch, the seconds so far and the validation accuracy


class _ReachedError(Exception):
    pass


@dataclass(frozen=True)
class _AfterWarmUp(Job):
    """Itself as the warm-up, and then the timed run in the same worker."""

    timed: FitSettings
    plans: Location
    until: float

    def run(self, resume, report):
        def record(metrics):
            points.append((time.perf_counter() - start, metrics["val_accuracy"]))
            if metrics["val_accuracy"] >= self.until:
                raise _ReachedError

        with self.pipeline:
            super().run(resume, report)
        job = _job(self.pipeline.graph, self.timed, self.plans)
        points, start = [], time.perf_counter()
        with job.pipeline, suppress(_ReachedError):
            job.run(False, record)
        return b"", {"curve": points}


def curve(graph: Graph, fit: FitSettings, until: float, scratch: Path) -> Curve:
    """The timed run plans anew, and has feature actors and an empty cache of its own."""
    first, second = (Location.of(scratch / name) for name in ("warm-up", "timed"))
    with closing(Actors(graph._store, 2)) as actors:
        actors.await_all()
        for root in first, second:
            start = time.perf_counter()
            for request in plan_requests(graph._store, NodeWise(), None):
                request.build(actors, root)
            planned = time.perf_counter() - start
    warm_up = _job(graph, replace(fit, epochs=1), first)
    job = _AfterWarmUp(**vars(warm_up), timed=fit, plans=second, until=until)
    _, found = fit_on_workers(job, 1, "cpu")
    return [(planned + seconds, accuracy) for seconds, accuracy in found["curve"]]


def _job(graph: Graph, fit: FitSettings, plans: Location) -> Job:
    problem = Problem.of(graph._store)
    pipeline = Pipeline(graph, seed=fit.seed, attributes=problem.attributes, plans=str(plans))
    return Job(pipeline.prepare(), STOCK_MODELS["sage"], problem, fit, plans / "last.ckpt", 200)


def prediction_seconds(graph: Graph) -> list[float]:
    """From a stored plan and the feature actors to each node's class, with nothing cached."""
    problem = Problem.of(graph._store)
    model, weights = build_model(STOCK_MODELS["sage"], problem), io.BytesIO()
    torch.save(model.state_dict(), weights)
    with Pipeline(graph, attributes=problem.attributes, cache_bytes=0).prepare(["all"]) as pipeline:

        def predict():
            extras = {"probabilities": False, "embeddings": False}
            pieces = infer(model, weights.getvalue(), pipeline.loader("all"), "cpu", **extras)
            assert sum(len(piece["best"]) for piece in pieces) == graph.num_nodes

        (seconds,) = timings([predict], repeats=7)
    return seconds[2:]  # The first two start Ray Data's processes.
