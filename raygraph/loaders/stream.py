"""One rank's batches, as arrays: read from the plan and joined with features by Ray Data.

Each rank builds its own Dataset from its own schedule. Ray's ways of splitting one Dataset
among workers drop rows to even out the shares, and cannot pin a row to a rank.
"""

import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa
import ray
import ray.data
from ray.exceptions import ObjectLostError

from raygraph.cluster.cache import BatchCache
from raygraph.cluster.features import Features
from raygraph.cluster.session import own_errors
from raygraph.errors import RaygraphError
from raygraph.loaders.contents import Contents, column_of
from raygraph.store.arrays import flat_arrow
from raygraph.store.plan import Arrays, Plan, PlanFile, from_row, to_row

# A task's overhead is many times that of a batch, so a task takes several.
_BYTES_PER_TASK = 32 << 20
_MOST_BATCHES_PER_TASK = 16
_TASKS_PER_RANK = 2


@dataclass(frozen=True)
class JoinFeatures:
    """The Ray Data task: rows of batch numbers in, one row of flat arrays for each out."""

    plan: PlanFile
    features: Features
    contents: Contents

    def __call__(self, task: pa.Table) -> Iterator[pa.Table]:
        store, contents = self.features.store, self.contents
        numbers = task["batches"].combine_chunks().flatten().to_pylist()
        subgraphs = self.plan.read(numbers)
        # Every call goes out before the first answer is awaited.
        lookups = [
            (
                self.features.lookup(store.nodes, contents.of_nodes, subgraph["n_id"]),
                self.features.lookup(store.edges, contents.of_edges, subgraph["e_id"]),
            )
            for subgraph in subgraphs
        ]
        target = store.target(store.nodes)
        for number, subgraph, (nodes, edges) in zip(numbers, subgraphs, lookups, strict=True):
            values = nodes.result() | edges.result()
            if contents.target and target is not None:
                values[contents.target.name] = target[subgraph["n_id"]]
            arrays = subgraph | {column_of(each): values[each.name] for each in contents.attributes}
            if contents.gcn_norm:
                indptr, nodes_here = store.topology().incoming.indptr, subgraph["n_id"]
                arrays["degree"] = indptr[nodes_here + 1] - indptr[nodes_here]
            row = {name: flat_arrow(array) for name, array in arrays.items()}
            yield pa.Table.from_batches([to_row(row | {"number": pa.array([number])})])


@dataclass(frozen=True)
class Stream:
    plan: Plan
    features: Features
    contents: Contents
    cache: BatchCache | None

    def read(self, numbers: Sequence[int]) -> Generator[Arrays, None, None]:
        """The given batches in that order, as read-only views of shared memory."""
        if self.cache is None:
            yield from self._through_ray_data(numbers)
            return
        keys = [(self.plan.file.key, number) for number in numbers]
        cached, room = self.cache.find(keys)
        missing = [key[1] for key in keys if key not in cached]
        with closing(self._through_ray_data(missing)) as fresh:
            for position, key in enumerate(keys):
                if key not in cached:
                    arrays = next(fresh)
                    room = self.cache.offer(key, arrays, room)
                    yield arrays
                elif (kept := _unless_lost(cached[key])) is not None:
                    yield kept
                else:
                    self.cache.forget()
                    fresh.close()
                    yield from self.read(numbers[position:])
                    return

    def dataset(self, numbers: Sequence[int]) -> ray.data.Dataset:
        size = self._batches_per_task()
        tasks = [{"batches": list(numbers[at : at + size])} for at in range(0, len(numbers), size)]
        join = JoinFeatures(self.plan.file, self.features, self.contents)

        def join_features(task: pa.Table) -> Iterator[pa.Table]:
            yield from join(task)

        dataset = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map_batches(
            join_features,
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

    def _through_ray_data(self, numbers: Sequence[int]) -> Generator[Arrays, None, None]:
        if not numbers:
            return
        _quieten_ray_data()
        rows = iter(
            self.dataset(numbers).iter_batches(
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

    def _batches_per_task(self) -> int:
        node_bytes = 16 + sum(attribute.row_bytes for attribute in self.contents.of_nodes)
        edge_bytes = 8 + sum(attribute.row_bytes for attribute in self.contents.of_edges)
        largest = max(self.plan.num_nodes) * node_bytes + max(self.plan.num_edges) * edge_bytes
        return min(max(_BYTES_PER_TASK // largest, 1), _MOST_BATCHES_PER_TASK)


def _unless_lost(reference: ray.ObjectRef) -> Arrays | None:
    """A cached batch is lost when the process that stored it ends, as after an earlier run."""
    try:
        return ray.get(reference)
    except ObjectLostError:
        return None


def _quieten_ray_data() -> None:
    """Ray Data would announce each epoch of each rank in several lines."""
    logging.getLogger("ray.data").setLevel(logging.ERROR)
