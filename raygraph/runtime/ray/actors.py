"""Planning on Ray actors. Each maps the topology, so a machine holds one copy for all of them."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any

import ray

from raygraph import progress
from raygraph.batching.executor import Executor, Piece, Result, Shared
from raygraph.bounded import bounded_map
from raygraph.errors import require_integer
from raygraph.kernels.csr import Topology
from raygraph.kernels.devices import Site, claimed_gpu
from raygraph.runtime.ray import private, resources
from raygraph.runtime.ray.session import InObjectStore, own_errors, result_of
from raygraph.runtime.ray.tasks import off_head
from raygraph.store.graph import GraphStore

# An actor has its next piece waiting while it works on one.
_SLOTS_PER_ACTOR = 2
_RESULTS_AHEAD_PER_ACTOR = 8
# A cloud takes minutes to start a machine.
_SECONDS_WORTH_A_NEW_CORE = 300.0
_MOST_NEW_CORES = 256


Source = GraphStore | InObjectStore[Topology]


class ComputeActor:
    def __init__(self, source: Source, gpu: bool) -> None:
        self._source, self._gpu = source, gpu

    def ready(self) -> str | None:
        return self._site.device

    def run(self, work: Callable[[Site, Any, Any], Any], shared: Any, piece: Any) -> Any:
        return work(self._site, shared, piece)

    @cached_property
    def _site(self) -> Site:
        source = self._source
        topology = source.topology() if isinstance(source, GraphStore) else source.get()
        return Site.of(topology, claimed_gpu() if self._gpu else None)


class Actors:
    """An `Executor` on actors that hold one CPU each, and with `gpu` one GPU, until `close`.

    Work goes only to actors that have started, so one that is waiting for a CPU delays nothing.
    """

    def __init__(self, source: Source, count: int, *, gpu: bool = False) -> None:
        self._source = source  # A restarted actor needs it to be still there.
        self.width, self.on_device = count, gpu
        self._free_before = resources.free()
        self._warned = False
        options = ray.remote(num_cpus=1, num_gpus=int(gpu), max_restarts=3, max_task_retries=3)
        self._actors: list[Any] = [options(ComputeActor).remote(source, gpu) for _ in range(count)]
        self._starting = {actor.ready.remote(): actor for actor in self._actors}

    def share(self, value: Piece) -> Shared[Piece]:
        return InObjectStore(value)

    def map(
        self, work: Callable[[Site, Any, Piece], Result], shared: Any, pieces: Iterable[Piece]
    ) -> Iterator[Result]:
        shared_ref = ray.put(shared)
        running = dict(self._starting)

        def submit(piece: Piece) -> ray.ObjectRef:
            actor = self._least_busy(running)
            call = actor.run.remote(work, shared_ref, piece)
            running[call] = actor
            return call

        ahead = _RESULTS_AHEAD_PER_ACTOR * self.width
        with own_errors():
            yield from bounded_map(pieces, ahead, submit=submit, result=result_of)

    def direct(self, work: Callable[[Executor], Result]) -> Result:
        return off_head(partial(work, self))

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
                self._started(ray.get(done))

    def _started(self, device: str | None) -> None:
        if device == "cpu" and not self._warned:
            self._warned = True
            progress.warn(
                "Ray reports a GPU that torch cannot use, so the GPU kernels run on the CPU, "
                "slowly. Install torch with CUDA, or pass --device cpu."
            )

    def await_all(self) -> None:
        with own_errors():
            for device in ray.get(list(self._starting)):
                self._started(device)
        self._starting.clear()

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
        resources.await_free(self._free_before)


def start_actors(source: Source, count: int | None, *, gpu: bool, seconds: float = 0) -> Actors:
    """`count` actors, or else as many as work of so many `seconds` on one core is worth."""
    each = {"CPU": 1, "GPU": int(gpu)}
    needed = 1 if count is None else require_integer("num_actors", count, minimum=1)
    resources.require(needed, each, "planning actor")
    if not resources.room_for(each):
        resources.bring_up(1, each, "planning actor")
    worthwhile = max(min(math.ceil(seconds), resources.room_for(each)), 1)
    if not gpu and private.has_autoscaler():  # Actors that wait for a CPU make it add machines.
        worthwhile = max(worthwhile, min(int(seconds / _SECONDS_WORTH_A_NEW_CORE), _MOST_NEW_CORES))
    return Actors(source, count or worthwhile, gpu=gpu)
