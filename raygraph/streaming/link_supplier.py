"""The supplier of the link task's batches: links, their shared negatives, and any neighbourhood."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from raygraph.batching.executor import Shared
from raygraph.batching.link_graph import Stage
from raygraph.batching.neighbors import Relation, Sampling
from raygraph.batching.schedule import once_per_epoch, permutation, uniform
from raygraph.batching.settings import Batching, Neighbors
from raygraph.batching.subgraphs import largest_sample
from raygraph.kernels.csr import offsets_of
from raygraph.runtime.interface import Features
from raygraph.store.graph import GraphStore
from raygraph.store.plan import Arrays
from raygraph.store.schema import FEATURES, EdgeType


@dataclass(frozen=True)
class LinkSupplier:
    """A batch has `src` and `dst` for each link, and after them in `dst` the negatives.

    They are numbered among the present nodes, or with `Neighbors` among the batch's. For each of
    `dst`, `popularity` has its known links, and `log_chance` is of its being drawn as a negative.
    """

    store: GraphStore
    edges: EdgeType
    stage: Shared[Stage]
    features: Features | None  # None where they stay on a GPU
    batching: Batching
    negatives: int
    seed: int
    num_outputs: Sequence[int]
    digest: str
    varies = True

    @property
    def batch_bytes(self) -> int:
        ends = 2 * self.num_outputs[0] + self.negatives
        if not isinstance(self.batching, Neighbors):
            return 16 * ends
        nodes, edges = largest_sample(self.store, self.batching, ends)
        attributes = (kind.attribute(FEATURES) for kind in self.store.node_types if self.features)
        return 16 * edges + nodes * (24 + max((a.row_bytes for a in attributes if a), default=0))

    def __call__(self, epoch: int, numbers: Sequence[int]) -> Iterator[Arrays]:
        stage, starts = self.stage.get(), offsets_of(np.array(self.num_outputs))
        order, chances = once_per_epoch(self.digest, epoch, lambda: self._for_epoch(stage, epoch))
        offsets = [self.store.offset(self.store.node_type(end)) for end in self.edges.key[::2]]
        for number in numbers:
            links = np.sort(order[starts[number] : starts[number + 1]])
            drawn = uniform(self.negatives, self.seed, epoch, number, 2) * chances[-1]
            src = stage.known.indptr.searchsorted(links, "right") - 1
            dst = np.append(stage.known.indices[links], chances[:-1].searchsorted(drawn, "right"))
            popularity = stage.popularity[dst]
            arrays = {
                "src": src + offsets[0],
                "dst": dst + offsets[1],
                "popularity": popularity,
                "log_chance": np.log((1 + popularity) / chances[-1]).astype(np.float32),
            }
            if isinstance(self.batching, Neighbors):
                arrays |= self._around(stage, arrays, self.batching, (self.seed, epoch, number, 1))
            else:
                arrays |= {
                    end: stage.places[arrays[end]].astype(np.int64) for end in ("src", "dst")
                }
            yield arrays

    def _for_epoch(self, stage: Stage, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        order = permutation(len(stage.known.indices), self.seed, epoch, 0)
        is_present = stage.of_type(self.store, self.store.node_type(self.edges.dst))
        return order, (is_present + stage.popularity).cumsum()

    def _around(
        self, stage: Stage, links: Arrays, batching: Neighbors, key: tuple[int, ...]
    ) -> Arrays:
        seeds, local = np.unique(np.append(links["src"], links["dst"]), return_inverse=True)
        sampling, context = Sampling(fanouts=[batching.num_neighbors]), stage.context
        sample = sampling([context.num_rows], [Relation(0, 0, context)], {0: seeds}, None, key)
        (nodes,), (edges,) = sample.nodes, sample.edges
        return {
            "src": local[: len(links["src"])],
            "dst": local[len(links["src"]) :],
            "edge_index": np.stack([edges.src, edges.dst]),
            "hop_ends": np.cumsum(sample.nodes_by_hop[0]),
            "in_degree": context.indptr[nodes + 1] - context.indptr[nodes],
        } | rows_by_type(self.store, self.features, nodes)


def rows_by_type(store: GraphStore, features: Features | None, nodes: np.ndarray) -> Arrays:
    """For nodes of all types. By each type's folder: their `places`, `n_id` and any features."""
    arrays: Arrays = {}
    lookups = {}
    for kind in store.node_types:
        ids = nodes.astype(np.int64) - store.offset(kind)
        places = np.flatnonzero((ids >= 0) & (ids < kind.count))
        arrays |= {f"{kind.folder}/places": places, f"{kind.folder}/n_id": ids[places]}
        if features and (attribute := kind.attribute(FEATURES)) is not None:
            lookups[f"{kind.folder}/x"] = features.lookup(kind, [attribute], ids[places])
    return arrays | {name: lookup.result()[FEATURES] for name, lookup in lookups.items()}
