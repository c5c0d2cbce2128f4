"""The one writer of a run's rows: to a file, to a folder of parts, or into memory.

Workers make the rows in pieces, and the driver holds a few pieces at a time. If a machine is lost
with its hidden rows, the work starts again.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.batching.executor import Result
from raygraph.inference.layered import Block
from raygraph.inference.whole import Outputs
from raygraph.metrics import Metrics
from raygraph.runtime.interface import RowsLostError, Runtime
from raygraph.runtime.workers import Workers
from raygraph.store.columns import ranges
from raygraph.store.location import Location
from raygraph.store.predictions import publish_parts, publish_predictions, write_part

_TRIES = 3
_NODES_PER_MATRIX = 1 << 14

Sums = dict[str, np.ndarray]  # what metrics are made of, such as each split's counts


class Piece(NamedTuple):
    rows: pa.RecordBatch | None  # None if only the sums are wanted
    sums: Sums


class Work(NamedTuple):
    """`make` turns each of `pieces` into a `Piece`, on one of `workers`."""

    workers: Workers
    make: Callable[[Any], Piece]
    pieces: Sequence[Any]


Starter = Callable[[], AbstractContextManager[Work]]  # It computes what the pieces are made from.


@dataclass(frozen=True)
class Rows:
    """Rows that are still to be computed. Writing them returns their number and the metrics."""

    runtime: Runtime
    start: Starter
    metrics: Callable[[Sums], Metrics] = lambda _: {}

    def to_file(self, file: Location, source: str) -> tuple[int, Metrics]:
        """`source` is the digest by which the file can be known again."""
        _, count, sums = _retried(self.start, lambda rows: publish_predictions(file, rows, source))
        return count, self.metrics(sums)

    def to_folder(self, folder: Location) -> tuple[int, Metrics]:
        with publish_parts(folder) as parts:
            self.runtime.require_shared(folder, "the predictions")
            _, count, sums = _retried(self.start, list, parts)
        return count, self.metrics(sums)

    def to_table(self) -> pa.Table:
        return _retried(self.start, pa.Table.from_batches)[0]


def total_of(start: Starter) -> Sums:
    return _retried(start, list)[2]


def matrix_of(
    start: Callable[[], AbstractContextManager[Outputs]], nodes: np.ndarray
) -> np.ndarray:
    """The outputs of some ascending nodes, in this process."""

    @contextmanager
    def work() -> Iterator[Work]:
        with start() as outputs:
            pieces = [nodes[low:high] for low, high in ranges(0, len(nodes), _NODES_PER_MATRIX)]
            yield Work(outputs.workers, partial(_as_piece, outputs.blocks), pieces)

    def filled(batches: Iterator[pa.RecordBatch]) -> np.ndarray:
        matrix, done = np.empty((0, 0), np.float32), 0
        for batch in batches:
            rows = batch["row"].values.to_numpy().reshape(len(batch), -1)
            matrix = matrix if done else np.empty((len(nodes), rows.shape[1]), np.float32)
            matrix[done : (done := done + len(rows))] = rows
        return matrix

    return _retried(work, filled)[0]


def _as_piece(blocks: Callable[[np.ndarray], Iterator[Block]], nodes: np.ndarray) -> Piece:
    rows = np.concatenate([block.values.cpu().numpy() for block in blocks(nodes)])
    column = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    return Piece(pa.record_batch({"row": column}), {})


def added(sums: Iterable[Sums]) -> Sums:
    total: Sums = {}
    for each in sums:
        total |= {name: total.get(name, 0) + values for name, values in each.items()}
    return total


def _retried(
    start: Starter,
    consume: Callable[[Iterator[pa.RecordBatch]], Result],
    parts: Location | None = None,
) -> tuple[Result, int, Sums]:
    """With `parts`, the workers write their rows there, and `consume` gets none."""
    for _ in range(_TRIES - 1):
        try:
            return _consumed(start, consume, parts)
        except RowsLostError as error:
            progress.warn(f"{error} Starting again from the first layer.")
    return _consumed(start, consume, parts)


def _consumed(
    start: Starter, consume: Callable[[Iterator[pa.RecordBatch]], Result], parts: Location | None
) -> tuple[Result, int, Sums]:
    count, sums = 0, Sums()

    def rows(workers: Workers, make: Callable[[Any], Piece], pieces: Sequence[Any]) -> Any:
        nonlocal count, sums
        with progress.stage("Predicting", len(pieces), "pieces") as advance:
            for length, piece in workers.map(partial(_made, make, parts), enumerate(pieces)):
                count, sums = count + length, added([sums, piece.sums])
                advance(1)
                if piece.rows is not None:
                    yield piece.rows

    with start() as work, closing(rows(*work)) as batches:
        return consume(batches), count, sums


def _made(
    make: Callable[[Any], Piece], parts: Location | None, numbered: tuple[int, Any]
) -> tuple[int, Piece]:
    rows, sums = piece = make(numbered[1])
    if rows is None:
        return 0, piece
    if parts is None:
        return len(rows), piece
    write_part(parts, numbered[0], rows)
    return len(rows), Piece(None, sums)
