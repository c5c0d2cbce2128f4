"""What `train` and `tune` need of a task: its prepared batches, and its final evaluation."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from raygraph.batching.settings import ALL_NODES, Batching
from raygraph.graph import Graph
from raygraph.pipeline import Pipeline
from raygraph.runtime.interface import Runtime
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location, PathLike
from raygraph.store.schema import TIME
from raygraph.streaming.unused import warn_of_unused_attributes
from raygraph.training.inference.job import Inference
from raygraph.training.inference.output import Predictor
from raygraph.training.job import Job
from raygraph.training.links.evaluation import evaluated_links
from raygraph.training.links.pipeline import LinkPipeline
from raygraph.training.rare import check_labels
from raygraph.training.setup import Setup


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where a job's plans and batches are. None of it changes the weights."""

    device: str = "auto"
    gpu: bool = False
    plans: PathLike | None = None
    row_cache_bytes: int = 0


class Workload(Protocol):
    """It can be sent to other processes, and serves any number of jobs."""

    def job(self, setup: Setup, checkpoint: Location | None = None, steps: int = 0) -> Job:
        """Its loaders start at epoch 0. `steps` are those between checkpoints."""

    def evaluated(
        self, job: Job, weights: bytes, runtime: Runtime, workers: int
    ) -> tuple[Setup, dict[str, Any]]:
        """The set-up with whatever validation was to choose, and the exact metrics."""


@contextmanager
def prepared(
    store: GraphStore,
    setup: Setup,
    runtime: Runtime,
    placement: Placement,
    other_batchings: Sequence[Batching] = (),
    *,
    is_resumed: bool = False,
) -> Iterator[Workload]:
    """All plans come first, as the jobs may leave no CPU for planning."""
    if setup.problem.links is not None:
        with LinkPipeline(store, setup).prepare(runtime, is_resumed=is_resumed) as links:
            yield _Links(links, placement)
        return
    if not is_resumed:
        check_labels(store.focused(setup.problem.node_type), setup.problem)
    warn_of_unused_attributes(store, setup.problem.edge_columns)
    options = {"plans": placement.plans, "row_cache_bytes": placement.row_cache_bytes}
    pipelines: dict[Batching, Pipeline] = {}
    with ExitStack() as stack:
        for batching in dict.fromkeys([setup.batching, *other_batchings]):
            pipeline = _pipeline(store, replace(setup, batching=batching), **options)
            pipeline._contents = replace(pipeline._contents, widens=not placement.gpu)
            pipeline._asked_for += [TIME] * is_resumed  # It was accepted when it began.
            if first := pipelines.get(setup.batching):
                pipeline._features, pipeline._cache = first._features, first._cache
            focused = pipeline._store
            splits = ["train", "val"] if len(focused.labelled(focused.nodes, "val")) else ["train"]
            pipeline.prepare(splits, device=_planning_device(placement), runtime=runtime)
            pipelines[batching] = stack.enter_context(pipeline)
        yield _Nodes(pipelines, placement)


def all_batches(
    store: GraphStore, setup: Setup, placement: Placement, runtime: Runtime
) -> Pipeline:
    pipeline = _pipeline(store, setup, plans=placement.plans, cache_bytes=0)
    return pipeline.prepare([ALL_NODES], device=_planning_device(placement), runtime=runtime)


@dataclass(frozen=True)
class _Nodes:
    """Also for targets in time, which are nodes."""

    pipelines: dict[Batching, Pipeline]
    placement: Placement

    def job(self, setup: Setup, checkpoint: Location | None = None, steps: int = 0) -> Job:
        pipeline = copy.copy(self.pipelines[setup.batching])
        assert pipeline._features is not None
        plans = [plan.file.folder for plan in pipeline._plans.values()]
        return Job(setup, pipeline._store, pipeline, pipeline._features, plans, checkpoint, steps)

    def evaluated(
        self, job: Job, weights: bytes, runtime: Runtime, workers: int
    ) -> tuple[Setup, dict[str, Any]]:
        from raygraph.training.outcome import warn_of_one_answer, with_best_threshold  # Loads torch

        setup, store, gpu = job.setup, job.store, self.placement.gpu
        classes = store.classes(store.nodes)
        predictor = Predictor(setup=setup, weights=weights, store=store, classes=classes, gpu=gpu)
        batches = partial(all_batches, store, setup, self.placement, runtime)
        inference = Inference(runtime, predictor, workers, batches, features=job.features)
        if setup.fit.threshold == "auto":
            setup = with_best_threshold(setup, inference.sums())
            inference = replace(inference, predictor=replace(predictor, setup=setup))
        sums = inference.sums()
        warn_of_one_answer(setup, sums)
        metrics = inference.predictor.metrics(sums)
        metrics = {name: value for name, value in metrics.items() if not name.startswith("train_")}
        if setup.problem.threshold is not None:
            metrics["threshold"] = setup.problem.threshold
        return setup, metrics


@dataclass(frozen=True)
class _Links:
    pipeline: LinkPipeline
    placement: Placement

    def job(self, setup: Setup, checkpoint: Location | None = None, steps: int = 0) -> Job:
        pipeline = self.pipeline.for_setup(setup)
        assert pipeline._features is not None
        return Job(setup, pipeline._store, pipeline, pipeline._features, [], checkpoint, steps)

    def evaluated(
        self, job: Job, weights: bytes, runtime: Runtime, workers: int
    ) -> tuple[Setup, dict[str, Any]]:
        return evaluated_links(job, weights, runtime, workers, self.placement.gpu)


def _pipeline(store: GraphStore, setup: Setup, **options: Any) -> Pipeline:
    pipeline = Pipeline(
        Graph(store),
        setup.batching,
        node_type=setup.problem.node_type,
        order=setup.fit.order,
        seed=setup.fit.seed,
        attributes=setup.problem.attributes,
        **options,
    )
    pipeline._algorithm_version = setup.algorithm_version
    return pipeline


def _planning_device(placement: Placement) -> str:
    """Workers that are asked onto GPUs can still use a stored plan that CPUs made."""
    return "cpu" if placement.device == "cpu" else "auto"
