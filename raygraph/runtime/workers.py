"""The workers of one job, on a runtime that has been started."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace

from raygraph.batching.executor import Piece, Result
from raygraph.runtime.choice import choose_runtime
from raygraph.runtime.interface import Features, Map, Runtime
from raygraph.runtime.settings import Placement
from raygraph.runtime.tuning import heavy_module
from raygraph.store.graph import GraphStore

# One process predicts a smaller store sooner than a worker would start.
_BYTES_WORTH_A_WORKER = 32 << 20


@dataclass(frozen=True)
class Workers:
    runtime: Runtime
    count: int = 1
    gpu: bool = False  # whether each has one
    crew: Map | None = None  # their processes, while they predict on GPUs

    @classmethod
    def start(cls, placement: Placement, noun: str) -> "Workers":
        """Makes room for the workers, or refuses them. Messages call each of them a `noun`."""
        count = placement.workers
        runtime = choose_runtime(placement.runtime, workers=count, quiet=not placement.verbose)
        with ThreadPoolExecutor(1) as meanwhile:  # Each of the two takes seconds.
            meanwhile.submit(heavy_module, "torch")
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
        if not self.gpu:
            return self.runtime.map(work, pieces, workers=self.count)
        assert self.crew is not None, "GPUs are claimed by `predicting`."
        return self.crew(work, pieces)

    def on_cpus(self) -> "Workers":
        return replace(self, gpu=False, crew=None)

    def are_replaced_for(self, store: GraphStore) -> bool:
        """Whether this process predicts in their place, as for one worker and a small graph."""
        return store.num_bytes < _BYTES_WORTH_A_WORKER and self.count == 1 and not self.gpu

    @contextmanager
    def predicting(
        self, store: GraphStore, served: Features | None = None
    ) -> Iterator[tuple["Workers", Features]]:
        """The workers that predict for that graph, and its features, which may be served."""
        workers = self
        if self.are_replaced_for(store):
            workers, served = Workers.here(), None
        with ExitStack() as stack:
            if served is None:
                workers.runtime.require_shared(store.location, "the graph")
                served = stack.enter_context(closing(workers.runtime.serve_features(store)))
            if self.gpu:
                workers = replace(self, crew=stack.enter_context(self.runtime.on_gpus(self.count)))
            yield workers, served
