"""What each Ray Train worker does for `raygraph train`."""

import io
import uuid
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from raygraph.runtime.ranks import from_all_ranks
from raygraph.store.location import Location
from raygraph.streaming.loader import Loader
from raygraph.training.checkpoints import EverySoManySteps
from raygraph.training.datamodule import DataModule
from raygraph.training.inputs import Features, as_matrix
from raygraph.training.models import StockModel
from raygraph.training.module import StockModule
from raygraph.training.settings import FitSettings
from raygraph.training.tasks import Metrics, Regression
from raygraph.training.trainer import lightning_trainer


def fit(
    make_model: Callable[[], StockModel],
    settings: FitSettings,
    loaders: dict[str, Loader],
    checkpoints: EverySoManySteps,
    resume_from: Location | None,
    on_epoch: Callable[[Metrics], None],
) -> tuple[bytes, dict[str, Any]]:
    """Returns the best weights as a torch file, and the metrics. Only rank 0 calls `on_epoch`."""
    trainer = lightning_trainer(
        max_epochs=settings.epochs,
        callbacks=checkpoints,
        logger=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
    )
    torch.manual_seed(settings.seed)
    model = make_model()
    if resume_from is None:
        _standardize(model, loaders["train"])
    report = on_epoch if trainer.is_global_zero else lambda _: None
    module = StockModule(model, settings, list(loaders.values()), report)
    data = DataModule(loaders.__getitem__, has_validation="val" in loaders)
    with resume_from.on_disk(uuid.uuid4().hex) if resume_from else nullcontext() as path:
        trainer.fit(module, datamodule=data, ckpt_path=path, weights_only=True)
    model.load_state_dict(module.best_weights)
    if "test" in loaders:
        trainer.test(module, datamodule=data, verbose=False)

    weights = io.BytesIO()
    torch.save(module.best_weights, weights)
    summary: dict[str, Any] = {"best_epoch": module.best["epoch"], **module.test_metrics}
    summary |= {name: value for name, value in module.best.items() if name.startswith("val_")}
    warm = module.history[1:] or module.history
    waited = sum(epoch["seconds"] * epoch["data_wait_share"] for epoch in warm)
    summary["data_wait_share"] = waited / sum(epoch["seconds"] for epoch in warm)
    counts = [
        each for rank in from_all_ranks([x.traffic for x in loaders.values()]) for each in rank
    ]
    summary["features"] = {name: sum(each[name] for each in counts) for name in counts[0]}
    return weights.getvalue(), summary | {"epochs": module.history}


def _standardize(model: StockModel, batches: Iterable[Any]) -> None:
    """By the training nodes of all ranks, and for other types by the nodes in their batches."""
    problem = model.problem
    wanted: list[tuple[Features | Regression, str, str]] = [
        (layer, given.name, "x")
        for layer, given in zip(model.inputs, problem.inputs, strict=True)
        if isinstance(layer, Features)
    ]
    if isinstance(model.task, Regression):
        wanted.append((model.task, problem.node_type, "y"))
    sums: list[Tensor | int] = [0] * len(wanted)
    for batch in batches if wanted else ():
        for place, (_, kind, name) in enumerate(wanted):
            rows = batch.batch_size if kind == problem.node_type else None
            values = as_matrix(model.nodes_of(batch, kind)[name][:rows]).double()
            moments = (~values.isnan()).sum(0), values.nansum(0), values.square().nansum(0)
            sums[place] = sums[place] + torch.stack(moments)
    for (layer, _, _), shares in zip(wanted, zip(*from_all_ranks(sums), strict=True), strict=True):
        count, total, squares = torch.stack(shares).sum(0)
        mean, square = total / count.clamp(min=1), squares / count.clamp(min=1)
        layer.standardize(mean, (square - mean.square()).clamp(min=0).sqrt())
