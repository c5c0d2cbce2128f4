"""What each worker does for `raygraph train`, on any runtime."""

import io
import logging
import os
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import torch

from raygraph import gpus
from raygraph.inference.context import Context
from raygraph.inference.view import GraphView
from raygraph.learners.network.checkpoints import EverySoManySteps
from raygraph.learners.network.fitted import untrained_model
from raygraph.learners.network.loop import TrainingLoop
from raygraph.learners.weights import known_labels, of_the_network, weights_in
from raygraph.models.base import Model
from raygraph.models.statistics import scale_inputs
from raygraph.runtime.interface import Report
from raygraph.runtime.ranks import from_all_ranks, rank_and_world_size
from raygraph.runtime.tuning import default_cache_bytes
from raygraph.scoped import log_level
from raygraph.store.publish import check_writable
from raygraph.streaming.lightning.datamodule import DataModule
from raygraph.streaming.lightning.package import LightningEnvironment, pl
from raygraph.streaming.lightning.trainer import trainer_with
from raygraph.streaming.loader import Loader, Tuning
from raygraph.streaming.to_gpu import ToGpu

if TYPE_CHECKING:
    from raygraph.learners.network.launch import Job

_STEPS_BETWEEN_CHECKPOINTS = 200
_EMBEDDINGS_SAVED_PER_STEP = 1000
_SHARES_OF_KEPT_BATCHES = {"train": 0.75, "val": 0.25}
_SHARE_OF_A_GPU_FOR_KEPT_BATCHES = 0.25


def fit(job: "Job", report: Report, gpu: bool) -> tuple[bytes, dict[str, Any]]:
    """Returns the best weights as a torch file, and the metrics. Only rank 0 reports."""
    prepared, last = job.prepared, None
    if job.saving is not None:
        check_writable(job.saving.file)  # A worker's rights need not be the driver's.
        last = job.saving.file if job.saving.file.is_file() else None
    loaders = prepared.batches()
    model = untrained_model(job.model, prepared.task, job.settings.seed)
    if (signature := prepared.task.signature).readings is not None:
        graph = GraphView(prepared.store, prepared.features)
        model.context = Context(signature, graph, known_labels(prepared))
    is_new = last is None and prepared.start is None
    if prepared.start is not None:
        model.load_state_dict(of_the_network(weights_in(prepared.start)))
    if is_new:
        scale_inputs(model, prepared.store, prepared.features, prepared.scaling_rows)
    objective = prepared.objective(model, is_new=is_new)
    data = DataModule(loaders.__getitem__, has_validation="val" in loaders)
    with _without_lightnings_advice():
        trainer = _trainer(job, gpu)
        _tune(loaders, model, trainer, prepared.task.cache_share)
        on_epoch = report if trainer.is_global_zero else lambda _: None
        module = TrainingLoop(model, objective, job.settings, list(loaders.values()), on_epoch)
        with last.on_disk(uuid.uuid4().hex) if last else nullcontext() as path:
            trainer.fit(module, datamodule=data, ckpt_path=path, weights_only=True)
    weights = io.BytesIO()
    torch.save(module.best_weights, weights)
    return weights.getvalue(), _summary(module, list(loaders.values()))


def _tune(
    loaders: dict[str, Loader], model: Model, trainer: pl.Trainer, cache_share: float
) -> None:
    device, (_, world_size) = trainer.strategy.root_device, rank_and_world_size()
    # Beside a step that keeps every core busy, another thread costs more than it saves.
    has_idle_core = torch.get_num_threads() * world_size < (os.cpu_count() or 1)
    tuning = Tuning(prepare=model.precompute, overlaps=has_idle_core)
    budget = cache_share * default_cache_bytes() / world_size
    if device.type == gpus.NAME:
        to_gpu = ToGpu(device)
        tuning = Tuning(finish=lambda batch: to_gpu(model.with_sparse_edges(batch)))
        budget = gpus.free_bytes(device) * _SHARE_OF_A_GPU_FOR_KEPT_BATCHES
    elif trainer.precision != "32-true" or model.is_quicker_sparse:
        tuning = Tuning(finish=model.with_sparse_edges, overlaps=has_idle_core)
    for split, share in _SHARES_OF_KEPT_BATCHES.items():
        if split in loaders:
            loaders[split]._tune(tuning, int(budget * share))


def _trainer(job: "Job", gpu: bool) -> pl.Trainer:
    options: dict[str, Any] = {
        "accelerator": gpus.NAME if gpu else "cpu",
        "precision": "bf16-mixed" if job.settings.precision == "bf16" else "32-true",
        "max_epochs": job.settings.epochs,
        "enable_checkpointing": job.saving is not None,
        "logger": False,
        "enable_model_summary": False,
        "enable_progress_bar": False,
        "num_sanity_val_steps": 0,
    }
    if job.saving is not None:
        # A checkpoint writes every embedding, so with many it comes less often.
        inputs = job.prepared.task.signature.inputs
        rows = sum(given.size for given in inputs if given.kind == "embedding")
        usual = max(_STEPS_BETWEEN_CHECKPOINTS, rows // _EMBEDDINGS_SAVED_PER_STEP)
        file, steps = job.saving
        options["callbacks"] = EverySoManySteps(file, steps or usual, job.prepared.lost_input)
    # Left to look, Lightning would take a SLURM or MPI job around this process for its own ranks.
    alone = {"plugins": [LightningEnvironment()]}
    return trainer_with(options, {}, alone=alone)


@contextmanager
def _without_lightnings_advice() -> Iterator[None]:
    """It is about a `Trainer` that the user did not set up and cannot change."""
    package = pl.__name__.partition(".")[0]
    with (
        log_level(pl.__name__, logging.WARNING),
        log_level(f"{pl.__name__}.utilities.rank_zero", logging.WARNING),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", module=package)
        yield


def _summary(module: TrainingLoop, loaders: list[Loader]) -> dict[str, Any]:
    summary: dict[str, Any] = {"best_epoch": module.best["epoch"]}
    warm = module.history[1:] or module.history
    waited = sum(epoch["seconds"] * epoch["data_wait_share"] for epoch in warm)
    summary["data_wait_share"] = waited / sum(epoch["seconds"] for epoch in warm)
    by_rank = from_all_ranks([loader.traffic for loader in loaders])
    counts = [traffic for rank in by_rank for traffic in rank]
    summary["features"] = {name: sum(traffic[name] for traffic in counts) for name in counts[0]}
    return summary | {"epochs": module.history}
