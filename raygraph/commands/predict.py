"""`raygraph predict`: a run's best model over every node."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import numpy as np
import ray

from raygraph import progress
from raygraph.batching.settings import ALL_NODES, BATCHINGS
from raygraph.cluster import resources
from raygraph.cluster.session import own_errors
from raygraph.commands.workers import planning_device, ray_session, require_workers
from raygraph.errors import RaygraphError, require_integer
from raygraph.graph import Graph
from raygraph.pipeline import Pipeline
from raygraph.progress import counted
from raygraph.store.location import Location
from raygraph.store.predictions import check_replaceable, write_predictions
from raygraph.store.publish import publish_file
from raygraph.store.run import Run, read_run
from raygraph.store.schema import FEATURES
from raygraph.training.settings import ModelSettings


def predict(
    run_path: str,
    out: str,
    *,
    graph_path: str | None,
    workers: int,
    device: str,
    plans: str | None,
    verbose: bool,
) -> None:
    require_integer("--workers", workers, minimum=1)
    run, weights = read_run(Location.of(run_path))
    graph, file = _graph_of(run, graph_path), Location.of(out)
    check_replaceable(file)
    settings = dict(run.batching)
    batching = BATCHINGS[settings.pop("kind")](**settings)
    pipeline = Pipeline(
        graph, batching, attributes=[FEATURES], plans=plans or run.plans, cache_bytes=0
    )
    with publish_file(file) as staged, ray_session(verbose=verbose), pipeline:
        gpu = require_workers(workers, device, "prediction worker")
        pipeline.prepare([ALL_NODES], device=planning_device(device))
        predicted, scores = _classify_all(pipeline, run, weights, workers, gpu)
        classes = graph._store.classes(graph._store.nodes)
        write_predictions(staged, graph.node_ids, classes, predicted, scores)
        check_replaceable(file)
    print(f"Wrote predictions for {counted(graph.num_nodes, 'node')} to {file}")


def _graph_of(run: Run, given: str | None) -> Graph:
    if given is None and not Location.of(run.graph).is_folder():
        raise RaygraphError(
            f"The run was trained on {run.graph}, which is gone. Say where it is with --graph."
        )
    graph = Graph.open(given or run.graph)
    if graph._store.fingerprint != run.graph_fingerprint:
        raise RaygraphError(
            f"{graph.path} is not the graph that this run was trained on: its fingerprint is "
            f"{graph._store.fingerprint[:12]}, not {run.graph_fingerprint[:12]}. Name that graph "
            "with --graph, or train again."
        )
    return graph


def _classify_all(
    pipeline: Pipeline, run: Run, weights: bytes, workers: int, gpu: bool
) -> tuple[np.ndarray, np.ndarray]:
    each = resources.share_for_each(workers, gpu=gpu)
    task: Any = ray.remote(num_cpus=each["CPU"], num_gpus=int(gpu))(_classify_share)
    streams = [task.remote(pipeline, run, weights, rank, workers, gpu) for rank in range(workers)]
    num_nodes = pipeline.graph.num_nodes
    predicted, scores = np.full(num_nodes, -1, np.int32), np.zeros(num_nodes, np.float32)
    with progress.stage("Predicting", num_nodes, "nodes") as advance, own_errors():
        for step in zip_longest(*streams):
            for nodes, classes, probabilities in ray.get([ref for ref in step if ref is not None]):
                predicted[nodes], scores[nodes] = classes, probabilities
                advance(len(nodes))
    if missing := int((predicted < 0).sum()):
        raise RaygraphError(f"The plan left out {counted(missing, 'node')}. Delete it and retry.")
    return predicted, scores


def _classify_share(
    pipeline: Pipeline, run: Run, weights: bytes, rank: int, workers: int, gpu: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    from raygraph.training.inference import classify
    from raygraph.training.models import build_model

    model = build_model(ModelSettings(**run.model), run.num_features, len(run.classes))
    loader = pipeline.loader(ALL_NODES, rank=rank, world_size=workers)
    yield from classify(model, weights, loader, "cuda" if gpu else "cpu")
