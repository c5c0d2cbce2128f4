"""Whether all of a cluster's machines see the same files."""

import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raygraph import progress
from raygraph.errors import RaygraphError
from raygraph.runtime.ray import private
from raygraph.store.location import Location
from raygraph.store.manifest import MANIFEST
from raygraph.store.publish import SCRATCH_PREFIX


def require_shared(location: Location, noun: str) -> None:
    """Refuses a local folder, present or future, that another machine does not have as well."""
    if location.local is None:
        return
    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    if not others:
        if private.has_autoscaler():
            progress.warn(f"{location} is local, so machines that join later must mount it too.")
        return
    folder = next(path for path in (location.local, *location.local.parents) if path.is_dir())
    sign = probe = folder / f"{SCRATCH_PREFIX}{uuid.uuid4().hex}"
    try:
        probe.write_text(probe.name)
    except OSError:  # What is read-only here is known by a file that it has.
        sign = folder / MANIFEST
    try:
        answers = [
            _reads.options(scheduling_strategy=on_node(n["NodeID"])).remote(sign) for n in others
        ]
        for node, answer in zip(others, answers, strict=True):
            with suppress(RayError):  # The machine has left.
                if ray.get(answer) != _read(sign):
                    raise RaygraphError(
                        f"Machine {node['NodeManagerAddress']} cannot see {location}, which is "
                        f"for {noun}. Use a URI such as s3://bucket/path, or a shared file system."
                    )
    finally:
        with suppress(OSError):
            probe.unlink()


def on_node(node: str | None = None) -> NodeAffinitySchedulingStrategy:
    """By default this process's machine, which lasts as long as whatever this process waits for."""
    return NodeAffinitySchedulingStrategy(
        node or ray.get_runtime_context().get_node_id(), soft=False
    )


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


_reads: Any = ray.remote(num_cpus=0, max_retries=0)(lambda path: _read(path))
