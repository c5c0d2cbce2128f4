"""The workers of one job, on a runtime that has been started."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from importlib import import_module

from raygraph.batching.executor import Piece, Result
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.interface import Features, Runtime
from raygraph.runtime.settings import Placement
from raygraph.store.graph import GraphStore

# One process predicts a smaller store sooner than a worker would start.
_BYTES_WORTH_A_WORKER = 32 << 20


@dataclass(frozen=True)
class Workers:
    runtime: Runtime
    count: int = 1
    gpu: bool = False  # whether each has one

    @classmethod
    def start(cls, placement: Placement, noun: str) -> "Workers":
        """Makes room for the workers, or refuses them. Messages call each of them a `noun`."""
        count = placement.workers
        runtime = choose_runtime(placement.runtime, workers=count, quiet=not placement.verbose)
        with ThreadPoolExecutor(1) as meanwhile:  # Each of the two takes seconds.
            meanwhile.submit(import_module, "torch")
            runtime.start()
        gpu = runtime.uses_gpus(placement.device, count)
        each = {"CPU": 1, "GPU": int(gpu)}
        runtime.require(count, each, noun)
        runtime.bring_up(count, each, noun)
        if gpu:
            runtime.require_cuda(noun)
        return cls(runtime, count, gpu)

    @classmethod
    def here(cls, *, gpu: bool = False) -> "Workers":
        """This process alone."""
        return cls(choose_runtime("local"), 1, gpu)

    def map(self, work: Callable[[Piece], Result], pieces: Iterable[Piece]) -> Iterator[Result]:
        return self.runtime.map(work, pieces, workers=self.count, gpu=self.gpu)

    def on_cpus(self) -> "Workers":
        return replace(self, gpu=False)

    @contextmanager
    def predicting(
        self, store: GraphStore, served: Features | None = None
    ) -> Iterator[tuple["Workers", Features]]:
        """The workers that predict for that graph, and its features, which may be served already.

        This process takes the place of a single worker if the graph is small.
        """
        workers = self
        if store.num_bytes < _BYTES_WORTH_A_WORKER and self.count == 1 and not self.gpu:
            workers, served = Workers.here(), None
        if served is not None:
            yield workers, served
            return
        workers.runtime.require_shared(store.location, "the graph")
        with closing(workers.runtime.serve_features(store)) as features:
            yield workers, features
