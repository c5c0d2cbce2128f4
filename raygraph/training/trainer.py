"""A Lightning `Trainer` that is set up for Ray Train."""

from collections.abc import Mapping
from typing import Any

from raygraph.runtime.ranks import in_ray_train_worker
from raygraph.training.lightning import pl
from raygraph.training.resuming import ExactResume


def lightning_trainer(*, ddp_options: Mapping[str, Any] | None = None, **kwargs: Any) -> pl.Trainer:
    """A `Trainer` that runs DDP among a Ray Train run's workers, or on one device outside one.

    `ddp_options`, such as `find_unused_parameters`, go to the DDP strategy. Every other argument
    goes to `Trainer` and overrides the defaults. In a worker, there is a progress bar or a
    checkpoint only if its callback is passed in. Its checkpoints resume exactly, also mid-epoch.
    """
    callbacks = kwargs["callbacks"] = [ExactResume(), *_as_list(kwargs.get("callbacks"))]
    if not in_ray_train_worker():
        return pl.Trainer(**{"devices": 1, **kwargs})

    from ray.train.lightning import RayLightningEnvironment, prepare_trainer
    from ray.train.torch import get_device

    from raygraph.training.strategy import ExactDDPStrategy

    device = get_device()
    defaults: dict[str, Any] = {
        "accelerator": device.type,
        "devices": 1 if device.type == "cpu" else "auto",
        "strategy": ExactDDPStrategy(**(ddp_options or {})),
        "enable_progress_bar": any(isinstance(c, pl.callbacks.ProgressBar) for c in callbacks),
        "enable_checkpointing": any(isinstance(c, pl.callbacks.Checkpoint) for c in callbacks),
    }
    plugins = _as_list(kwargs.get("plugins"))
    if not any(isinstance(plugin, RayLightningEnvironment) for plugin in plugins):
        plugins.append(RayLightningEnvironment())
    kwargs["plugins"] = plugins
    return prepare_trainer(pl.Trainer(**defaults | kwargs))


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
