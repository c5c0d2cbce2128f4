"""The runtime on Ray: actors plan and serve, Ray Data streams, and Ray Train launches."""

import logging
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field, replace

import ray
from ray import cloudpickle

from raygraph.batching.executor import Executor, Piece, Result, Shared
from raygraph.kernels.csr import Topology
from raygraph.runtime.interface import (
    Map,
    Report,
    Resources,
    Search,
    Supplier,
    TrialWork,
    spare_among,
)
from raygraph.runtime.local import LocalRuntime
from raygraph.runtime.ray import gpus, private, resources, sharing
from raygraph.runtime.ray.cache import ObjectStoreCache
from raygraph.runtime.ray.crew import gpu_crew
from raygraph.runtime.ray.features import HostedFeatures
from raygraph.runtime.ray.hidden import HostedRows, hosted_rows
from raygraph.runtime.ray.hosts import dealt, hosts_for
from raygraph.runtime.ray.session import InObjectStore, connect
from raygraph.runtime.ray.tasks import map_tasks, off_head
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.plan import Arrays

# An actor takes longer than this to start and to load its kernels.
_SECONDS_WORTH_AN_ACTOR = 2.0
_MOST_TASKS_AT_ONCE = 1024


@dataclass
class RayRuntime:
    """The attributes are `choose_runtime`'s."""

    name = "ray"
    quiet: bool = False
    owns_process: bool = False
    _connected: bool = False
    _workers_nodes: list[str] = field(default_factory=list)  # of an autoscaling cluster

    def start(self) -> None:
        if self.owns_process and self.quiet and not ray.is_initialized():
            warnings.filterwarnings("ignore", module=r"ray\b")
            logging.getLogger("ray.train").setLevel(logging.ERROR)
            private.silence_raylet()
        self._connected |= connect(quiet=self.quiet, tuned=self.owns_process)

    def close(self) -> None:
        if self._connected:
            self._connected = False
            ray.shutdown()

    def uses_gpus(self, device: str, workers: int = 1) -> bool:
        return device == "gpu" or (device == "auto" and gpus.are_there_for(workers))

    def require_cuda(self, noun: str) -> None:
        gpus.require_cuda(noun)

    def require(self, count: int, each: Resources, noun: str) -> None:
        resources.require(count, each, noun)

    def bring_up(self, count: int, each: Resources, noun: str) -> None:
        self._workers_nodes = resources.bring_up(count, each, noun)

    def require_shared(self, location: Location, noun: str) -> None:
        sharing.require_shared(location, noun)

    def share(self, value: Piece) -> Shared[Piece]:
        return InObjectStore(value)

    def dumps(self, value: object) -> bytes:
        """By value for the classes of a user's script, which a worker cannot import."""
        return bytes(cloudpickle.dumps(value))

    def map(
        self,
        work: Callable[[Piece], Result],
        pieces: Iterable[Piece],
        *,
        workers: int | None,
    ) -> Iterator[Result]:
        cpus = 1 if workers is None else resources.share_for_each(workers, gpu=False)["CPU"]
        at_once = workers or _MOST_TASKS_AT_ONCE
        return map_tasks(work, pieces, at_once, num_cpus=cpus)

    def on_gpus(self, count: int) -> AbstractContextManager[Map]:
        return gpu_crew(count)

    def direct(self, work: Callable[[], Result]) -> Result:
        return off_head(work)

    def executor(
        self, graph: GraphStore | Topology, count: int | None, *, gpu: bool, seconds: float
    ) -> AbstractContextManager[Executor]:
        from raygraph.runtime.ray.actors import start_actors

        if count is None and not gpu and seconds < _SECONDS_WORTH_AN_ACTOR:
            return LocalRuntime().executor(graph, None, gpu=False, seconds=seconds)
        source = graph if isinstance(graph, GraphStore) else InObjectStore(graph)
        return closing(start_actors(source, count, gpu=gpu, seconds=seconds))

    def serve_features(self, store: GraphStore) -> HostedFeatures:
        hosts = hosts_for(self._workers_nodes, store.num_bytes)
        nodes = dealt(hosts, store.num_partitions)
        return replace(HostedFeatures.serve(store, nodes), hosts=nodes)

    def hidden_rows(self) -> AbstractContextManager[HostedRows]:
        return hosted_rows(list(hosts_for(self._workers_nodes)))

    def batch_cache(self, budget: int | None) -> ObjectStoreCache:
        return ObjectStoreCache.start(budget)

    def spare_cores(self) -> int:
        return spare_among(resources.cores_here())

    def stream(
        self, supplier: Supplier, epoch: int, numbers: Sequence[int]
    ) -> Generator[Arrays, None, None]:
        from raygraph.runtime.ray.data import stream  # Loads Ray Data, which is slow.

        return stream(supplier, epoch, numbers, self.spare_cores())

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
        from raygraph.runtime.ray.train import launch

        return launch(work, workers, gpu, report, checkpoint, needed_next)

    def search(
        self, search: Search, work: TrialWork, count: int, *, workers: int, gpu: bool
    ) -> None:
        from raygraph.runtime.ray.tune import run_trials

        run_trials(search, work, count, workers, gpu)
