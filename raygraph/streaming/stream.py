"""One rank's batches as arrays: from the cache where they are there, else from the runtime."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from raygraph.batching.ordering import Order
from raygraph.batching.settings import ALGORITHM_VERSION
from raygraph.bounded import thread_map
from raygraph.kernels.jit import frozen
from raygraph.runtime.interface import BatchCache, Runtime, Supplier, Traffic
from raygraph.store.plan import Arrays

TRAFFIC = "traffic"  # the key under which a batch may say how its rows came


class Split(NamedTuple):
    """All that a loader needs to read one split.

    Attributes:
        finisher: Called in the worker. What it gives makes a batch from arrays, or else a filler.
        replanned: Gives the split as another version of the planner makes it.
        completed: Adds what the supplier has left to the reader's process. Threads call it at once.
    """

    supplier: Supplier
    order: Order
    finisher: Callable[[], Callable[[Arrays | None], Any]]
    algorithm_version: int = ALGORITHM_VERSION
    replanned: Callable[[int], "Split"] | None = None
    completed: Callable[[Arrays], Arrays] | None = None


@dataclass(frozen=True)
class Stream:
    runtime: Runtime
    supplier: Supplier
    cache: BatchCache | None
    completed: Callable[[Arrays], Arrays] | None = None

    def read(self, epoch: int, numbers: Sequence[int]) -> Generator[Arrays, None, None]:
        """The given batches in that order. An array is writable only if nobody else holds it."""
        if self.cache is None or self.supplier.varies:
            yield from self._made(epoch if self.supplier.varies else 0, numbers)
            return
        keys = [(self.supplier.digest, number) for number in numbers]
        cached, room = self.cache.find(keys)
        missing = [key[1] for key in keys if key not in cached]
        with closing(self._made(0, missing)) as fresh:
            for position, key in enumerate(keys):
                if key not in cached:
                    arrays = next(fresh)
                    if (size := sum(array.nbytes for array in arrays.values())) <= room:
                        arrays = _shared(arrays)
                        self.cache.add(key, _as_if_from_cache(arrays), size)
                        room -= size
                    yield arrays
                elif (kept := self.cache.read(cached[key])) is not None:
                    yield kept
                else:
                    self.cache.forget()
                    fresh.close()
                    yield from self.read(epoch, numbers[position:])
                    return

    def _made(self, epoch: int, numbers: Sequence[int]) -> Generator[Arrays, None, None]:
        if not numbers:
            return
        with closing(self.runtime.stream(self.supplier, epoch, numbers)) as made:
            if self.completed is None:
                yield from map(_shared, made)
                return
            cores = self.runtime.spare_cores()
            yield from thread_map(self.completed, map(_shared, made), threads=cores, ahead=cores)


def _shared(arrays: Arrays) -> Arrays:
    return {name: frozen(array) for name, array in arrays.items()}


def _as_if_from_cache(arrays: Arrays) -> Arrays:
    if TRAFFIC not in arrays:
        return arrays
    return arrays | {TRAFFIC: np.array(Traffic(*arrays[TRAFFIC]).from_cache())}
