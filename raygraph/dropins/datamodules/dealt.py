"""One rank's share of an ordinary `DataLoader`, with each sample on exactly one rank.

torch's `DistributedSampler` evens out the ranks by repeating samples, which counts them twice.
"""

import copy
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from torch_geometric.data.data import BaseData

from raygraph.batching.schedule import deal, random_bits, steps_per_rank
from raygraph.runtime.ranks import Place
from raygraph.streaming.filler import emptied
from raygraph.streaming.own_sampler import OwnSampler
from raygraph.tensors import seeded


class _OwnBatches:
    """A batch sampler that the dealer fills anew for each pass."""

    def __init__(self) -> None:
        self.batches: list[list[int]] = []

    def __iter__(self) -> Iterator[list[int]]:
        return iter(self.batches)

    def __len__(self) -> int:
        return len(self.batches)


class DealtLoader(OwnSampler):
    """Batches have a `loss_weight`, and a rank without one in a step gets an empty filler.

    Args:
        whole: The loader that one process would use.
        sizes: The outputs in each sample, if that is not one.
    """

    def __init__(
        self,
        whole: DataLoader,
        place: Place,
        sizes: Sequence[int] | None = None,
    ) -> None:
        self._order: Any = whole.batch_sampler
        self._own, self._place, self._sizes, self._epoch = _OwnBatches(), place, sizes, 0
        # A subclass's arguments cannot be known, and building it again may be slow.
        self._loader = copy.copy(whole)
        vars(self._loader)["batch_sampler"] = self._own
        self.dataset, self.batch_size = whole.dataset, whole.batch_size

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return steps_per_rank(len(self._order), self._place[1])

    def __iter__(self) -> Iterator[Any]:
        epoch, batches = self._epoch, self._common_order()
        sizes = [len(b) if self._sizes is None else sum(self._sizes[i] for i in b) for b in batches]
        steps = deal(range(len(batches)), sizes, *self._place)
        # A filler is one real sample with its rows taken out.
        self._own.batches = [batches[0][:1] if s.batch is None else batches[s.batch] for s in steps]
        for count, (batch, step) in enumerate(zip(self._loader, steps, strict=True), start=1):
            if count == len(steps):
                self._epoch = epoch + 1
            yield weighted(emptied(batch) if step.batch is None else batch, step.loss_weight)

    def _common_order(self) -> list[list[int]]:
        """Ranks agree without talking, since the order is drawn from a seed that they share."""
        seed = int(random_bits(1, int(os.environ.get("PL_GLOBAL_SEED", 0)), self._epoch)[0]) >> 1
        sampler = getattr(self._order, "sampler", self._order)
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(self._epoch)
        # A user's generator is in another state on each rank, and may have another seed.
        own = getattr(sampler, "generator", None)
        if own is not None:
            sampler.generator = torch.Generator().manual_seed(seed)
        try:
            with seeded(seed):
                return [np.asarray(batch).tolist() for batch in self._order]
        finally:
            if own is not None:
                sampler.generator = own


def weighted(batch: Any, loss_weight: float) -> Any:
    if isinstance(batch, BaseData):
        batch.loss_weight = loss_weight
    return batch
