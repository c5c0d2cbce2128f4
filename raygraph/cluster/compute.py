"""Planning on Ray actors. Each maps the topology, so a node holds one copy for all of them."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import ray

from raygraph.batching.executor import Piece, Result
from raygraph.cluster import resources
from raygraph.cluster.session import own_errors
from raygraph.kernels.csr import Topology
from raygraph.store.graph import GraphStore

# An actor has its next piece waiting while it works on one.
_SLOTS_PER_ACTOR = 2
_RESULTS_AHEAD_PER_ACTOR = 8


class SharedTopology:
    """A topology from this process's memory, which actors map from the object store."""

    def __init__(self, topology: Topology) -> None:
        self._reference = ray.put(topology)

    def topology(self) -> Topology:
        return ray.get(self._reference)


class ComputeActor:
    def __init__(self, source: GraphStore | SharedTopology) -> None:
        self._source = source
        self._topology: Topology | None = None

    def ready(self) -> None:
        self._mapped()

    def run(self, work: Callable[[Topology, Any, Any], Any], shared: Any, piece: Any) -> Any:
        return work(self._mapped(), shared, piece)

    def _mapped(self) -> Topology:
        self._topology = self._topology or self._source.topology()
        return self._topology


class Actors:
    """An `Executor` on actors that hold one CPU each until `close`.

    Work goes only to actors that have started, so one that is waiting for a CPU delays nothing.
    """

    def __init__(self, source: GraphStore | SharedTopology, count: int) -> None:
        self._source = source  # A restarted actor needs it to be still there.
        self.width = count
        self._cpus_free_before = resources.free_cpus()
        actor = ray.remote(num_cpus=1, max_restarts=3, max_task_retries=3)(ComputeActor)
        self._actors: list[Any] = [actor.remote(source) for _ in range(count)]
        self._starting = {actor.ready.remote(): actor for actor in self._actors}

    def map(
        self, work: Callable[[Topology, Any, Piece], Result], shared: Any, pieces: Iterable[Piece]
    ) -> Iterator[Result]:
        shared_ref = ray.put(shared)
        in_order: deque[ray.ObjectRef] = deque()
        running = dict(self._starting)
        with own_errors():
            for piece in pieces:
                actor = self._least_busy(running)
                in_order.append(actor.run.remote(work, shared_ref, piece))
                running[in_order[-1]] = actor
                if len(in_order) > _RESULTS_AHEAD_PER_ACTOR * self.width:
                    yield ray.get(in_order.popleft())
            while in_order:
                yield ray.get(in_order.popleft())

    def _least_busy(self, running: dict[ray.ObjectRef, Any]) -> Any:
        """Waits for a started actor with a free slot, and takes finished calls out of `running`."""
        while True:
            load = Counter(running.values())
            waiting = set(self._starting.values())
            started = [actor for actor in self._actors if actor not in waiting]
            if started and load[best := min(started, key=load.__getitem__)] < _SLOTS_PER_ACTOR:
                return best
            (done,), _ = ray.wait(list(running), fetch_local=False)
            del running[done]
            if self._starting.pop(done, None) is not None:
                ray.get(done)

    def await_all(self) -> None:
        with own_errors():
            ray.get(list(self._starting))
        self._starting.clear()

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
        resources.await_free_cpus(self._cpus_free_before)
