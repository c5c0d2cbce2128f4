"""Finding stored plans, and making the missing ones."""

import time
from collections.abc import Sequence
from functools import partial

from raygraph import progress
from raygraph.batching.plans import PlanRequest
from raygraph.progress import counted
from raygraph.runtime.interface import Runtime
from raygraph.store.coverage import outputs_alone
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.plan import Plan, check_plans_writable, find_plan


def obtain_plans(
    runtime: Runtime,
    store: GraphStore,
    requests: Sequence[PlanRequest],
    root: Location,
    num_actors: int | None,
    device: str = "auto",
) -> dict[str, Plan]:
    """A plan for each request's split. What any actors held is free again when this returns.

    "auto" plans on GPUs if there are any, but first looks for a stored plan of either kind.
    """
    if not requests:
        return {}
    gpu = not store.has_targets and runtime.uses_gpus(device)
    return runtime.direct(partial(_obtain, runtime, store, requests, root, num_actors, device, gpu))


def _obtain(
    runtime: Runtime,
    store: GraphStore,
    requests: Sequence[PlanRequest],
    root: Location,
    num_actors: int | None,
    device: str,
    gpu: bool,
) -> dict[str, Plan]:
    plans, missing = {}, []
    for request in requests:
        plan = find_plan(root, request.inputs(gpu=gpu))
        if plan is None and device == "auto":
            plan = find_plan(root, request.inputs(gpu=not gpu))
        if plan is None:
            missing.append(request)
        else:
            plans[request.split] = _announced(store, request.split, plan, "reused")
    if not missing:
        return plans

    check_plans_writable(root)
    seconds = sum(
        request.planner.seconds(len(request.outputs), store.num_edges) for request in missing
    )
    with runtime.executor(store, num_actors, gpu=gpu, seconds=seconds) as executor:
        for request in missing:
            start = time.perf_counter()
            plan = find_plan(root, request.inputs(gpu=gpu))
            # The executor may have brought up the first worker machine.
            plan = plan or executor.direct(partial(request.build, root=root))
            how = f"made in {time.perf_counter() - start:.1f} s"
            if gpu:
                how += f" on {counted(executor.width, 'GPU')}"
            plans[request.split] = _announced(store, request.split, plan, how)
    return plans


def _announced(store: GraphStore, split: str, plan: Plan, how: str) -> Plan:
    nodes, batches = counted(sum(plan.num_outputs), "node"), counted(len(plan), "batch", "batches")
    alone = outputs_alone(store, plan)
    context = f"Without a neighbour in their batch: {alone.in_batch:,}"
    if alone.in_batch:
        context += f" ({alone.in_graph:,} with none in the graph)"
    progress.say(f"Plan for {split}: {nodes} in {batches}, {how}. {context}.")
    return plan
