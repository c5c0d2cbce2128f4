"""Clusters of several Ray nodes on this machine."""

import os
from contextlib import contextmanager

import pytest
import ray
from ray.cluster_utils import Cluster

from tests.conftest import ROOT


@contextmanager
def three_nodes(folder, cpus=(1, 1, 1)):
    """Each has a cache folder of its own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        patch.setenv("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
        patch.delenv("RAY_OVERRIDE_RESOURCES", raising=False)
        cluster = Cluster()
        try:
            for number, count in enumerate(cpus):
                patch.setenv("RAYGRAPH_CACHE", str(folder / f"cache-{number}"))
                cluster.add_node(
                    num_cpus=count, object_store_memory=300 << 20, include_dashboard=False
                )
            patch.setenv("RAY_ADDRESS", cluster.address)
            ray.init(cluster.address, log_to_driver=False)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def node_of(actor):
    return ray.get(actor.__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id()))
