"""What a runtime does. Nothing above this package asks which one it has."""

import os
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from raygraph.batching.executor import Executor, Piece, Result, Shared
from raygraph.errors import RaygraphError
from raygraph.kernels.csr import Topology
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.plan import Arrays
from raygraph.store.schema import Attribute, RowType

Resources = Mapping[str, float]  # such as {"CPU": 1, "GPU": 1}
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
Report = Callable[[dict[str, float]], None]
RowUses = Sequence[tuple[RowType, Sequence[Attribute], np.ndarray]]  # with a count for each row

# A call's overhead is many times that of a batch, so a supplier makes several at once.
_BYTES_PER_CHUNK = 64 << 20
_MOST_BATCHES_PER_CHUNK = 16
# Each holds a batch or a chunk ahead of its turn. Beyond so many, the reader is what is slow.
_MOST_SPARE_CORES = 16


class Traffic(NamedTuple):
    """How feature rows came: from mapped files, from actors, or from a cache."""

    local_rows: int = 0
    remote_rows: int = 0
    cached_rows: int = 0
    remote_bytes: int = 0

    def plus(self, other: Sequence[int]) -> "Traffic":
        return Traffic(*(int(a + b) for a, b in zip(self, other, strict=True)))

    def from_cache(self) -> "Traffic":
        """The same rows, when their batch is read again."""
        return Traffic(cached_rows=self.local_rows + self.remote_rows + self.cached_rows)


class Lookup(Protocol):
    """Rows that have been asked for."""

    def result(self) -> Arrays:
        """A writable array for each attribute, with rows in the order of the request."""

    def traffic(self, part: slice = ...) -> Traffic:
        """Of that part of the request."""


class Features(Protocol):
    """A picklable handle on a graph's partitioned attributes."""

    @property
    def near(self) -> np.ndarray:
        """For each partition, whether this process reads it from its files."""

    def lookup(self, rows: RowType, attributes: Sequence[Attribute], ids: np.ndarray) -> Lookup:
        """Returns at once, so that several lookups can be under way."""

    def with_cache(self, uses: RowUses, budget: int) -> "Features":
        """Keeps `budget` bytes of the most-used remote rows on each machine."""

    def await_ready(self) -> None: ...

    def close(self) -> None: ...


class Supplier(Protocol):
    """Makes numbered batches, in any process. Equal digests mean equal batches."""

    @property
    def digest(self) -> str: ...

    @property
    def num_outputs(self) -> Sequence[int]: ...

    @property
    def varies(self) -> bool:
        """Whether a batch depends on the epoch."""

    @property
    def batch_bytes(self) -> int:
        """About the size of the largest."""

    def __call__(self, epoch: int, numbers: Sequence[int]) -> Iterator[Arrays]: ...


