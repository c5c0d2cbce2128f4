"""Which batch each rank takes at each step. A pure function, so ranks agree without talking."""

import heapq
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

Value = TypeVar("Value")

_MOST_SPLITS_KEPT = 4
_of_latest_epoch: dict[str, tuple[int, Any]] = {}
_KEEPING = threading.Lock()


class Step(NamedTuple):
    batch: int | None  # None on a filler step
    loss_weight: float


def random_bits(count: int, *keys: int) -> np.ndarray:
    """uint64 values that depend on the keys, hashed together, and on nothing else.

    This is raw PCG64 output, which numpy keeps stable across releases, unlike its shuffles.
    """
    words = [word for key in keys for word in divmod(key, 1 << 32)]
    return np.random.PCG64(words).random_raw(count)


def mixed(bits: np.ndarray) -> np.ndarray:
    """A hash of each uint64: SplitMix64's finaliser."""
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> 31


def uniform(count: int, *keys: int) -> np.ndarray:
    """float64 in [0, 1)."""
    return (random_bits(count, *keys) >> np.uint64(11)) / 2.0**53


def permutation(count: int, *keys: int) -> np.ndarray:
    return np.argsort(random_bits(count, *keys), kind="stable")


def once_per_epoch(digest: str, epoch: int, compute: Callable[[], Value]) -> Value:
    """`compute()`, which must follow from a split's digest and the epoch. Never write to it.

    A process runs many of an epoch's tasks. If each put all outputs in order, the epoch's cost
    would grow with the square of their number.
    """
    with _KEEPING:
        kept = _of_latest_epoch.pop(digest, None)
        if kept is None or kept[0] != epoch:
            kept = epoch, compute()
        _of_latest_epoch[digest] = kept
        if len(_of_latest_epoch) > _MOST_SPLITS_KEPT:
            del _of_latest_epoch[next(iter(_of_latest_epoch))]
        return kept[1]


def steps_per_rank(num_batches: int, world_size: int) -> int:
    return -(-num_batches // world_size)


def deal(
    order: Sequence[int], num_outputs: Sequence[int], rank: int, world_size: int
) -> list[Step]:
    """Gives each step the next `world_size` batches of `order`, one for each rank.

    A batch's weight is its share of the step's outputs times `world_size`, which makes the
    average of the ranks' weighted mean losses the mean loss over all of the step's outputs.
    With `order=[2, 0, 1]`, `num_outputs=[1, 5, 3]` and two ranks, rank 0 gets
    `[(2, 1.5), (1, 2.0)]` and rank 1 gets `[(0, 0.5), (None, 0.0)]`.
    """
    steps = []
    for start in range(0, len(order), world_size):
        together = order[start : start + world_size]
        if rank < len(together):
            share = num_outputs[together[rank]] / sum(num_outputs[batch] for batch in together)
            steps.append(Step(together[rank], share * world_size))
        else:
            steps.append(Step(None, 0.0))
    return steps


def least_loaded(sizes: np.ndarray, num_ranks: int) -> list[list[int]]:
    """Each rank's items, where an item must stay whole, as in torch_brain's stitching sampler.

    The largest goes first, to the rank that has least; ties keep their order. With
    `sizes=[1, 5, 3]` and two ranks, that gives `[[1], [2, 0]]`.
    """
    shares: list[list[int]] = [[] for _ in range(num_ranks)]
    loads, order = [(0, rank) for rank in range(num_ranks)], np.argsort(-sizes, kind="stable")
    for item, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        load, rank = loads[0]
        shares[rank].append(item)
        heapq.heapreplace(loads, (load + size, rank))
    return shares
