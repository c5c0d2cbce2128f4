"""`raygraph plan`."""

from collections.abc import Sequence

from raygraph.batching.plans import plan_requests
from raygraph.batching.settings import Batching, Neighbors
from raygraph.cli.workers import ray_session
from raygraph.runtime.planning import obtain_plans
from raygraph.runtime.ray.sharing import require_shared
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.plan import plans_root


def plan(
    graph: str,
    batching: Batching,
    *,
    splits: Sequence[str] | None,
    node_type: str | None,
    actors: int | None,
    device: str,
    plans: str | None,
    verbose: bool,
) -> None:
    store = GraphStore(Location.of(graph)).focused(node_type)
    if isinstance(batching, Neighbors):
        print("Neighbour sampling needs no plan.")
        return
    requests = plan_requests(store, batching, splits)
    with ray_session(verbose=verbose):
        require_shared(store.location, "the graph")
        if plans is not None:
            require_shared(Location.of(plans), "the plans")
        obtain_plans(store, requests, plans_root(store.location, plans), actors, device)
