"""The owner of partition actors that several processes share, and that must outlive any one."""

import threading
import time
import uuid
from contextlib import suppress
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError

from raygraph.errors import InputError, RaygraphError
from raygraph.runtime.ray import private
from raygraph.runtime.ray.features import HostedFeatures
from raygraph.runtime.ray.joined import JoinedStores, Member, Rows
from raygraph.runtime.ray.session import own_errors, scratch_folder
from raygraph.runtime.ray.sharing import on_node
from raygraph.store.schema import Group
from raygraph.store.source import Source

_NAMESPACE = "raygraph.features"
_SECONDS_BETWEEN_ROLL_CALLS = 2.0

# A worker's share, its ids, and an object that vanishes when the worker does.
Arrival = tuple[Member, dict[Group, np.ndarray], ray.ObjectRef]

# Objects that vanish with this process, by which keepers know that it is still there.
_SIGNS_OF_LIFE: list[ray.ObjectRef] = []


class Keeper:
    def __init__(self) -> None:
        self._features: HostedFeatures | None = None
        self._arrivals: dict[int, Arrival] = {}
        self._count = 0
        self._fault: RaygraphError | None = None

    def serve(self, source: Source) -> HostedFeatures:
        self._features = self._features or HostedFeatures.serve(source)
        if self._features.source.fingerprint != source.fingerprint:
            raise InputError("Other features are served under that name. Close those first.")
        return self._features

    def join(self, partition: int, count: int, arrival: Arrival, stay: bool, own: Any) -> None:
        """Unless told to `stay`, this actor, whose handle is `own`, ends after the last worker."""
        if self._features is not None or partition in self._arrivals:
            raise InputError(
                f"Partition {partition} is served under that name already. Give each worker its "
                "own partition_idx, or close what an earlier job left."
            )
        if not self._arrivals:
            self._count = count
            threading.Thread(target=self._watch, args=(stay, own), daemon=True).start()
        self._arrivals[partition] = arrival
        try:
            if count != self._count:
                raise InputError(f"The workers' num_partitions differ: {self._count} and {count}.")
            if len(self._arrivals) == count:
                members, ids, _ = zip(*(self._arrivals[k] for k in range(count)), strict=True)
                nodes = [member.node for member in members]
                self._features = HostedFeatures.serve(JoinedStores.of(members, ids), nodes)
        except RaygraphError as fault:
            self._fault = fault

    def leave(self, partition: int, member: Member, own: Any) -> None:
        """A worker gives up. Once all have, the name is free for another try."""
        if self._features is None and self._arrivals.get(partition, [None])[0] == member:
            del self._arrivals[partition]
            if not self._arrivals:
                ray.kill(own)

    def find(self) -> HostedFeatures | list[int]:
        """The features, or else the partitions that have yet to join."""
        if self._fault is not None:
            raise self._fault
        return self._features or sorted(set(range(self._count)) - set(self._arrivals))

    def discard(self) -> None:
        calls = [
            _discard.options(scheduling_strategy=on_node(member.node)).remote(member)
            for member, _, _ in list(self._arrivals.values())
        ]
        ray.wait(calls, num_returns=len(calls), timeout=30)

    def _watch(self, stay: bool, own: Any) -> None:
        while not (stay and self._features is not None):
            time.sleep(_SECONDS_BETWEEN_ROLL_CALLS)
            present = any(_exists(sign) for _, _, sign in list(self._arrivals.values()))
            if not present and not (stay and self._features is not None):
                self.discard()
                ray.kill(own)


def keeper_named(name: str) -> Any:
    """Starts it if need be, on the head machine, without which no cluster lives."""
    actor: Any = ray.remote(num_cpus=0, resources={private.HEAD_NODE: 0.001})(Keeper)
    options = actor.options(
        name=name, namespace=_NAMESPACE, lifetime="detached", get_if_exists=True
    )
    return options.remote()


def existing_keeper(name: str) -> Any:
    try:
        return ray.get_actor(name, _NAMESPACE)
    except ValueError as error:
        raise InputError(f'No features are served under the name "{name}".') from error


def await_features(keeper: Any, timeout: float) -> HostedFeatures:
    deadline = time.monotonic() + timeout
    with own_errors():
        while not isinstance(found := ray.get(keeper.find.remote()), HostedFeatures):
            if time.monotonic() > deadline:
                raise RaygraphError(
                    f"The stores with partition_idx {found} have not joined within {timeout:g} s. "
                    "Every worker has to call serve_features."
                )
            time.sleep(0.05)
    return found


def serve_named(name: str, source: Source) -> tuple[HostedFeatures, Any]:
    """The features, and their keeper."""
    keeper = keeper_named(name)
    with own_errors():
        return ray.get(keeper.serve.remote(source)), keeper


def join_named(
    name: str, partition: int, count: int, rows: Rows, *, stay: bool, timeout: float
) -> tuple[HostedFeatures, Any]:
    """Brings this worker's rows, and waits until all `count` workers have."""
    member = Member.write(scratch_folder("features") / uuid.uuid4().hex, rows)
    _SIGNS_OF_LIFE.append(ray.put(None))
    arrival = member, {group: ids for group, (ids, _) in rows.items()}, _SIGNS_OF_LIFE[-1]
    keeper = keeper_named(name)
    try:
        with own_errors():
            ray.get(keeper.join.remote(partition, count, arrival, stay, keeper))
        return await_features(keeper, timeout), keeper
    except BaseException:
        keeper.leave.remote(partition, member, keeper)
        member.discard()
        raise


def end(keeper: Any) -> None:
    if not ray.is_initialized():
        return
    with suppress(RayError):  # Another process was first.
        ray.get(keeper.discard.remote())
    ray.kill(keeper)


def _exists(reference: ray.ObjectRef) -> bool:
    try:
        ray.get(reference)
    except RayError:
        return False
    return True


@ray.remote(num_cpus=0)
def _discard(member: Member) -> None:
    member.discard()
