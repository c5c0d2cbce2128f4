"""One rank's share of an ordinary `DataLoader`, with each sample on exactly one rank.

torch's `DistributedSampler` evens out the ranks by repeating samples, which counts them twice.
"""

import copy
import os
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from torch_geometric.data.data import BaseData

from raygraph.batching.schedule import Step, random_bits
from raygraph.runtime.ranks import Place
from raygraph.streaming.dealer import Dealer
from raygraph.streaming.filler import emptied
from raygraph.tensors import seeded


class _OwnBatches:
    """A batch sampler that the dealer fills anew for each pass."""

    def __init__(self) -> None:
        self.batches: list[list[int]] = []

    def __iter__(self) -> Iterator[list[int]]:
        return iter(self.batches)

    def __len__(self) -> int:
        return len(self.batches)


class DealtLoader(Dealer):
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
        order: Any = whole.batch_sampler
        super().__init__(len(order), place)
        self._order = order
        self._sizes = sizes
        self._samples: list[list[int]] = []  # of each batch of the present pass
        self._own = _OwnBatches()
        # A subclass's arguments cannot be known, and building it again may be slow.
        self._loader = copy.copy(whole)
        vars(self._loader)["batch_sampler"] = self._own
        self.dataset, self.batch_size = whole.dataset, whole.batch_size

    def _epoch_of(self, epoch: int) -> tuple[Sequence[int], Sequence[int]]:
        self._samples = self._common_order(epoch)
        if self._sizes is None:
            return range(len(self._samples)), [len(batch) for batch in self._samples]
        sizes = self._sizes
        return range(len(self._samples)), [sum(sizes[i] for i in batch) for batch in self._samples]

    def _batches(
        self, epoch: int, steps: list[Step], first: int, stride: int
    ) -> Generator[Any, None, None]:
        samples = self._samples
        # A filler is one real sample with its rows taken out.
        self._own.batches = [samples[0][:1] if s.batch is None else samples[s.batch] for s in steps]
        for batch, step in zip(self._loader, steps, strict=True):
            yield weighted(emptied(batch) if step.batch is None else batch, step.loss_weight)

    def _common_order(self, epoch: int) -> list[list[int]]:
        """Ranks agree without talking, since the order is drawn from a seed that they share."""
        seed = int(random_bits(1, int(os.environ.get("PL_GLOBAL_SEED", 0)), epoch)[0]) >> 1
        sampler = getattr(self._order, "sampler", self._order)
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)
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
