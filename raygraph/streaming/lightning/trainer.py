"""A Lightning `Trainer` that is set up for Ray Train."""

from collections.abc import Mapping
from typing import Any

import torch

from raygraph.runtime.ranks import trainer_for_this_rank
from raygraph.streaming.lightning.package import pl
from raygraph.streaming.lightning.precision import TruePrecision
from raygraph.streaming.lightning.resuming import ExactResume


def lightning_trainer(*, ddp_options: Mapping[str, Any] | None = None, **kwargs: Any) -> pl.Trainer:
    """A `Trainer` that runs DDP among a Ray Train run's workers, or on one device outside one.

    `ddp_options`, such as `find_unused_parameters`, go to the DDP strategy. Every other argument
    goes to `Trainer` and overrides the defaults. In a worker, there is a progress bar or a
    checkpoint only if its callback is passed in. Its checkpoints resume exactly, also mid-epoch.
    """
    # Left to choose, Lightning would take an Apple GPU, which has no float64.
    is_apple = torch.backends.mps.is_available()
    return trainer_with(kwargs, ddp_options or {}, alone={"accelerator": "cpu"} if is_apple else {})


def trainer_with(
    options: dict[str, Any], ddp_options: Mapping[str, Any], *, alone: dict[str, Any]
) -> pl.Trainer:
    """`alone` has further defaults for a trainer outside Ray Train."""
    options = options | {
        "callbacks": [ExactResume(), TruePrecision(), *_as_list(options.get("callbacks"))]
    }
    if "plugins" in options:
        options["plugins"] = _as_list(options["plugins"])
    return trainer_for_this_rank(pl, ddp_options, options, {"devices": 1} | alone)


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
