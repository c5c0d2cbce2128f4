"""Finding stored plans, and making the missing ones on actors."""

import time
from collections.abc import Sequence
from contextlib import closing

from raygraph import progress
from raygraph.batching.plans import PlanRequest
from raygraph.cluster import resources
from raygraph.cluster.compute import Actors
from raygraph.errors import require_integer
from raygraph.progress import counted
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.plan import Plan, find_plan

_SEEDS_WORTH_AN_ACTOR = 10_000


def obtain_plans(
    store: GraphStore, requests: Sequence[PlanRequest], root: Location, num_actors: int | None
) -> dict[str, Plan]:
    """A plan for each request's split. The actors' CPUs are free again when this returns."""
    plans, missing = {}, []
    for request in requests:
        if (plan := find_plan(root, request.inputs)) is None:
            missing.append(request)
        else:
            plans[request.split] = _announced(request.split, plan, "reused")
    if not missing:
        return plans

    needed = 1 if num_actors is None else require_integer("num_actors", num_actors, minimum=1)
    resources.require(needed, {"CPU": 1}, "planning actor")
    worthwhile = -(-sum(len(request.outputs) for request in missing) // _SEEDS_WORTH_AN_ACTOR)
    count = num_actors or max(min(worthwhile, resources.total("CPU")), 1)
    with closing(Actors(store, count)) as actors:
        for request in missing:
            start = time.perf_counter()
            plan = find_plan(root, request.inputs) or request.build(actors, root)
            how = f"made in {time.perf_counter() - start:.1f} s"
            plans[request.split] = _announced(request.split, plan, how)
    return plans


def _announced(split: str, plan: Plan, how: str) -> Plan:
    nodes, batches = counted(sum(plan.num_outputs), "node"), counted(len(plan), "batch", "batches")
    progress.say(f"Plan for {split}: {nodes} in {batches}, {how}.")
    return plan
