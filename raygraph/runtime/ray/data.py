"""One rank's batches, made by Ray Data tasks ahead of their turn.

Each rank builds its own Dataset from its own schedule. Ray's ways of splitting one Dataset
among workers drop rows to even out the shares, and cannot pin a row to a rank.
"""

import logging
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import pyarrow as pa
import ray.data

from raygraph.errors import RaygraphError
from raygraph.runtime.interface import Supplier, chunks_for
from raygraph.runtime.ray.hosts import NODE_LABEL
from raygraph.runtime.ray.private import rest_between_steps
from raygraph.runtime.ray.session import own_errors, stay_warm
from raygraph.scoped import log_level
from raygraph.store.arrays import flat_arrow
from raygraph.store.plan import Arrays, from_row, to_row

_FEWEST_TASKS = 2  # One makes batches while the other waits for rows.


def stream(
    supplier: Supplier, epoch: int, numbers: Sequence[int], cores: int
) -> Generator[Arrays, None, None]:
    """Arrays are flat, read-only views of shared memory."""
    # Ray Data would announce each epoch of each rank in several lines.
    with log_level("ray.data", logging.ERROR):
        # Whole blocks, since Ray Data takes longer to cut one row out than its batch took to make.
        blocks: Any = dataset_of(supplier, epoch, numbers, cores).iter_batches(
            batch_size=None, batch_format="pyarrow", prefetch_batches=1
        )
        rows = (block.slice(place, 1) for block in blocks for place in range(len(block)))
        for number in numbers:
            with own_errors():
                row = next(rows, None)
            arrays = {} if row is None else from_row(row)
            if number == numbers[-1]:
                next(rows, None)  # It ends, and says so, while it is still kept quiet.
            if list(arrays.pop("number", [])) != [number]:
                raise RaygraphError(f"Ray Data did not deliver batch {number} in its turn.")
            yield arrays


def dataset_of(
    supplier: Supplier, epoch: int, numbers: Sequence[int], cores: int
) -> ray.data.Dataset:
    tasks = [{"batches": chunk} for chunk in chunks_for(supplier, numbers)]

    def make_batches(task: pa.Table) -> Iterator[pa.Table]:
        """A generator, since Ray Data drops the cause of a plain function's error."""
        stay_warm()
        chunk, rows = task["batches"].combine_chunks().flatten().to_pylist(), []
        for number, arrays in zip(chunk, supplier(epoch, chunk), strict=True):
            row = {name: flat_arrow(array) for name, array in arrays.items()}
            rows.append(pa.Table.from_batches([to_row(row | {"number": pa.array([number])})]))
        yield pa.concat_tables(rows, promote_options="permissive")

    dataset = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map_batches(
        make_batches,
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.TaskPoolStrategy(size=min(max(cores, _FEWEST_TASKS), len(tasks))),
        # Trainers may hold every CPU, and then a task that claimed one would never run.
        num_cpus=0,
        # Made on another machine, a batch's rows would cross the network twice.
        label_selector={NODE_LABEL: ray.get_runtime_context().get_node_id()},
    )
    dataset.context.execution_options.preserve_order = True
    dataset.context.enable_progress_bars = False
    dataset.context.print_on_execution_start = False
    rest_between_steps(dataset)
    return dataset
