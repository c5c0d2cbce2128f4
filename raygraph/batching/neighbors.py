"""Neighbour sampling over any number of node and edge types, which go by number here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from raygraph.batching.schedule import random_bits
from raygraph.kernels.csr import CSR, offsets_of
from raygraph.kernels.sampling import Numbering, choose, ends_in_time


@dataclass(frozen=True)
class Relation:
    """One edge type. The arrays line up with `incoming.indices`, and `time` ascends in each row."""

    src: int
    dst: int
    incoming: CSR
    edge_ids: np.ndarray | None = None  # None where an edge's id is its place
    time: np.ndarray | None = None
    weights: np.ndarray | None = None

    def by_time(self, time: np.ndarray) -> "Relation":
        rows = self.incoming.row_of_each_entry()
        if ((time[1:] >= time[:-1]) | (rows[1:] != rows[:-1])).all():
            return replace(self, time=time)
        order = np.lexsort((time, rows))
        return replace(self, time=time)._at(order, self.incoming.indptr)

    def only(self, kept: np.ndarray) -> "Relation":
        return self._at(np.flatnonzero(kept), offsets_of(kept)[self.incoming.indptr])

    def ids_at(self, places: np.ndarray) -> np.ndarray:
        return places if self.edge_ids is None else self.edge_ids.take(places)

    def _at(self, places: np.ndarray, indptr: np.ndarray) -> "Relation":
        time, weights = (None if a is None else a[places] for a in (self.time, self.weights))
        incoming = CSR(indptr, self.incoming.indices[places])
        return Relation(self.src, self.dst, incoming, self.ids_at(places), time, weights)


class SampledEdges(NamedTuple):
    """Sorted by destination. `src` and `dst` are numbers among the sampled nodes of their type."""

    src: np.ndarray
    dst: np.ndarray
    places: np.ndarray  # in the relation


class Sample(NamedTuple):
    nodes: list[np.ndarray]  # by type: the seeds as given, then the others by hop
    trees: list[np.ndarray | None]  # if disjoint, the seed that each node belongs to
    edges: list[SampledEdges]
    nodes_by_hop: list[list[int]]
    edges_by_hop: list[list[int]]


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How to sample. `fanouts` has a count for each relation and hop, or -1 for all edges."""

    fanouts: Sequence[Sequence[int]]
    replace: bool = False
    disjoint: bool = False
    latest: bool = False  # whether to take the last edges in time, and not random ones
    induced: bool = False  # whether to return all edges among the nodes, and not the sampled ones

    def __call__(
        self,
        num_nodes: Sequence[int],
        relations: Sequence[Relation],
        seeds: Mapping[int, np.ndarray],
        times: np.ndarray | None,
        key: Sequence[int],
    ) -> Sample:
        """A function of its arguments. Seeds count as trees in their order, one type after another.

        With `times`, which needs `disjoint`, no edge is later than the time of its tree.
        """
        nothing = np.empty(0, np.int64)
        first_tree = dict(
            zip(seeds, offsets_of(np.array([*map(len, seeds.values())])), strict=False)
        )
        met = []
        for kind, count in enumerate(num_nodes):
            own = seeds.get(kind, nothing)
            trees = first_tree.get(kind, 0) + np.arange(len(own)) if self.disjoint else None
            met.append(Numbering(count, own, trees))
        hops = max(map(len, self.fanouts), default=0)
        keys = iter(random_bits(hops * len(relations), *key).tolist())
        ends = [[0, len(each.nodes)] for each in met]
        found: list[list[SampledEdges]] = [[] for _ in relations]
        for hop in range(hops):
            for relation, fanouts, edges in zip(relations, self.fanouts, found, strict=True):
                frontier = slice(*ends[relation.dst][-2:])
                edges.append(self._hop(relation, met, frontier, times, fanouts[hop], next(keys)))
            for each, own_ends in zip(met, ends, strict=True):
                own_ends.append(len(each.nodes))
        if self.induced:
            found = [[self._hop(each, met, slice(0, None), times, None, 0)] for each in relations]
        none = SampledEdges(nothing, nothing, nothing)
        return Sample(
            [each.nodes for each in met],
            [each.trees for each in met],
            [SampledEdges(*map(np.concatenate, zip(none, *edges, strict=True))) for edges in found],
            [np.diff(own_ends).tolist() for own_ends in ends],
            [[len(each.src) for each in edges] for edges in found],
        )

    def _hop(
        self,
        relation: Relation,
        met: list[Numbering],
        frontier: slice,
        times: np.ndarray | None,
        fanout: int | None,
        key: int,
    ) -> SampledEdges:
        """With a `fanout` of None, all edges from nodes that have been met."""
        indptr = relation.incoming.indptr
        nodes = met[relation.dst].nodes
        trees = met[relation.dst].trees
        starts, ends = indptr.take(nodes[frontier]), indptr[1:].take(nodes[frontier])
        count = -1 if fanout is None else fanout
        if relation.time is not None and times is not None and trees is not None:
            ends = ends_in_time(relation.time, starts, ends, times.take(trees[frontier]))
            if self.latest and count >= 0:
                starts = np.maximum(starts, ends - count)
        places, dst = choose(
            starts,
            ends,
            count,
            replace=self.replace,
            weights=relation.weights,
            key=key,
            first_row=frontier.start,
        )
        sources = relation.incoming.indices.take(places, mode="clip")
        of_tree = None if trees is None else trees.take(dst)
        src = met[relation.src].number(sources, of_tree, add=fanout is not None)
        inside = slice(None) if fanout is not None else src >= 0
        return SampledEdges(src[inside], dst[inside], places[inside])
