"""Where planning work runs. A result must not depend on how its work is cut into pieces."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Generic, Protocol, TypeVar

from raygraph.bounded import thread_map
from raygraph.kernels.csr import Topology
from raygraph.kernels.devices import Site

Piece = TypeVar("Piece")
Result = TypeVar("Result")
Value = TypeVar("Value", covariant=True)


class Shared(Protocol[Value]):
    """A large value that is sent to the workers once, and then named in many calls."""

    def get(self) -> Value: ...


class Executor(Protocol):
    @property
    def width(self) -> int:
        """How many pieces run at once."""

    @property
    def on_device(self) -> bool:
        """Whether the sites' kernels are torch's."""

    def share(self, value: Piece) -> Shared[Piece]: ...

    def map(
        self, work: Callable[[Site, Any, Piece], Result], shared: Any, pieces: Iterable[Piece]
    ) -> Iterator[Result]:
        """Yields `work(site, shared, piece)` in order, taking only a few pieces ahead."""

    def direct(self, work: Callable[["Executor"], Result]) -> Result:
        """Calls `work(self)` in a process that is near the workers."""


@dataclass(frozen=True)
class InThisProcess(Generic[Value]):
    value: Value

    def get(self) -> Value:
        return self.value


@dataclass(frozen=True)
class Threads:
    """Runs in this process. The kernels release the GIL."""

    topology: Topology
    width: int
    device: str | None = None

    @property
    def on_device(self) -> bool:
        return self.device is not None

    @cached_property
    def _site(self) -> Site:
        return Site.of(self.topology, self.device)

    def share(self, value: Piece) -> Shared[Piece]:
        return InThisProcess(value)

    def map(
        self, work: Callable[[Site, Any, Piece], Result], shared: Any, pieces: Iterable[Piece]
    ) -> Iterator[Result]:
        on_site = partial(work, self._site, shared)
        return thread_map(on_site, pieces, threads=self.width, ahead=2 * self.width)

    def direct(self, work: Callable[[Executor], Result]) -> Result:
        return work(self)
