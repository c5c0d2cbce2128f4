"""What each Ray Train worker does for `raygraph train`."""

import io
from collections.abc import Callable
from typing import Any

import torch

from raygraph.loaders.loader import Loader
from raygraph.training.classifier import Metrics, NodeClassifier
from raygraph.training.datamodule import DataModule
from raygraph.training.models import StockModel, features_of
from raygraph.training.settings import FitSettings
from raygraph.training.trainer import lightning_trainer


def fit(
    make_model: Callable[[], StockModel],
    settings: FitSettings,
    data: DataModule,
    *,
    test: bool,
    on_epoch: Callable[[Metrics], None],
) -> tuple[bytes, dict[str, Any]]:
    """Returns the best weights as a torch file, and the metrics. Only rank 0 calls `on_epoch`."""
    trainer = lightning_trainer(
        max_epochs=settings.epochs, logger=False, enable_model_summary=False, num_sanity_val_steps=0
    )
    torch.manual_seed(settings.seed)
    model = make_model()
    model.standardize(*_feature_moments(data.train_dataloader(), len(model.shift)))
    # Equal weights on every rank, but not equal dropout.
    torch.manual_seed(int(torch.randint(1 << 62, (trainer.global_rank + 1,))[-1]))

    module = NodeClassifier(model, settings, on_epoch if trainer.is_global_zero else lambda _: None)
    trainer.fit(module, datamodule=data)
    model.load_state_dict(module.best_weights)
    if test:
        trainer.test(module, datamodule=data, verbose=False)

    weights = io.BytesIO()
    torch.save(module.best_weights, weights)
    summary = {"best_epoch": module.best["epoch"], **module.test_metrics}
    summary |= {name: value for name, value in module.best.items() if name.startswith("val_")}
    return weights.getvalue(), summary | {"epochs": module.history}


def _feature_moments(loader: Loader, num_features: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Mean and standard deviation over the training nodes of all ranks."""
    sums = torch.zeros(3, num_features, dtype=torch.float64)
    for batch in loader:
        x = features_of(batch)[: batch.batch_size].double()
        sums += torch.stack([x.new_full((num_features,), len(x)), x.sum(0), x.square().sum(0)])
    if torch.distributed.is_initialized():
        shares: list[Any] = [None] * torch.distributed.get_world_size()
        torch.distributed.all_gather_object(shares, sums)
        sums = torch.stack(shares).sum(0)
    mean, square = sums[1] / sums[0], sums[2] / sums[0]
    return mean, (square - mean.square()).clamp(min=0).sqrt()
