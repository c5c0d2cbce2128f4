"""Lightning inside a Ray Train worker."""

from collections.abc import Mapping
from typing import Any

import torch
from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment, prepare_trainer
from ray.train.torch import get_device


class ExactDDPStrategy(RayDDPStrategy):
    """Keeps logged means exact if ranks hold unequal numbers of nodes."""

    def reduce(self, tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
        # `self.log(..., sync_dist=True)` divides by the ranks' mean sample count, and Lightning
        # rounds that mean down because the counts are integers: 50 nodes on 3 ranks become 48.
        is_integer = isinstance(tensor, torch.Tensor) and not tensor.is_floating_point()
        if is_integer and reduce_op in ("mean", "avg"):
            tensor = tensor.to(torch.get_default_dtype())
        return super().reduce(tensor, group, reduce_op)


def worker_trainer(pl: Any, ddp_options: Mapping[str, Any], options: dict[str, Any]) -> Any:
    """A `pl.Trainer` for DDP among the run's workers. `options` override the defaults."""
    device, callbacks = get_device(), options["callbacks"]
    defaults: dict[str, Any] = {
        "accelerator": device.type,
        "devices": 1 if device.type == "cpu" else "auto",
        "strategy": ExactDDPStrategy(**ddp_options),
        "enable_progress_bar": any(isinstance(c, pl.callbacks.ProgressBar) for c in callbacks),
        "enable_checkpointing": any(isinstance(c, pl.callbacks.Checkpoint) for c in callbacks),
    }
    plugins = options.get("plugins", [])
    if not any(isinstance(plugin, RayLightningEnvironment) for plugin in plugins):
        plugins = [*plugins, RayLightningEnvironment()]
    return prepare_trainer(pl.Trainer(**defaults | options | {"plugins": plugins}))
