"""An executor for a graph in memory. This loads Ray only if actors are asked for."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from raygraph.batching.executor import Executor, Threads
from raygraph.errors import require_integer
from raygraph.kernels.csr import Topology


@contextmanager
def executor_for(
    topology: Topology, num_actors: int | None, *, threads: int, device: str | None = None
) -> Iterator[Executor]:
    """With a torch `device`, this process computes there, or else each actor on its own GPU."""
    if num_actors is None:
        yield Threads(topology, threads if device is None else 1, device)
        return
    from raygraph.cluster.compute import InObjectStore, start_actors
    from raygraph.cluster.session import connect

    require_integer("num_actors", num_actors, minimum=1)
    connect()
    source = InObjectStore(topology)
    with closing(start_actors(source, num_actors, gpu=device is not None)) as actors:
        yield actors
