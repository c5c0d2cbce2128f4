"""`raygraph predict`: a run's best model over every node.

Workers put their rows in the object store by range of nodes, and one task writes the ranges in
order. The driver sees only references.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from raygraph import progress
from raygraph.batching.settings import ALL_NODES, BATCHINGS
from raygraph.cli.workers import planning_device, ray_session, require_workers
from raygraph.errors import InputError, RaygraphError, require_integer
from raygraph.graph import Graph
from raygraph.pipeline import Pipeline
from raygraph.progress import counted
from raygraph.runtime.ray import resources
from raygraph.runtime.ray.session import own_errors
from raygraph.runtime.ray.sharing import on_node
from raygraph.runtime.tuning import tune_process
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.plan import Arrays
from raygraph.store.predictions import check_replaceable, prediction_rows, write_predictions
from raygraph.store.publish import check_writable, publish_file
from raygraph.store.run import RUN_FORMAT, Run, read_run
from raygraph.training.problem import Problem
from raygraph.training.settings import ModelSettings

_NODES_PER_RANGE = 1 << 18


@dataclass(frozen=True)
class _Job:
    store: GraphStore
    problem: Problem
    model: ModelSettings
    weights: bytes
    classes: pa.Array | None
    probabilities: bool
    embeddings: bool
    nodes_per_range: int


def predict(
    run_path: str,
    out: str,
    *,
    graph_path: str | None,
    probabilities: bool,
    embeddings: bool,
    workers: int,
    device: str,
    plans: str | None,
    verbose: bool,
) -> None:
    require_integer("--workers", workers, minimum=1)
    run, weights = read_run(folder := Location.of(run_path))
    try:
        problem = Problem.parse(run.problem)
        model = ModelSettings(**run.model)
        settings = dict(run.batching)
        batching = BATCHINGS[settings.pop("kind")](**settings)
        sizes = [model.layers, model.hidden * (model.layers > 1), problem.num_outputs]
        if 4 * max(*sizes, *(each.size for each in problem.inputs)) > len(weights):
            raise ValueError("the model is larger than its weights")
    except (KeyError, TypeError, ValueError) as error:
        raise RUN_FORMAT.damaged(folder, f"its manifest is not valid ({error})") from error
    if probabilities and problem.task == "regression":
        raise InputError("--probabilities needs classes, and this run predicts quantities.")
    store, file = _graph_of(run, problem, graph_path), Location.of(out)
    check_replaceable(file)
    check_writable(file)
    same = store.fingerprint == run.graph_fingerprint
    classes = store.classes(store.nodes) if same else problem.classes and pa.array(problem.classes)
    job = _Job(store, problem, model, weights, classes, probabilities, embeddings, _NODES_PER_RANGE)
    pipeline = Pipeline(
        Graph(store),
        batching,
        seed=run.fit["seed"],
        attributes=problem.attributes,
        plans=plans or run.plans,
        cache_bytes=0,
    )
    with ray_session(verbose=verbose), pipeline, own_errors():
        gpu = require_workers(workers, device, "prediction worker")
        pipeline.prepare([ALL_NODES], device=planning_device(device))
        ranges = _on_workers(job, pipeline, workers, gpu)
        # A local path means one on the driver's node.
        ray.get(_write.options(scheduling_strategy=on_node()).remote(job, ranges, file))
    print(f"Wrote predictions for {counted(store.nodes.count, 'node')} to {file}")


def _graph_of(run: Run, problem: Problem, given: str | None) -> GraphStore:
    if given is None and not Location.of(run.graph).is_folder():
        raise RaygraphError(
            f"The run was trained on {run.graph}, which is gone. Say where it is with --graph."
        )
    store = Graph.open(given or run.graph)._store
    if store.fingerprint != run.graph_fingerprint:
        problem.check_applies_to(store)
        progress.say(f"{store.location} is not the graph that was trained on, but has its columns.")
    return store.focused(problem.node_type)


def _on_workers(job: _Job, pipeline: Pipeline, workers: int, gpu: bool) -> dict[int, list[Any]]:
    each = resources.share_for_each(workers, gpu=gpu)
    task: Any = ray.remote(num_cpus=each["CPU"], num_gpus=int(gpu))(_infer_share)
    streams = [task.remote(job, pipeline, rank, workers, gpu) for rank in range(workers)]
    ranges = defaultdict(list)
    with progress.stage("Predicting", job.store.nodes.count, "nodes") as advance:
        for headers in zip_longest(*streams):
            for header, stream in zip(headers, streams, strict=True):
                if header is not None:
                    number, count = ray.get(header)
                    ranges[number].append(next(stream))
                    advance(count)
    return ranges


def _infer_share(
    job: _Job, pipeline: Pipeline, rank: int, workers: int, gpu: bool
) -> Iterator[Any]:
    """Yields a range's number and a count, then those rows, and so on."""
    tune_process()
    from raygraph.training.inference import infer
    from raygraph.training.models import build_model

    def by_range(pieces: list[Arrays]) -> Iterator[Any]:
        rows = _in_order(pieces)
        numbers, starts = np.unique(rows["node"] // job.nodes_per_range, return_index=True)
        for number, start, end in zip(
            numbers, starts, [*starts[1:], len(rows["node"])], strict=True
        ):
            yield int(number), int(end - start)
            yield {name: values[start:end] for name, values in rows.items()}

    batches = (b for b in pipeline.loader(ALL_NODES, rank=rank, world_size=workers) if b.batch_size)
    model, device = build_model(job.model, job.problem), "cuda" if gpu else "cpu"
    extras, pieces = {"probabilities": job.probabilities, "embeddings": job.embeddings}, []
    for piece in infer(model, job.weights, batches, device, **extras):
        pieces.append(piece)
        if sum(len(each["node"]) for each in pieces) >= job.nodes_per_range:
            yield from by_range(pieces)
            pieces = []
    if pieces:
        yield from by_range(pieces)


@ray.remote(num_cpus=0)
def _write(job: _Job, ranges: dict[int, list[Any]], file: Location) -> None:
    ids = job.store.ids(job.store.nodes)

    def groups() -> Iterator[pa.RecordBatch]:
        for number, start in enumerate(range(0, len(ids), job.nodes_per_range)):
            own, rows = ids[start : start + job.nodes_per_range], _in_order(ray.get(ranges[number]))
            if not np.array_equal(rows["node"], np.arange(start, start + len(own))):
                raise RaygraphError("The plan does not hold each node once. Delete it and retry.")
            yield prediction_rows(
                own, rows, job.problem.task, job.classes, probabilities=job.probabilities
            )

    with publish_file(file) as staged:
        write_predictions(staged, groups())
        check_replaceable(file)


def _in_order(pieces: list[Arrays]) -> Arrays:
    order = np.concatenate([piece["node"] for piece in pieces]).argsort()
    return {name: np.concatenate([piece[name] for piece in pieces])[order] for name in pieces[0]}
