"""The one call that puts features on Ray actors."""

import uuid
from dataclasses import replace
from typing import Any

import torch.distributed as dist

from raygraph.api.graph import Graph
from raygraph.dropins.stores.local_features import LocalFeatureStore
from raygraph.dropins.stores.remote_features import RemoteFeatureStore
from raygraph.errors import InputError, require_integer, require_number
from raygraph.runtime.ray import keeper as keepers
from raygraph.runtime.ray.features import DEFAULT_TIMEOUT, HostedFeatures
from raygraph.runtime.ray.session import connect
from raygraph.runtime.ray.sharing import require_shared
from raygraph.store.location import Location, PathLike
from raygraph.store.pyg_folder import META, PygFolder
from raygraph.store.source import Source
from raygraph.tensors import as_stored, dtype_name


def serve_features(
    source: Graph | PathLike | LocalFeatureStore | None = None,
    *,
    name: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> RemoteFeatureStore:
    """Hosts each partition on a Ray actor, and returns a handle that is a PyG `FeatureStore`.

    Args:
        source: A graph store or a `Partitioner`'s folder, whose actors end with this process. Or
            this worker's `LocalFeatureStore`: every worker then makes this call, each gets a
            handle on all their rows as they are now, and the actors end after the last worker.
            Workers find one another through torch.distributed, or else through `name` and their
            stores' `partition_idx` and `num_partitions`.
        name: Keeps the actors up until `close`, and lets other jobs have them by this name alone.
        timeout: The seconds to wait for a partition to join, start or come back, before an error.
    """
    require_number("timeout", timeout, minimum=0)
    if source is None and name is None:
        raise InputError("serve_features needs something to serve, or the name of what is served.")
    keeper: Any = None
    if isinstance(source, LocalFeatureStore):
        return _join(source, name, timeout)
    opened = None if source is None else _open(source)
    connect()
    if source is not None:
        path = source.path if isinstance(source, Graph) else source
        require_shared(Location.of(path), "the features")
    if opened is None:
        features = keepers.await_features(keeper := keepers.existing_keeper(name or ""), timeout)
    elif name is None:
        features = HostedFeatures.serve(opened)
    else:
        features, keeper = keepers.serve_named(name, opened)
    features = replace(features, timeout=timeout)
    features.await_ready()
    return RemoteFeatureStore(features, keeper)


def _open(source: Graph | PathLike) -> Source:
    if isinstance(source, Graph):
        return source._store
    if not (Location.of(source) / META).is_file():
        return Graph.open(source)._store
    folder = PygFolder(Location.of(source))
    # Read here once, and not by each process that gets the folder.
    folder.row_types, folder.fingerprint  # noqa: B018
    return folder


def _join(store: LocalFeatureStore, name: str | None, timeout: float) -> RemoteFeatureStore:
    in_group = dist.is_available() and dist.is_initialized()
    if in_group and store.num_partitions == 1:
        store.partition_idx, store.num_partitions = dist.get_rank(), dist.get_world_size()
    partition = require_integer("partition_idx", store.partition_idx, minimum=0)
    count = require_integer("num_partitions", store.num_partitions, minimum=partition + 1)
    names = [name or uuid.uuid4().hex]
    if name is None and count > 1:
        if not in_group:
            raise InputError("Without torch.distributed, the workers need a name to meet under.")
        dist.broadcast_object_list(names)
    rows = {
        group: (ids, {key: (as_stored(t), dtype_name(t)) for key, t in tensors.items()})
        for group, (ids, tensors) in store._owned().items()
    }
    connect()
    features, keeper = keepers.join_named(
        names[0], partition, count, rows, stay=name is not None, timeout=timeout
    )
    store._remote = RemoteFeatureStore(replace(features, local=partition, timeout=timeout), keeper)
    return store._remote
