"""The driver's side of predicting all nodes: which way, where the rows go, and trying again."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace

import pyarrow as pa

from raygraph import progress
from raygraph.batching.executor import Result
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.interface import Features, RowsLostError, Runtime
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.predictions import publish_parts, publish_predictions
from raygraph.streaming.splits import Splits
from raygraph.training.inference.batches import batch_pieces
from raygraph.training.inference.output import Piece, Predictor, Sums, added
from raygraph.training.inference.whole import count_offered_layers, exact_pieces

_TRIES = 3
# One process predicts a smaller store sooner than a worker would start.
_BYTES_WORTH_A_WORKER = 32 << 20


@dataclass(frozen=True)
class Inference:
    """`prepare_batches` gives a pipeline for all nodes. `features` may be served already."""

    runtime: Runtime
    predictor: Predictor
    workers: int
    prepare_batches: Callable[[], Splits]
    exact: bool = True
    features: Features | None = None

    def sums(self) -> Sums:
        return retried(lambda: self._drained(replace(self.predictor, keeps_rows=False)))

    def to_folder(self, folder: Location) -> dict[str, float]:
        def write() -> Sums:
            with publish_parts(folder) as parts:
                self.runtime.require_shared(folder, "the predictions")
                return self._drained(replace(self.predictor, parts=parts))

        return self.predictor.metrics(retried(write))

    def to_file(self, file: Location, source: str) -> dict[str, float]:
        def write() -> Sums:
            total: Sums = {}

            def rows(pieces: Iterator[Piece]) -> Iterator[pa.RecordBatch]:
                for piece in pieces:
                    total.update(added([total, piece.sums]))
                    if piece.rows is not None:
                        yield piece.rows

            with self._pieces(self.predictor) as pieces:
                publish_predictions(file, rows(pieces), source)
            return total

        return self.predictor.metrics(retried(write))

    def _drained(self, predictor: Predictor) -> Sums:
        with self._pieces(predictor) as pieces:
            return added(piece.sums for piece in pieces)

    @contextmanager
    def _pieces(self, predictor: Predictor) -> Iterator[Generator[Piece, None, None]]:
        with ExitStack() as stack:
            # A target's prediction is that of its own context, which is what its batch has.
            is_exact = self.exact and not predictor.store.has_targets
            pieces = self._exactly(predictor, stack) if is_exact else None
            if pieces is None:
                splits = stack.enter_context(self.prepare_batches())
                pieces = batch_pieces(self.runtime, predictor, splits, self.workers)
            yield stack.enter_context(closing(pieces))

    def _exactly(
        self, predictor: Predictor, stack: ExitStack
    ) -> Generator[Piece, None, None] | None:
        runtime = nearest_runtime(self.runtime, predictor.store, self.workers, predictor.gpu)
        features = self.features if runtime is self.runtime else None
        # Any actors start while a worker loads the model.
        if features is None:
            runtime.require_shared(predictor.store.location, "the graph")
            features = stack.enter_context(closing(runtime.serve_features(predictor.store)))
        hidden = stack.enter_context(runtime.hidden_rows())
        if layers := count_offered_layers(runtime, predictor, self.workers):
            return exact_pieces(runtime, predictor, features, hidden, self.workers, layers)
        progress.say(
            "The model does not offer its layers, or they differ from its forward pass. So it "
            "predicts from batches."
        )
        return None


def retried(work: Callable[[], Result]) -> Result:
    for _ in range(_TRIES - 1):
        try:
            return work()
        except RowsLostError as error:
            progress.warn(f"{error} Starting again from the first layer.")
    return work()


def nearest_runtime(runtime: Runtime, store: GraphStore, workers: int, gpu: bool) -> Runtime:
    is_small = store.num_bytes < _BYTES_WORTH_A_WORKER and workers == 1 and not gpu
    return choose_runtime("local") if is_small else runtime
