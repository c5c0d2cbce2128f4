"""A run's best model over every node, in shares that a runtime's workers take in turn.

Workers share their rows by range of nodes, and the driver writes one range at a time.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.batching.executor import Shared
from raygraph.batching.settings import ALL_NODES
from raygraph.errors import RaygraphError
from raygraph.runtime.interface import Runtime
from raygraph.store.plan import Arrays
from raygraph.store.predictions import prediction_rows
from raygraph.streaming.splits import Splits
from raygraph.training.setup import Setup

_NODES_PER_RANGE = 1 << 18


@dataclass(frozen=True)
class Prediction:
    """What is sent to each worker. `splits` is a pipeline that is prepared for all nodes."""

    runtime: Runtime
    splits: Splits
    setup: Setup
    weights: bytes
    gpu: bool
    probabilities: bool
    embeddings: bool

    def rows(
        self, ids: pa.Array, classes: pa.Array | None, workers: int
    ) -> Iterator[pa.RecordBatch]:
        """The rows of the predictions file, in the order of `ids`."""
        size = _NODES_PER_RANGE
        num_shares = workers * -(-len(ids) // (workers * size))
        shares = [(share, num_shares, size) for share in range(num_shares)]
        ranges = defaultdict(list)
        with progress.stage("Predicting", len(ids), "nodes") as advance:
            for parts in self.runtime.map(self._share, shares, workers=workers, gpu=self.gpu):
                for number, count, shared in parts:
                    ranges[number].append(shared)
                    advance(count)
        task = self.setup.problem.task
        for number, start in enumerate(range(0, len(ids), size)):
            rows = _in_order([shared.get() for shared in ranges.pop(number)])
            named = ids[start : start + size]
            if not np.array_equal(rows["node"], np.arange(start, start + len(named))):
                raise RaygraphError("The plan does not hold each node once. Delete it and retry.")
            yield prediction_rows(named, rows, task, classes, probabilities=self.probabilities)

    def _share(self, share: tuple[int, int, int]) -> list[tuple[int, int, Shared[Arrays]]]:
        """On a worker. For each range that the share has nodes of: its number, a count and rows."""
        from raygraph.training.inference import infer
        from raygraph.training.models import trained_model

        rank, world_size, size = share
        loader = self.splits.loader(ALL_NODES, rank=rank, world_size=world_size)
        model = trained_model(self.setup.model, self.setup.problem, self.weights)
        extras = {"probabilities": self.probabilities, "embeddings": self.embeddings}
        batches = (batch for batch in loader if batch.batch_size)
        pieces = list(infer(model, batches, "cuda" if self.gpu else "cpu", **extras))
        if not pieces:
            return []
        rows = _in_order(pieces)
        numbers, starts = np.unique(rows["node"] // size, return_index=True)
        parts = []
        for number, start, end in zip(
            numbers, starts, [*starts[1:], len(rows["node"])], strict=True
        ):
            shared = self.runtime.share({name: values[start:end] for name, values in rows.items()})
            parts.append((int(number), int(end - start), shared))
        return parts


def _in_order(pieces: list[Arrays]) -> Arrays:
    order = np.concatenate([piece["node"] for piece in pieces]).argsort()
    return {name: np.concatenate([piece[name] for piece in pieces])[order] for name in pieces[0]}
