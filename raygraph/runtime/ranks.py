"""Which worker this process is, whoever launched it."""

import sys
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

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


def rows_of_all_ranks(*own: Tensor) -> list[Tensor]:
    """Each tensor's rows, rank after rank. A rank's tensors have one length, which is its own."""
    if not (dist.is_available() and dist.is_initialized()) or dist.get_world_size() == 1:
        return list(own)
    lengths = own[0].new_zeros(dist.get_world_size(), dtype=torch.int64)
    lengths[dist.get_rank()] = len(own[0])
    dist.all_reduce(lengths)
    counts, joined = lengths.tolist(), []
    for rows in own:
        padded = torch.cat([rows, rows.new_zeros(max(counts) + 1 - len(rows), *rows.shape[1:])])
        shares = [torch.empty_like(padded) for _ in counts]
        dist.all_gather(shares, padded)
        joined.append(torch.cat([each[:count] for each, count in zip(shares, counts, strict=True)]))
    return joined
