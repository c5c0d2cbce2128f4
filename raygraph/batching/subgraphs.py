"""A split's batches without their features, each in the form of `layout.py`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from raygraph.batching import layout
from raygraph.batching.neighbors import Relation, Sampling
from raygraph.batching.plans import output_nodes
from raygraph.batching.schedule import once_per_epoch, permutation
from raygraph.batching.settings import Neighbors
from raygraph.kernels.csr import offsets_of
from raygraph.store.arrays import array_digest
from raygraph.store.graph import GraphStore
from raygraph.store.manifest import digest_of
from raygraph.store.plan import Arrays, Plan


class Subgraphs(Protocol):
    @property
    def digest(self) -> str:
        """Of all that decides the batches."""

    @property
    def num_outputs(self) -> Sequence[int]: ...

    @property
    def varies(self) -> bool:
        """Whether a batch depends on the epoch."""

    @property
    def largest(self) -> tuple[int, int]:
        """About the most nodes and edges in a batch."""

    def read(self, epoch: int, numbers: Sequence[int]) -> list[Arrays]: ...


@dataclass(frozen=True)
class StoredSubgraphs:
    store: GraphStore
    plan: Plan
    varies = False

    @property
    def digest(self) -> str:
        return self.plan.digest

    @property
    def num_outputs(self) -> Sequence[int]:
        return self.plan.num_outputs

    @property
    def largest(self) -> tuple[int, int]:
        return max(self.plan.num_nodes), max(self.plan.num_edges)

    def read(self, epoch: int, numbers: Sequence[int]) -> list[Arrays]:
        return [layout.of_plan(self.store, each) for each in self.plan.file.read(numbers)]


class SampledSubgraphs:
    def __init__(self, store: GraphStore, settings: Neighbors, split: str, seed: int) -> None:
        outputs = output_nodes(store, split)
        self._store, self._settings, self._split, self._seed = store, settings, split, seed
        self.varies = split == "train"
        self.num_outputs = batch_sizes(len(outputs), settings.size_for(split))
        self.largest = largest_sample(store, settings, self.num_outputs[0])
        decided_by = store.topology_digest, store.nodes.name, array_digest(outputs), settings._key()
        self.digest = digest_of([*decided_by, self.varies, seed])

    def read(self, epoch: int, numbers: Sequence[int]) -> list[Arrays]:
        store = self._store
        outputs = once_per_epoch(self.digest, epoch, lambda: self._in_order(epoch))
        relations, starts = relations_of(store), offsets_of(np.array(self.num_outputs))
        sampling = Sampling(fanouts=[self._settings.num_neighbors] * len(relations))
        counts, batches = [nodes.count for nodes in store.node_types], []
        for number in numbers:
            seeds = {
                store.node_types.index(store.nodes): outputs[starts[number] : starts[number + 1]]
            }
            sample = sampling(counts, relations, seeds, None, (self._seed, epoch, number, 1))
            batches.append(layout.of_sample(store, relations, sample))
        return batches

    def _in_order(self, epoch: int) -> np.ndarray:
        outputs = output_nodes(self._store, self._split)
        return outputs[permutation(len(outputs), self._seed, epoch, 0)] if self.varies else outputs


def row_uses(store: GraphStore, plans: Sequence[Plan]) -> list[np.ndarray]:
    """By node type: in how many batches of the plans each node is, or without plans its degree."""
    if not plans:
        return [store.degree(nodes) for nodes in store.node_types]
    uses = np.zeros(store.num_nodes, np.int32)
    for plan in plans:
        for batch in plan.file.read(range(len(plan))):
            uses[batch["n_id"]] += 1
    return np.split(uses, [store.offset(nodes) for nodes in store.node_types[1:]])


def batch_sizes(count: int, size: int) -> list[int]:
    """The fewest batches of at most `size`, as even as can be."""
    batches = -(-count // size)
    return [count // batches + (number < count % batches) for number in range(batches)]


def largest_sample(store: GraphStore, settings: Neighbors, seeds: int) -> tuple[int, int]:
    degree = -(-store.num_edges // store.num_nodes)
    growth = [degree if count < 0 else min(count, degree) for count in settings.num_neighbors]
    edges = int(seeds * np.cumprod(growth, dtype=float).sum())
    return seeds + min(edges, store.num_nodes), min(edges, store.num_edges)


def relations_of(store: GraphStore) -> list[Relation]:
    names = [nodes.name for nodes in store.node_types]
    return [
        Relation(names.index(edges.src), names.index(edges.dst), store.incoming(edges))
        for edges in store.edge_types
    ]
