"""The drop-in for torch_brain's `stitch`."""

import torch
from torch import Tensor

from raygraph.errors import InputError


def stitch(timestamps: Tensor, values: Tensor, *, tolerance: float = 0.0) -> tuple[Tensor, Tensor]:
    """The distinct timestamps in order, each with the mean of its floats or the mode of its int64s.

    A tie for the mode goes to the smallest value. Timestamps that follow one another within
    `tolerance` are one moment, which gets the first of them.
    """
    if timestamps.ndim != 1 or values.shape[:1] != timestamps.shape:
        raise InputError(
            "stitch needs one row of values for each timestamp, not shapes "
            f"{list(timestamps.shape)} "
            f"and {list(values.shape)}."
        )
    if not values.is_floating_point() and values.dtype != torch.int64:
        raise TypeError(f"Unsupported dtype {values.dtype}: floats are averaged, and int64s vote.")
    first, moment = moments(timestamps, tolerance)
    return timestamps[first], pool(moment, len(first), values)


def moments(timestamps: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    """Each moment's first row, and each row's moment."""
    if timestamps.isnan().any():
        raise InputError("A timestamp is NaN.")
    ordered, order = timestamps.sort(stable=True)
    is_first = torch.ones_like(order, dtype=torch.bool)
    is_first[1:] = ordered.diff() > tolerance
    return order[is_first], torch.empty_like(order).scatter_(0, order, is_first.cumsum(0) - 1)


def pool(moment: Tensor, count: int, values: Tensor) -> Tensor:
    shape = count, *values.shape[1:]
    if values.is_floating_point():
        sums = values.new_zeros(shape, dtype=torch.float64).index_add_(0, moment, values.double())
        sizes = moment.bincount(minlength=count).view(-1, *[1] * (values.ndim - 1))
        return (sums / sizes).to(values.dtype)
    width = values[:1].numel()
    cell = (moment.unsqueeze(1) * width + torch.arange(width, device=moment.device)).flatten()
    classes, vote = values.flatten().unique(return_inverse=True)
    ballots, votes = (cell * len(classes) + vote).unique(return_counts=True)
    cell, vote = ballots // max(len(classes), 1), ballots % max(len(classes), 1)
    merit = votes * len(classes) + (len(classes) - 1 - vote)
    best = merit.new_zeros(count * width).scatter_reduce_(0, cell, merit, "amax")
    return classes[len(classes) - 1 - best % max(len(classes), 1)].view(shape)
