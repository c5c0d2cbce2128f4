"""`raygraph train`: a stock model under Ray Train."""

from dataclasses import asdict
from typing import Any

from raygraph import progress
from raygraph.batching.plans import output_nodes
from raygraph.batching.settings import Batching
from raygraph.commands.launch import fit_on_workers
from raygraph.commands.workers import planning_device, ray_session, require_workers
from raygraph.errors import InputError, require_integer
from raygraph.graph import Graph
from raygraph.pipeline import Pipeline
from raygraph.store.location import Location
from raygraph.store.publish import publish_folder
from raygraph.store.run import RUN_FORMAT, Run, write_run
from raygraph.store.schema import FEATURES
from raygraph.training.settings import (
    FitSettings,
    ModelSettings,
    default_epochs,
    default_weight_decay,
)


def train(
    graph_path: str,
    out: str,
    model: ModelSettings,
    batching: Batching,
    *,
    epochs: int | None,
    lr: float,
    weight_decay: float | None,
    order: str,
    seed: int,
    workers: int,
    device: str,
    plans: str | None,
    overwrite: bool,
    verbose: bool,
) -> dict[str, Any]:
    """Writes the run and returns its metrics. None for a setting takes its default."""
    require_integer("--workers", workers, minimum=1)
    graph, destination = Graph.open(graph_path), Location.of(out)
    num_labels = len(output_nodes(graph._store, "train"))
    feature_columns = _check_trainable(graph)
    steps = -(-num_labels // (batching.batch_size * workers))
    settings = FitSettings(
        epochs=default_epochs(steps) if epochs is None else epochs,
        lr=lr,
        weight_decay=default_weight_decay(num_labels) if weight_decay is None else weight_decay,
        seed=seed,
    )
    run = Run(
        graph=graph.path,
        graph_fingerprint=graph._store.fingerprint,
        plans=plans and Location.of(plans).address,
        feature_columns=feature_columns,
        num_features=graph.num_features,
        classes=graph.classes,
        model=asdict(model),
        batching={"kind": batching.kind, **asdict(batching)},
        fit=asdict(settings) | {"order": order},
        workers=workers,
    )
    with (
        publish_folder(destination, RUN_FORMAT, overwrite=overwrite) as folder,
        ray_session(verbose=verbose),
        Pipeline(
            graph, batching, order=order, seed=seed, attributes=[FEATURES], plans=plans
        ) as pipeline,
    ):
        gpu = require_workers(workers, device, "training worker")
        pipeline.prepare(device=planning_device(device))
        if "val" not in pipeline._splits:
            progress.say("There is no labelled validation node, so the last epoch will be kept.")
        weights, metrics = fit_on_workers(pipeline, model, settings, workers, gpu)
        write_run(folder, run, weights, metrics)

    scores = "".join(
        f", {name} accuracy {metrics[key]:.1%}"
        for name, key in (("validation", "val_accuracy"), ("test", "test_accuracy"))
        if key in metrics
    )
    print(f"Kept epoch {metrics['best_epoch']}{scores}. The run is in {destination}")
    return metrics


def _check_trainable(graph: Graph) -> list[str]:
    """Returns the feature columns."""
    features = graph._store.nodes.attribute(FEATURES)
    if features is None or len(features.shape) > 1:
        raise InputError(
            f"{graph.path} has no feature vector for each node, which the stock models need. "
            "Import it again and name numeric columns with --features."
        )
    if graph.num_classes < 2:
        held = "are all one class (-1 means no label)" if graph.classes else "are not classes"
        raise InputError(
            f"The labels of {graph.path} {held}, and the stock models are classifiers. Check "
            "--label, or train your own model with raygraph.Pipeline."
        )
    return features.columns
