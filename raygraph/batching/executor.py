"""Where planning work runs. A result must not depend on how its work is cut into pieces."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from raygraph.kernels.csr import Topology

Piece = TypeVar("Piece")
Result = TypeVar("Result")


class Executor(Protocol):
    @property
    def width(self) -> int:
        """How many pieces run at once."""

    def map(
        self, work: Callable[[Topology, Any, Piece], Result], shared: Any, pieces: Iterable[Piece]
    ) -> Iterator[Result]:
        """Yields `work(topology, shared, piece)` in order, taking only a few pieces ahead."""


@dataclass(frozen=True)
class Threads:
    """Runs in this process. The kernels release the GIL."""

    topology: Topology
    width: int

    def map(
        self, work: Callable[[Topology, Any, Piece], Result], shared: Any, pieces: Iterable[Piece]
    ) -> Iterator[Result]:
        running: deque[Future[Result]] = deque()
        with ThreadPoolExecutor(self.width) as pool:
            for piece in pieces:
                running.append(pool.submit(work, self.topology, shared, piece))
                if len(running) > 2 * self.width:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
