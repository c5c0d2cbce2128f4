"""Which machines host a graph's rows."""

import heapq
from collections.abc import Collection, Mapping

import ray

from raygraph.runtime.ray import private, resources

NODE_LABEL = "ray.io/node-id"


def hosts_for(wanted: Collection[str] = (), num_bytes: int = 0) -> dict[str, float]:
    """Nodes that run work, with their memory. A head without CPUs is left alone.

    If some are `wanted`, only as many more are taken as the bytes need: an autoscaler can never
    remove a host.
    """
    if not resources.room_for({"CPU": 1}):
        resources.bring_up(1, {"CPU": 1}, "feature actor")
    alive = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    working = {node: own for node, own in alive.items() if own.get("CPU")} or alive
    memory = {node: max(own.get("memory", 0), 1) for node, own in working.items()}
    if not wanted:
        return memory
    hosts = {node: memory[node] for node in wanted if node in memory}
    for node in sorted(memory, key=memory.__getitem__, reverse=True):
        if sum(hosts.values()) <= num_bytes:
            hosts[node] = memory[node]
    return hosts


def dealt(hosts: Mapping[str, float], count: int) -> list[str]:
    """A machine for each of `count` equal parts, in proportion to their memory."""
    turns = (((n + 0.5) / memory, node) for node, memory in hosts.items() for n in range(count))
    return [node for _, node in heapq.nsmallest(count, turns)]


def spared_head() -> str | None:
    """The head's id, if it has no CPUs for work."""
    (head,) = (n for n in ray.nodes() if n["Alive"] and private.HEAD_NODE in n["Resources"])
    return None if head["Resources"].get("CPU") else head["NodeID"]


def anywhere_but(node: str | None) -> dict[str, str]:
    """A label selector."""
    return {} if node is None else {NODE_LABEL: f"!{node}"}
