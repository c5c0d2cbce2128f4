"""The runtime in the calling process: threads and mapped files. It never imports Ray."""

import pickle
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph import gpus
from raygraph.batching.executor import Executor, InThisProcess, Piece, Result, Shared, Threads
from raygraph.bounded import thread_map
from raygraph.errors import InputError, RaygraphError
from raygraph.kernels.csr import Topology
from raygraph.progress import counted
from raygraph.runtime.interface import (
    Map,
    Report,
    Resources,
    RowUses,
    Search,
    Supplier,
    Traffic,
    TrialWork,
    chunks_for,
    spare_among,
)
from raygraph.runtime.tuning import default_cache_bytes
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.plan import Arrays
from raygraph.store.row_files import RowFiles, RowFolder
from raygraph.store.schema import Attribute, RowType


class LocalRuntime:
    name = "local"

    def start(self) -> None:
        """The calling process is all that it needs."""

    def close(self) -> None:
        """Its threads end with each map and each pass."""

    def uses_gpus(self, device: str, workers: int = 1) -> bool:
        return device == "gpu" or (device == "auto" and _has_gpu())

    def require(self, count: int, each: Resources, noun: str) -> None:
        if count > 1:
            raise InputError(
                f"The local runtime is one process, so it cannot run {counted(count, noun)}. "
                "Pass --runtime ray, or ask for one."
            )
        if each.get("GPU"):
            self.require_cuda(noun)

    def bring_up(self, count: int, each: Resources, noun: str) -> None:
        """This machine is up."""

    def require_cuda(self, noun: str) -> None:
        if not _has_gpu():
            raise RaygraphError(
                f"A {noun} needs a GPU, but torch sees 0 GPUs here. Install torch with CUDA, or "
                "pass --device cpu."
            )

    def require_shared(self, location: Location, noun: str) -> None:
        """One process sees all of its own files."""

    def share(self, value: Piece) -> Shared[Piece]:
        return InThisProcess(value)

    def dumps(self, value: object) -> bytes:
        return pickle.dumps(value)

    def map(
        self,
        work: Callable[[Piece], Result],
        pieces: Iterable[Piece],
        *,
        workers: int | None,
    ) -> Iterator[Result]:
        return map(work, pieces)

    def on_gpus(self, count: int) -> AbstractContextManager[Map]:
        return nullcontext(map)

    def direct(self, work: Callable[[], Result]) -> Result:
        return work()

    def executor(
        self, graph: GraphStore | Topology, count: int | None, *, gpu: bool, seconds: float
    ) -> AbstractContextManager[Executor]:
        self.require(count or 1, {"GPU": int(gpu)}, "planning actor")
        topology = graph.topology() if isinstance(graph, GraphStore) else graph
        if gpu:
            return nullcontext(Threads(topology, 1, gpus.NAME))
        # Arrow counts the cores that this process may use, and heeds OMP_NUM_THREADS.
        return nullcontext(Threads(topology, count or pa.cpu_count()))

    def serve_features(self, store: GraphStore) -> "MappedFeatures":
        return MappedFeatures(store)

    @contextmanager
    def hidden_rows(self) -> Iterator[RowFiles]:
        with closing(RowFolder()) as folder:
            yield folder.files

    def batch_cache(self, budget: int | None) -> "MemoryCache":
        return MemoryCache(default_cache_bytes() if budget is None else budget)

    def spare_cores(self) -> int:
        return spare_among(pa.cpu_count())

    def stream(
        self, supplier: Supplier, epoch: int, numbers: Sequence[int]
    ) -> Generator[Arrays, None, None]:
        chunks = chunks_for(supplier, numbers)
        made = thread_map(lambda chunk: list(supplier(epoch, chunk)), chunks, threads=1, ahead=1)
        with closing(made):
            for batches in made:
                yield from batches

    def launch(
        self,
        work: Callable[[Report, bool], Result],
        *,
        workers: int,
        gpu: bool,
        report: Report,
        checkpoint: Location,
        needed_next: Sequence[str] = (),
    ) -> Result:
        return work(report, gpu)

    def search(
        self, search: Search, work: TrialWork, count: int, *, workers: int, gpu: bool
    ) -> None:
        from raygraph.runtime.local_search import run_trials  # Loads Optuna.

        run_trials(search, work, count)


@dataclass(frozen=True)
class MappedFeatures:
    """Every partition, read from its files."""

    store: GraphStore

    @property
    def near(self) -> np.ndarray:
        return np.ones(self.store.num_partitions, bool)

    def lookup(
        self, rows: RowType, attributes: Sequence[Attribute], ids: np.ndarray
    ) -> "MappedLookup":
        return MappedLookup(self.store, rows, attributes, ids)

    def with_cache(self, uses: RowUses, budget: int) -> "MappedFeatures":
        """No row is remote."""
        return self

    def await_ready(self) -> None:
        """Files are mapped on first use."""

    def close(self) -> None:
        """The mappings belong to the store."""


@dataclass(frozen=True)
class MappedLookup:
    store: GraphStore
    rows: RowType
    attributes: Sequence[Attribute]
    ids: np.ndarray

    def result(self) -> Arrays:
        arrays = {a.name: np.empty((len(self.ids), *a.shape), a.storage) for a in self.attributes}
        if arrays:  # Edges without attributes have no partitions.
            self.store.gather(arrays, self.rows, self.ids, np.ones(self.store.num_partitions, bool))
        return arrays

    def traffic(self, part: slice = slice(None)) -> Traffic:
        return Traffic(local_rows=len(self.ids[part]) if self.attributes else 0)


class MemoryCache:
    """A `BatchCache` of this process. A pickled one is empty."""

    def __init__(self, budget: int) -> None:
        self._budget = self._room = budget
        self._batches: dict[Hashable, Arrays] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._budget,)

    def find(self, keys: Sequence[Hashable]) -> tuple[dict[Hashable, Arrays], int]:
        return {key: self._batches[key] for key in keys if key in self._batches}, self._room

    def read(self, entry: Arrays) -> Arrays:
        return entry

    def add(self, key: Hashable, arrays: Arrays, size: int) -> None:
        if key not in self._batches and size <= self._room:
            self._batches[key] = arrays
            self._room -= size

    def forget(self) -> None:
        self._batches = {}
        self._room = self._budget

    close = forget


def _has_gpu() -> bool:
    return bool(gpus.module().is_available())
