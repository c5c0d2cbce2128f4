"""A split's batches without their features, in one layout however they are made.

A batch is flat arrays under `key(rows, name)`. Each node type has `n_id` and `hop_ends`, and each
edge type `indptr`, `src` and `e_id`, as in a `Subgraph` but numbered within their types.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from raygraph.batching.neighbors import Relation, Sample, Sampling
from raygraph.batching.plans import output_nodes
from raygraph.batching.schedule import once_per_epoch, permutation
from raygraph.batching.settings import Neighbors
from raygraph.kernels.csr import index_dtype, offsets_of
from raygraph.store.arrays import array_digest
from raygraph.store.graph import GraphStore
from raygraph.store.manifest import digest_of
from raygraph.store.plan import Arrays, Plan
from raygraph.store.schema import RowType

_IN_TIME = ("seed_time", "age", "in_degree")  # what a plan of targets has for each node


def key(rows: RowType, name: str) -> str:
    return f"{rows.folder}/{name}"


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
        return [by_type(self.store, united) for united in self.plan.file.read(numbers)]


class SampledSubgraphs:
    def __init__(self, store: GraphStore, settings: Neighbors, split: str, seed: int) -> None:
        outputs = output_nodes(store, split)
        self._store, self._settings, self._split, self._seed = store, settings, split, seed
        self.varies = split == "train"
        self.num_outputs = batch_sizes(len(outputs), settings.size_for(split))
        self.largest = largest_sample(store, settings, self.num_outputs[0])
        decided_by = store.topology_digest, store.nodes.name, array_digest(outputs), settings.key()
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
            batches.append(arrays_of(store, relations, sample))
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


def arrays_of(store: GraphStore, relations: Sequence[Relation], sample: Sample) -> Arrays:
    arrays = {}
    for nodes, ids, by_hop in zip(store.node_types, sample.nodes, sample.nodes_by_hop, strict=True):
        arrays[key(nodes, "n_id")] = ids.astype(index_dtype(nodes.count))
        arrays[key(nodes, "hop_ends")] = np.cumsum(by_hop)
    for edges, relation, found in zip(store.edge_types, relations, sample.edges, strict=True):
        ids = relation.ids_at(found.places)
        arrays |= _edge_arrays(edges, found.src, found.dst, ids, len(sample.nodes[relation.dst]))
    return arrays


def by_type(store: GraphStore, united: Arrays) -> Arrays:
    if not store.typed:
        return {
            key(store.nodes if name in ("n_id", "hop_ends") else store.edges, name): values
            for name, values in united.items()
        }
    arrays, local, counts = {}, np.empty_like(united["n_id"]), {}
    for nodes in store.node_types:
        ids = united["n_id"] - store.offset(nodes)
        own = np.flatnonzero((ids >= 0) & (ids < nodes.count))
        local[own], counts[nodes.name] = np.arange(len(own)), len(own)
        arrays[key(nodes, "n_id")] = ids[own]
        arrays[key(nodes, "hop_ends")] = own.searchsorted(united["hop_ends"])
        arrays |= {key(nodes, name): united[name][own] for name in _IN_TIME if name in united}
    dst = np.repeat(local, np.diff(united["indptr"]))
    for edges in store.edge_types:
        ids = united["e_id"] - store.offset(edges)
        own = np.flatnonzero((ids >= 0) & (ids < edges.count))
        arrays |= _edge_arrays(
            edges, local[united["src"][own]], dst[own], ids[own], counts[edges.dst]
        )
    return arrays


def _edge_arrays(
    edges: RowType, src: np.ndarray, dst: np.ndarray, ids: np.ndarray, num_dst: int
) -> Arrays:
    return {
        key(edges, "indptr"): offsets_of(np.bincount(dst, minlength=num_dst)),
        key(edges, "src"): src.astype(np.int32),
        key(edges, "e_id"): ids.astype(index_dtype(edges.count)),
    }
