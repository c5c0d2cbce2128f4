"""Writing a store's feature shards on a runtime's workers, one partition each."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from raygraph import progress
from raygraph.runtime.interface import Runtime
from raygraph.store.columns import Column, write_shards
from raygraph.store.location import Location
from raygraph.store.publish import upload


class ShardsOnWorkers:
    def __init__(self, runtime: Runtime, outbox: Location, workers: int | None) -> None:
        runtime.start()
        runtime.require_shared(outbox, "the graph store")
        runtime.require(workers or 1, {"CPU": 1}, "import task")
        self._runtime, self._outbox, self._workers = runtime, outbox, workers
        self.sizes: dict[str, int] = {}

    def __call__(self, column: Column, owners: np.ndarray, files: list[str]) -> list[str]:
        shards = enumerate(self._outbox / file for file in files)
        written = self._runtime.map(partial(_write, column, owners), shards, workers=self._workers)
        digests = []
        with progress.stage("Writing features", len(files), "partitions") as advance:
            for file, (digest, size) in zip(files, written, strict=True):
                self.sizes[file] = size
                digests.append(digest)
                advance(1)
        return digests


def _write(column: Column, owners: np.ndarray, shard: tuple[int, Location]) -> tuple[str, int]:
    partition, file = shard
    with tempfile.TemporaryDirectory() as folder:
        path = file.local or Path(folder, "shard.arrow")
        (digest,) = write_shards(column, owners, {partition: path})
        if file.local is None:
            upload(path, file)
        return digest, path.stat().st_size
