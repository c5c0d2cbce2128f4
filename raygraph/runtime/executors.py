"""Work that runs in this process unless Ray is asked for. Only then is Ray loaded."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from raygraph.batching.executor import Executor, Threads
from raygraph.errors import require_integer
from raygraph.kernels.csr import Topology
from raygraph.store.location import Location

if TYPE_CHECKING:
    from raygraph.runtime.ray.shards import ShardsOnRay


def shards_on_ray(outbox: Location, at_once: int | None) -> "ShardsOnRay":
    from raygraph.runtime.ray.shards import ShardsOnRay

    return ShardsOnRay(outbox, at_once)


def has_cluster() -> bool:
    ray = sys.modules.get("ray")
    return os.environ.get("RAY_ADDRESS", "local") not in ("", "local") or bool(
        ray and ray.is_initialized()
    )


@contextmanager
def executor_for(
    topology: Topology, num_actors: int | None, *, threads: int, device: str | None = None
) -> Iterator[Executor]:
    """With a torch `device`, this process computes there, or else each actor on its own GPU."""
    if num_actors is None:
        yield Threads(topology, threads if device is None else 1, device)
        return
    from raygraph.runtime.ray.compute import InObjectStore, start_actors
    from raygraph.runtime.ray.session import connect

    require_integer("num_actors", num_actors, minimum=1)
    connect()
    source = InObjectStore(topology)
    with closing(start_actors(source, num_actors, gpu=device is not None)) as actors:
        yield actors
