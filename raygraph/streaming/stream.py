"""One rank's batches, as arrays, made by Ray Data tasks ahead of their turn.

Each rank builds its own Dataset from its own schedule. Ray's ways of splitting one Dataset
among workers drop rows to even out the shares, and cannot pin a row to a rank.
"""

import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
import ray
import ray.data
from ray.exceptions import ObjectLostError

from raygraph.errors import RaygraphError
from raygraph.runtime.ray.cache import BatchCache
from raygraph.runtime.ray.features import Traffic
from raygraph.runtime.ray.session import own_errors, stay_warm
from raygraph.store.arrays import flat_arrow
from raygraph.store.plan import Arrays, from_row, to_row

TRAFFIC = "traffic"  # the key under which a batch may say how its rows came
# A task's overhead is many times that of a batch, so a task takes several.
_BYTES_PER_TASK = 64 << 20
_MOST_BATCHES_PER_TASK = 16
_TASKS_PER_RANK = 2


class Supplier(Protocol):
    """Makes numbered batches, in any process. Equal digests mean equal batches."""

    @property
    def digest(self) -> str: ...

    @property
    def num_outputs(self) -> Sequence[int]: ...

    @property
    def varies(self) -> bool:
        """Whether a batch depends on the epoch."""

    @property
    def batch_bytes(self) -> int:
        """About the size of the largest."""

    def __call__(self, epoch: int, numbers: Sequence[int]) -> Iterator[Arrays]: ...


@dataclass(frozen=True)
class Stream:
    supplier: Supplier
    cache: BatchCache | None

    def read(self, epoch: int, numbers: Sequence[int]) -> Generator[Arrays, None, None]:
        """The given batches in that order, as flat read-only views of shared memory."""
        if self.cache is None or self.supplier.varies:
            yield from self._through_ray_data(epoch if self.supplier.varies else 0, numbers)
            return
        keys = [(self.supplier.digest, number) for number in numbers]
        cached, room = self.cache.find(keys)
        missing = [key[1] for key in keys if key not in cached]
        with closing(self._through_ray_data(0, missing)) as fresh:
            for position, key in enumerate(keys):
                if key not in cached:
                    arrays = next(fresh)
                    room = self.cache.offer(key, _as_if_from_cache(arrays), room)
                    yield arrays
                elif (kept := _unless_lost(cached[key])) is not None:
                    yield kept
                else:
                    self.cache.forget()
                    fresh.close()
                    yield from self.read(epoch, numbers[position:])
                    return

    def dataset(self, epoch: int, numbers: Sequence[int]) -> ray.data.Dataset:
        supplier = self.supplier
        size = min(max(_BYTES_PER_TASK // supplier.batch_bytes, 1), _MOST_BATCHES_PER_TASK)
        tasks = [{"batches": list(numbers[at : at + size])} for at in range(0, len(numbers), size)]

        def make_batches(task: pa.Table) -> Iterator[pa.Table]:
            stay_warm()
            own = task["batches"].combine_chunks().flatten().to_pylist()
            for number, arrays in zip(own, supplier(epoch, own), strict=True):
                row = {name: flat_arrow(array) for name, array in arrays.items()}
                yield pa.Table.from_batches([to_row(row | {"number": pa.array([number])})])

        dataset = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map_batches(
            make_batches,
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.TaskPoolStrategy(size=min(_TASKS_PER_RANK, len(tasks))),
            # Trainers may hold every CPU, and then a task that claimed one would never run.
            num_cpus=0,
        )
        dataset.context.execution_options.preserve_order = True
        dataset.context.enable_progress_bars = False
        dataset.context.print_on_execution_start = False
        return dataset

    def _through_ray_data(
        self, epoch: int, numbers: Sequence[int]
    ) -> Generator[Arrays, None, None]:
        if not numbers:
            return
        _quieten_ray_data()
        rows = iter(
            self.dataset(epoch, numbers).iter_batches(
                batch_size=1, batch_format="pyarrow", prefetch_batches=2
            )
        )
        for number in numbers:
            with own_errors():
                row = next(rows, None)
            arrays = {} if row is None else from_row(row)
            if list(arrays.pop("number", [])) != [number]:
                raise RaygraphError(f"Ray Data did not deliver batch {number} in its turn.")
            yield arrays


def _as_if_from_cache(arrays: Arrays) -> Arrays:
    if TRAFFIC not in arrays:
        return arrays
    local, remote, cached, _ = arrays[TRAFFIC]
    return arrays | {TRAFFIC: np.array(Traffic(cached_rows=local + remote + cached))}


def _unless_lost(reference: ray.ObjectRef) -> Arrays | None:
    """A cached batch is lost when the process that stored it ends, as after an earlier run."""
    try:
        return ray.get(reference)
    except ObjectLostError:
        return None


def _quieten_ray_data() -> None:
    """Ray Data would announce each epoch of each rank in several lines."""
    logging.getLogger("ray.data").setLevel(logging.ERROR)
