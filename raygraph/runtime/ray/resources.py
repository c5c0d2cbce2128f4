"""Room on the cluster for a set of workers. Ray itself would wait for ever without a word."""

import time
from collections.abc import Iterable
from functools import cache

import ray
from ray.util import placement_group, placement_group_table, remove_placement_group

from raygraph import progress
from raygraph.errors import RaygraphError
from raygraph.progress import counted
from raygraph.runtime.interface import Resources
from raygraph.runtime.ray import private

# Leaves the rest of a large machine to Ray Data, the feature actors and other jobs.
_MOST_CPUS_PER_WORKER = 8
_RELEASE_SECONDS = 3.0
# Kubernetes replaces a lost pod by itself, of which the autoscaler knows nothing.
_SECONDS_TO_REPLACE_A_MACHINE = 600.0


def require(count: int, each: Resources, noun: str) -> None:
    """Refuses `count` workers that can never start, and says so if they will have to wait."""
    each = _claimed(each)
    if not each:
        return
    wanted = _described(count, each, noun)
    if room_for(each) >= count:
        if _room(private.free_resources_by_node(), each) < count:
            progress.say(f"Waiting for other work to leave room for {wanted}.")
    elif private.has_autoscaler():
        progress.say(f"Waiting for the autoscaler to make room for {wanted}; {_present(each)}.")
    else:
        raise _never(count, each, noun, "it does not autoscale")


def bring_up(count: int, each: Resources, noun: str) -> list[str]:
    """Waits until an autoscaler has made room for the workers. Returns their machines."""
    each = _claimed(each)
    if not each or not private.has_autoscaler():
        return []
    group, start = placement_group([each] * count), time.monotonic()
    try:
        while not group.wait(timeout_seconds=1):
            had_room = _room((node["Resources"] for node in ray.nodes()), each) >= count
            is_in_time = time.monotonic() - start < _SECONDS_TO_REPLACE_A_MACHINE
            if not (had_room and is_in_time) and private.is_infeasible(group):
                raise _never(count, each, noun, "no autoscaler can add what is missing")
        return sorted(set(placement_group_table(group)["bundles_to_node_id"].values()))
    finally:
        remove_placement_group(group)
        await_free({name: count * each.get(name, 0) for name in ("CPU", "GPU")})


def _claimed(each: Resources) -> dict[str, float]:
    return {name: amount for name, amount in each.items() if amount > 0}


def _described(count: int, each: Resources, noun: str) -> str:
    return f"{counted(count, noun)} with {_amounts(each)}" + (" each" if count > 1 else "")


def _present(each: Resources, owner: str = "the cluster") -> str:
    return f"{owner} has {_amounts({name: ray.cluster_resources().get(name, 0) for name in each})}"


def _never(count: int, each: Resources, noun: str, reason: str) -> RaygraphError:
    on_cpus = ", pass --device cpu" if "GPU" in each else ""
    return RaygraphError(
        f"The cluster can never run {_described(count, each, noun)}: {_present(each, 'it')}, which "
        f"is room for {room_for(each)}, and {reason}. Ask for less{on_cpus}, or use a larger "
        "cluster."
    )


def room_for(each: Resources) -> int:
    return _room(_node_totals(), each)


def cores_here() -> float:
    """Ray's count, which in a container is the container's share."""
    return _cores_of(ray.get_runtime_context().get_node_id())


@cache
def _cores_of(node: str) -> float:
    return next(each["Resources"].get("CPU", 0) for each in ray.nodes() if each["NodeID"] == node)


def free() -> dict[str, float]:
    available = ray.available_resources()
    return {name: available.get(name, 0) for name in ("CPU", "GPU")}


def await_free(amounts: Resources) -> None:
    """Gives Ray a moment to count what ended actors held as free, as the next stage asks."""
    deadline = time.monotonic() + _RELEASE_SECONDS
    while any(now < amounts[name] for name, now in free().items()) and time.monotonic() < deadline:
        time.sleep(0.02)


def share_for_each(count: int, *, gpu: bool) -> dict[str, float]:
    """What each of `count` workers should claim: an even share of the CPUs, and maybe a GPU."""
    extra = {"GPU": 1.0} if gpu else {}
    free = private.free_resources_by_node()
    for cpus in range(_MOST_CPUS_PER_WORKER, 1, -1):
        if _room(free, {"CPU": cpus, **extra}) >= count:
            return {"CPU": cpus, **extra}
    return {"CPU": 1, **extra}


def _node_totals() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _room(nodes: Iterable[Resources], each: Resources) -> int:
    """How many workers fit, when none may span two machines."""
    return sum(
        min(int(node.get(name, 0) / amount + 1e-9) for name, amount in each.items() if amount)
        for node in nodes
    )


def _amounts(resources: Resources) -> str:
    return " and ".join(f"{amount:g} {name}" for name, amount in resources.items())
