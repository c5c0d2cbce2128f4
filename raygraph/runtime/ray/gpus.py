"""Whether torch can use the GPUs that Ray counts.

Ray also counts an Apple GPU, and an NVIDIA one beside a CPU build of torch or an old driver.
"""

import os
from functools import cache
from typing import Any

import ray

from raygraph import gpus, progress
from raygraph.errors import RaygraphError
from raygraph.progress import counted
from raygraph.runtime.ray import private, resources
from raygraph.runtime.ray.sharing import on_node


def are_there_for(workers: int) -> bool:
    """What "auto" decides. It says why, if it leaves GPUs idle."""
    room = resources.room_for({"GPU": 1})
    if not room or _nodes_without_cuda():
        return False
    if room < workers and not private.has_autoscaler():
        progress.say(f"With {counted(room, 'GPU')} for {workers} workers, they use CPUs.")
        return False
    return True


def require_cuda(noun: str) -> None:
    if nodes := _nodes_without_cuda():
        raise RaygraphError(
            f"A {noun} needs a GPU, but torch cannot use those of the machine {nodes[0]}. Install "
            "torch with CUDA there, or pass --device cpu."
        )


def _nodes_without_cuda() -> list[str]:
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
    return _ask(tuple((node["NodeID"], node["NodeManagerAddress"]) for node in nodes))


@cache
def _ask(nodes: tuple[tuple[str, str], ...]) -> list[str]:
    calls = [_has_cuda.options(scheduling_strategy=on_node(id)).remote() for id, _ in nodes]
    answers = zip(nodes, ray.get(calls), strict=True)
    without = [address for (_, address), has_cuda in answers if not has_cuda]
    if without:
        progress.say(f"Ray counts a GPU at {without[0]} that torch cannot use.")
    return without


def _torch_has_cuda() -> bool:
    # The task claims no GPU, as all may be busy, so Ray may have hidden them from it.
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        del os.environ["CUDA_VISIBLE_DEVICES"]
    return bool(gpus.module().is_available())


# Its process ends with it, so that no other task inherits its view of the GPUs.
_has_cuda: Any = ray.remote(num_cpus=0, max_calls=1)(_torch_has_cuda)
