"""Planning on Ray actors. Each maps the topology, so a node holds one copy for all of them."""

from collections import deque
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


class ComputeActor:
    def __init__(self, store: GraphStore) -> None:
        self._store = store
        self._topology: Topology | None = None

    def ready(self) -> None:
        self._mapped()

    def run(self, work: Callable[[Topology, Any, Any], Any], shared: Any, piece: Any) -> Any:
        return work(self._mapped(), shared, piece)

    def _mapped(self) -> Topology:
        self._topology = self._topology or self._store.topology()
        return self._topology


class Actors:
    """An `Executor` on actors that hold one CPU each until `close`.

    Work goes only to actors that have started, so one that is waiting for a CPU delays nothing.
    """

    def __init__(self, store: GraphStore, count: int) -> None:
        self.width = count
        self._cpus_free_before = resources.free_cpus()
        actor = ray.remote(num_cpus=1, max_restarts=3, max_task_retries=3)(ComputeActor)
        self._actors: list[Any] = [actor.remote(store) for _ in range(count)]
        self._started = {actor.ready.remote(): actor for actor in self._actors}

    def map(
        self, work: Callable[[Topology, Any, Piece], Result], shared: Any, pieces: Iterable[Piece]
    ) -> Iterator[Result]:
        shared_ref = ray.put(shared)
        in_order: deque[ray.ObjectRef] = deque()
        running, free = dict(self._started), deque[Any]()
        with own_errors():
            for piece in pieces:
                while not free:
                    (done,), _ = ray.wait(list(running), fetch_local=False)
                    if done in self._started:
                        ray.get(done)
                    slots = _SLOTS_PER_ACTOR if done in self._started else 1
                    free.extend([running.pop(done)] * slots)
                actor = free.popleft()
                in_order.append(actor.run.remote(work, shared_ref, piece))
                running[in_order[-1]] = actor
                if len(in_order) > _RESULTS_AHEAD_PER_ACTOR * self.width:
                    yield ray.get(in_order.popleft())
            while in_order:
                yield ray.get(in_order.popleft())

    def await_all(self) -> None:
        with own_errors():
            ray.get(list(self._started))

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
        resources.await_free_cpus(self._cpus_free_before)
