"""Which worker this process is, whoever launched it."""

import sys
from collections.abc import Mapping
from typing import Any

import torch.distributed as dist

Place = tuple[int, int]  # a rank and the world size


def in_ray_train_worker() -> bool:
    train = sys.modules.get("ray.train")  # A worker has imported it; others need not pay for it.
    if train is None:
        return False
    try:
        train.get_context()
    except (RuntimeError, DeprecationWarning):  # It raises the second in a trial of Ray Tune.
        return False
    return True


def rank_and_world_size() -> Place:
    """From Ray Train, else from torch.distributed, else 0 and 1."""
    if in_ray_train_worker():
        context = sys.modules["ray.train"].get_context()
        return context.get_world_rank(), context.get_world_size()
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    return 0, 1


def trainer_for_this_rank(
    pl: Any, ddp_options: Mapping[str, Any], options: dict[str, Any], alone: dict[str, Any]
) -> Any:
    """A `pl.Trainer` among Ray Train's workers, or else by itself with the defaults `alone`."""
    if not in_ray_train_worker():
        return pl.Trainer(**alone | options)
    from raygraph.runtime.ray.lightning import worker_trainer

    return worker_trainer(pl, ddp_options, options)


def from_all_ranks(own: Any) -> list[Any]:
    if not (dist.is_available() and dist.is_initialized()) or dist.get_world_size() == 1:
        return [own]
    shares: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(shares, own)
    return shares
