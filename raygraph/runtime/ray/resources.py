"""Whether the cluster can host a set of workers. Ray itself would wait for ever without a word."""

import time
from collections.abc import Iterable

import ray

from raygraph import progress
from raygraph.errors import RaygraphError
from raygraph.progress import counted
from raygraph.runtime.interface import Resources
from raygraph.runtime.ray import private

# Leaves the rest of a large node to Ray Data, the feature actors and other jobs.
_MOST_CPUS_PER_WORKER = 8
_RELEASE_SECONDS = 3.0


def require(count: int, each: Resources, noun: str) -> None:
    """Refuses `count` workers that can never start, and says so if they will have to wait."""
    each = {name: amount for name, amount in each.items() if amount > 0}
    if not each:
        return
    wanted = f"{counted(count, noun)} with {_amounts(each)}" + (" each" if count > 1 else "")
    room = _room(_node_totals(), each)
    if room >= count:
        if _room(private.free_resources_by_node(), each) < count:
            progress.say(f"Waiting for other work to leave room for {wanted}.")
        return
    present = _amounts({name: ray.cluster_resources().get(name, 0) for name in each})
    if not private.has_autoscaler():
        on_cpus = ', pass --device cpu (device="cpu" in Python)' if "GPU" in each else ""
        raise RaygraphError(
            f"The cluster can never run {wanted}: it has {present}, which is room for {room}, and "
            f"it does not autoscale. Ask for less{on_cpus}, or use a larger cluster."
        )
    progress.say(
        f"Waiting for the autoscaler to make room for {wanted}; the cluster has {present}."
    )


def room_for(each: Resources) -> int:
    return _room(_node_totals(), each)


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
    """How many workers fit, when none may span two nodes."""
    return sum(
        min(int(node.get(name, 0) / amount + 1e-9) for name, amount in each.items() if amount)
        for node in nodes
    )


def _amounts(resources: Resources) -> str:
    return " and ".join(f"{amount:g} {name}" for name, amount in resources.items())
