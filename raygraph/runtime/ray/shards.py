"""Writing a store's feature shards in Ray tasks, one for each partition."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import ray

from raygraph import progress
from raygraph.runtime.ray import resources
from raygraph.runtime.ray.session import connect, own_errors
from raygraph.runtime.ray.sharing import require_shared
from raygraph.store.columns import Column, write_shards
from raygraph.store.location import Location
from raygraph.store.publish import upload


class ShardsOnRay:
    def __init__(self, outbox: Location, at_once: int | None) -> None:
        connect()
        require_shared(outbox, "the graph store")
        resources.require(at_once or 1, {"CPU": 1}, "import task")
        self._outbox, self._at_once = outbox, at_once
        self.sizes: dict[str, int] = {}

    def __call__(self, column: Column, owners: np.ndarray, files: list[str]) -> list[str]:
        shared, tasks = (ray.put(column), ray.put(owners)), []
        running: list[Any] = []
        with progress.stage("Writing features", len(files), "partitions") as advance, own_errors():
            try:
                for partition, file in enumerate(files):
                    if len(running) == self._at_once:
                        done, running = ray.wait(running)
                        ray.get(done)
                    tasks.append(_write.remote(*shared, partition, self._outbox / file))
                    running.append(tasks[-1])
                digests = []
                for file, task in zip(files, tasks, strict=True):
                    digest, self.sizes[file] = ray.get(task)
                    digests.append(digest)
                    advance(1)
            except BaseException:
                for task in tasks:
                    ray.cancel(task, force=True)
                raise
        return digests


@ray.remote(num_cpus=1)
def _write(column: Column, owners: np.ndarray, partition: int, file: Location) -> tuple[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        path = file.local or Path(folder, "shard.arrow")
        (digest,) = write_shards(column, owners, {partition: path})
        if file.local is None:
            upload(path, file)
        return digest, path.stat().st_size
