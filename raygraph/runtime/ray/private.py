"""Every name of Ray's that is not part of its public interface.

Each is looked up when it is used, so a release of Ray that moves one breaks only that use.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray

from raygraph.scoped import environment

HEAD_NODE = "node:__internal_head__"  # a resource that only the head has


def free_resources_by_node() -> list[dict[str, float]]:
    from ray._private.state import available_resources_per_node

    return list(available_resources_per_node().values())


def has_autoscaler() -> bool:
    """Also for a fixed KubeRay cluster, whose autoscaler only watches. See `is_infeasible`."""
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.autoscaler.v2.sdk import get_cluster_resource_state
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    client = internal_kv_get_gcs_client()
    # Autoscaler v2 knows each machine by its cloud instance.
    if any(node.instance_id for node in get_cluster_resource_state(client).node_states):
        return True
    # Autoscaler v1 also watches fixed clusters, whose node types it calls "node_<id>".
    status = json.loads(client.internal_kv_get(DEBUG_AUTOSCALING_STATUS.encode()) or "{}")
    node_types = status.get("autoscaler_report", {}).get("active_nodes", {})
    return any(not name.startswith("node_") for name in node_types)


def is_infeasible(group: Any) -> bool:
    """Whether the autoscaler has found that it can never place the group. Only version 2 says."""
    from ray.autoscaler.v2.sdk import GetClusterStatusReply
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    status = GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status())
    refused = status.autoscaling_state.infeasible_gang_resource_requests
    return any(group.id.hex() in request.details for request in refused)


def found_no_room(error: Exception) -> bool:
    """Whether Ray Train gave up waiting for its workers' resources."""
    from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

    return isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError)


def count_lost_nodes() -> int:
    """Without those that were shut down or removed for being idle."""
    from ray.core.generated import common_pb2

    reasons: Any = vars(common_pb2)["NodeDeathInfo"]
    orderly = reasons.EXPECTED_TERMINATION, reasons.AUTOSCALER_DRAIN_IDLE
    return sum(not node["Alive"] and node["DeathReason"] not in orderly for node in ray.nodes())


def is_client() -> bool:
    from ray.util.client import ray as client

    return bool(client.is_connected())


@contextmanager
def on_loopback() -> Iterator[None]:
    """For a Ray that the block starts. Ray has no argument for this."""
    from ray._private import ray_constants

    before = ray_constants.ENABLE_RAY_CLUSTER  # Ray read the variable when it was imported.
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        with environment({ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}):
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def rest_between_steps(dataset: Any) -> None:
    """Held back by a slower reader, Ray Data's executor thread would spin and keep the GIL."""
    from ray.data._internal.execution.execution_callback import ExecutionCallback

    class Rest(ExecutionCallback):
        def on_execution_step(self, executor: Any) -> None:
            # It can be held back with nothing queued too, by what the reader has prefetched.
            time.sleep(0.01 if executor._consumer_idling() else 0.025)

    context = dataset.context
    context.custom_execution_callback_classes = [*context.custom_execution_callback_classes, Rest]


def meeting_in_a_file(path: str, *, gpu: bool) -> Any:
    """A `TorchConfig` for workers on one machine. Torch's own store listens on all interfaces."""
    from ray.train.torch import config

    class Backend(config._TorchBackend):
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            worker_group.execute(config._set_torch_distributed_env_vars)
            count, join = len(worker_group), config._setup_torch_process_group
            kind, url = "nccl" if gpu else "gloo", Path(path).as_uri()
            ray.get(
                [
                    worker_group.execute_single_async(r, join, kind, r, count, url)
                    for r in range(count)
                ]
            )

    class Config(config.TorchConfig):
        @property
        def backend_cls(self) -> type[Backend]:
            return Backend

    return Config()


def silence_raylet() -> None:
    """`log_to_driver` does not cover the raylet's advice, such as on the number of processes."""
    ray._private.worker._worker_logs_enabled = False


def session_folder() -> str:
    node: Any = ray._private.worker._global_node
    return str(node.get_session_dir_path())


def keep_the_replica_on_loopback() -> None:
    """For calls from other deployments, a replica would listen on all interfaces. None calls it."""
    from ray.serve._private import replica

    module: Any = replica
    add_port = module.add_port_to_grpc_server
    module.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")
