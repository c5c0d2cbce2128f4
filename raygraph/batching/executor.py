"""Where planning work runs. The planner cuts the pieces, so no executor can change a result."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from raygraph.kernels.csr import Topology

Piece = TypeVar("Piece")
Result = TypeVar("Result")


class Executor(Protocol):
    def map(
        self, work: Callable[[Topology, Any, Piece], Result], shared: Any, pieces: Iterable[Piece]
    ) -> Iterator[Result]:
        """Yields `work(topology, shared, piece)` in order, taking only a few pieces ahead."""


@dataclass(frozen=True)
class Threads:
    """Runs in this process. The kernels release the GIL."""

    topology: Topology
    num_threads: int

    def map(
        self, work: Callable[[Topology, Any, Piece], Result], shared: Any, pieces: Iterable[Piece]
    ) -> Iterator[Result]:
        running: deque[Future[Result]] = deque()
        with ThreadPoolExecutor(self.num_threads) as pool:
            for piece in pieces:
                running.append(pool.submit(work, self.topology, shared, piece))
                if len(running) > 2 * self.num_threads:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
