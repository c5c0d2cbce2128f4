"""Finished batches that stay in a worker between epochs, for a model that never writes to them."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor

from raygraph.runtime.interface import Traffic


class KeptBatches:
    """Stops keeping at a batch that is too large for the whole split to fit in `budget` bytes.

    `prepare` does the work that a batch needs only once.
    """

    def __init__(self, prepare: Callable[[Any], Any], budget: int, num_batches: int) -> None:
        self._prepare = prepare
        self._room = budget
        self._num_left = num_batches
        self._batches: dict[int, tuple[Any, Traffic]] = {}

    def __contains__(self, number: int) -> bool:
        return number in self._batches

    def __getitem__(self, number: int) -> tuple[Any, Traffic]:
        batch, traffic = self._batches[number]
        return copy.copy(batch), traffic

    def offer(self, number: int, batch: Any, traffic: Traffic) -> Any:
        """Returns the batch to use now."""
        if not self._room:
            return batch
        batch = self._prepare(batch)
        sizes: list[int] = []
        batch.apply_(lambda value: sizes.append(value.nbytes if isinstance(value, Tensor) else 0))
        size = sum(sizes)
        if size * self._num_left > self._room:
            self._room = 0
            return batch
        self._room -= size
        self._num_left -= 1
        self._batches[number] = batch, traffic.from_cache()
        return copy.copy(batch)