def chunks_for(supplier: Supplier, numbers: Sequence[int]) -> list[list[int]]:
    """The batch numbers, cut into runs that are each one call of the supplier."""
    size = min(max(_BYTES_PER_CHUNK // supplier.batch_bytes, 1), _MOST_BATCHES_PER_CHUNK)
    return [list(numbers[start : start + size]) for start in range(0, len(numbers), size)]


def spare_among(cores: float) -> int:
    """For `Runtime.spare_cores`. Ray Train and torchrun both say how many ranks share a machine."""
    own = int(cores) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(max(own - 1, 1), _MOST_SPARE_CORES)


class BatchCache(Protocol):
    """Batches with their features, within a byte budget. The first ones to fit stay.

    Every epoch reads every batch once, and under that pattern eviction gains nothing.
    """

    def find(self, keys: Sequence[Hashable]) -> tuple[Mapping[Hashable, Any], int]:
        """An entry for each of the keys that is cached, and the bytes free for the others."""

    def read(self, entry: Any) -> Arrays | None:
        """None if the batch was lost with the process that stored it."""

    def add(self, key: Hashable, arrays: Arrays, size: int) -> None: ...

    def forget(self) -> None: ...

    def close(self) -> None: ...


class RowsLostError(RaygraphError):
    """Whatever made the `HiddenRows` has to start again."""


class HiddenRows(Protocol):
    """A picklable handle on tables of float32 rows, of which no process holds all privately.

    A table has `count` rows. Read it only after all of them have been put.
    """

    def put(self, name: str, count: int, start: int, rows: np.ndarray) -> None: ...

    def gather(self, name: str, count: int, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A read-only matrix, and each id's row in it."""

    def drop(self, prefix: str) -> None:
        """The tables whose names start so."""


class Trial(NamedTuple):
    number: int
    settings: dict[str, Any]
    is_spared: bool  # from ending early


Standing = dict[str, Any]  # of a trial: its `epoch`, its `score`, where more is better, and more
TrialWork = Callable[[Trial, Callable[[Standing], None]], Standing]
RUNG_FACTOR = 3  # One in so many trials goes on from a rung, to one at so many times the epochs.


class Search(Protocol):
    first_rung: int  # the first epoch after which a trial can be ended

    def study(self, **options: Any) -> Any:
        """An Optuna study with the earlier trials. `options` are `create_study`'s."""

    def next(self, trial: Any) -> Trial:
        """Draws settings from a trial of that study."""

    def ended(self, trial: Trial, last: Standing, crash: str | None = None) -> None: ...


class Runtime(Protocol):
    """Small when pickled. Call `start` before anything else."""

    @property
    def name(self) -> str: ...

    def start(self) -> None:
        """Does nothing the second time."""

    def close(self) -> None:
        """Ends what `start` began."""

    def uses_gpus(self, device: str, workers: int = 1) -> bool:
        """Whether each worker gets a GPU. With "auto", only if torch can use one for each."""

    def require_cuda(self, noun: str) -> None:
        """Refuses GPUs that torch cannot use."""

    def require(self, count: int, each: Resources, noun: str) -> None:
        """Refuses `count` workers that can never start."""

    def bring_up(self, count: int, each: Resources, noun: str) -> None:
        """Waits until there are machines for those workers. Rows are hosted there from now on."""

    def require_shared(self, location: Location, noun: str) -> None:
        """Refuses a folder that some worker could not see."""

    def share(self, value: Piece) -> Shared[Piece]:
        """A handle by which any worker gets the value."""

    def dumps(self, value: object) -> bytes:
        """A pickle that any worker can load."""

    def map(
        self,
        work: Callable[[Piece], Result],
        pieces: Iterable[Piece],
        *,
        workers: int | None,
    ) -> Iterator[Result]:
        """Yields `work(piece)` in order. None for `workers` is as many as there is room for."""

    def on_gpus(self, count: int) -> AbstractContextManager[Map]:
        """A map over `count` processes, each of which keeps its GPU until the block ends."""

    def direct(self, work: Callable[[], Result]) -> Result:
        """Calls `work`, which reads or writes much, in a process that is near the workers."""

    def executor(
        self, graph: GraphStore | Topology, count: int | None, *, gpu: bool, seconds: float
    ) -> AbstractContextManager[Executor]:
        """Maps work that needs the topology, and that one core would do in about `seconds`."""

    def serve_features(self, store: GraphStore) -> Features: ...

    def hidden_rows(self) -> AbstractContextManager[HiddenRows]: ...

    def batch_cache(self, budget: int | None) -> BatchCache: ...

    def spare_cores(self) -> int:
        """How many of this machine's may make one rank's batches, beside the reader's."""

    def stream(
        self, supplier: Supplier, epoch: int, numbers: Sequence[int]
    ) -> Generator[Arrays, None, None]:
        """The batches in that order, made ahead of their turn. Arrays may come flattened."""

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
        """Runs `work(report, gpu)` on every rank of a DDP group, and returns rank 0's result.

        A rank's reports reach `report` in this process. If a worker is lost, all start again, for
        as long as they keep writing a newer `checkpoint`. If this process is idle meanwhile, it
        may import the modules that are `needed_next`.
        """

    def search(
        self, search: Search, work: TrialWork, count: int, *, workers: int, gpu: bool
    ) -> None:
        """Runs `count` trials, `workers` at a time. A report ends a poor one by raising."""


class Answer(NamedTuple):
    status: int
    body: bytes  # JSON


class Handler(Protocol):
    """What a server's replica gives its requests to, from several threads."""

    most_bytes: int

    def refusal(self, method: str, header: Callable[[str], str | None]) -> Answer | None: ...

    def answer(self, body: bytes) -> Answer: ...

    def refresh(self) -> None:
        """It is called every second."""
