"""Batches for link prediction: which edges are held out, and what each link may see."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raygraph.batching.executor import Shared
from raygraph.batching.neighbors import Relation, SampledEdges, Sampling
from raygraph.batching.schedule import permutation, random_bits
from raygraph.batching.settings import Links
from raygraph.batching.subgraphs import arrays_of, batch_sizes, key, largest_sample, relations_of
from raygraph.errors import InputError, require_choice
from raygraph.kernels.csr import offsets_of
from raygraph.store.graph import GraphStore
from raygraph.store.manifest import digest_of
from raygraph.store.plan import Arrays
from raygraph.store.schema import SPLIT_SPELLINGS, SPLITS, EdgeType

_TRAIN, _VAL, _TEST = range(3)
_SPLITTING_KEY = 0  # Not the pipeline's seed, so that runs with other seeds share a test set.


def predicted_type(store: GraphStore, settings: Links) -> EdgeType:
    candidates = [edges for edges in store.edge_types if edges.reverse_of is None]
    chosen = [edges for edges in candidates if tuple(settings.edge_type or edges.key) == edges.key]
    if len(chosen) != 1:
        keys = [edges.key for edges in candidates]
        raise InputError(f"edge_type must be one of {keys}, not {settings.edge_type!r}.")
    return chosen[0]


class HeldOut:
    """Each edge's split, for the predicted type and for the types that mirror it."""

    def __init__(self, store: GraphStore, settings: Links) -> None:
        self.store, self.settings, self.edges = store, settings, predicted_type(store, settings)
        self.times = {
            edges.key: _times(store, edges, settings.time_attr)
            for edges in store.edge_types
            if settings.time_attr and (edges == self.edges or edges.attribute(settings.time_attr))
        }
        self._links = np.flatnonzero(~store.origin(self.edges)[1])
        self._level = self._levels()

    def links(self, split: str) -> np.ndarray:
        require_choice("For links, the split", split, SPLITS)
        return self._links[self._level[self._links] == SPLITS.index(split)]

    def visible(self, split: str) -> list[Relation]:
        """The graph along which a split's links get their messages."""
        later = self._events(self.edges)[self._level > (_VAL if split == "test" else _TRAIN)]
        relations = []
        for edges, relation in zip(self.store.edge_types, relations_of(self.store), strict=True):
            time = self.times.get(edges.key)
            kept = np.ones(edges.count, bool)
            if _is_linked(self.edges, edges):
                kept = ~np.isin(self._events(edges), later)
                relation = relation.only(kept)
            relations.append(relation if time is None else relation.by_time(time[kept]))
        return relations

    def _levels(self) -> np.ndarray:
        split = self.settings.split
        if isinstance(split, str):
            return _given_levels(self.store, self.edges, split)
        if self.times:
            values = self.times[self.edges.key]
        else:
            pairs, pair_of_edge = np.unique(self._events(self.edges), return_inverse=True)
            values = random_bits(len(pairs), _SPLITTING_KEY)[pair_of_edge]
        ordered = np.sort(values[self._links])
        firsts = [round(len(ordered) * (1 - share)) for share in (sum(split), split[1])]
        beyond = (values >= ordered[first] for first in firsts if first < len(ordered))
        return sum(beyond, np.zeros(len(values), np.int8))

    def _events(self, edges: EdgeType) -> np.ndarray:
        """Equal for edges that give each other away: the same two nodes, at the same time."""
        incoming = self.store.incoming(edges)
        pairs = _pairs(
            self.store, self.edges, edges, incoming.indices, incoming.row_of_each_entry()
        )
        if not self.times:
            return pairs
        if edges.key not in self.times:
            raise InputError(f"{edges.key} mirrors the links, so it needs their time as well.")
        events = np.stack([pairs, self.times[edges.key].view(np.int64)], 1)
        return events.view("V16").reshape(-1)


@dataclass(frozen=True)
class _Outputs:
    ids: np.ndarray
    src: np.ndarray
    dst: np.ndarray
    times: np.ndarray | None
    relations: list[Relation]


class LinkSubgraphs:
    """Batches also have `link_src`, `link_dst` and `link_id`. The true links come first."""

    def __init__(
        self, held_out: HeldOut, split: str, seed: int, share: Callable[[Any], Shared[Any]]
    ) -> None:
        store, settings, edges = held_out.store, held_out.settings, held_out.edges
        self._store, self._settings, self._edges, self._seed = store, settings, edges, seed
        if not len(ids := held_out.links(split)):
            raise InputError(f'No edge of {store.location} is in the split "{split}".')
        incoming, times = store.incoming(edges), held_out.times.get(edges.key)
        ends = incoming.indices[ids], incoming.row_of_each_entry()[ids]
        times = None if times is None else times[ids]
        self._outputs: Shared[_Outputs] = share(
            _Outputs(ids, *ends, times, held_out.visible(split))
        )
        self.varies = split == "train"
        self.num_outputs = batch_sizes(len(ids), settings.size_for(split))
        self.largest = largest_sample(
            store, settings, self.num_outputs[0] * (2 + settings.negatives)
        )
        self.digest = digest_of([store.fingerprint, repr(settings), split, seed])

    def read(self, epoch: int, numbers: Sequence[int]) -> list[Arrays]:
        outputs, starts = self._outputs.get(), offsets_of(np.array(self.num_outputs))
        order = np.arange(len(outputs.ids))
        if self.varies:
            order = permutation(len(order), self._seed, epoch, 0)
        return [
            self._batch(outputs, order[starts[n] : starts[n + 1]], (self._seed, epoch, n))
            for n in numbers
        ]

    def _batch(self, outputs: _Outputs, chosen: np.ndarray, keys: tuple[int, ...]) -> Arrays:
        store, edges, negatives = self._store, self._edges, self._settings.negatives
        counts, relations = [nodes.count for nodes in store.node_types], outputs.relations
        kinds = relations[store.edge_types.index(edges)]
        src, dst = outputs.src[chosen], outputs.dst[chosen]
        drawn = random_bits(len(chosen) * negatives, *keys, 2) % np.uint64(counts[kinds.dst])
        ends = np.concatenate([src, dst, drawn.astype(np.int64)])
        kind = np.where(np.arange(len(ends)) < len(src), kinds.src, kinds.dst)

        seeds, local = {}, np.empty(len(ends), np.int64)
        for each in dict.fromkeys([kinds.src, kinds.dst]):
            own = kind == each
            if outputs.times is None:
                seeds[each], local[own] = np.unique(ends[own], return_inverse=True)
            else:
                seeds[each], local[own] = ends[own], np.arange(own.sum())
        times = link_times = None
        if outputs.times is not None:
            times = link_times = np.tile(outputs.times[chosen], 2 + negatives)
            times = np.nextafter(times, -np.inf) if times.dtype.kind == "f" else times - 1
        fanouts = [self._settings.num_neighbors] * len(relations)
        sampling = Sampling(fanouts=fanouts, disjoint=times is not None)
        sample = sampling(counts, relations, seeds, times, (*keys, 1))

        for place, (other, relation) in enumerate(zip(store.edge_types, relations, strict=True)):
            if times is None and _is_linked(edges, other):
                found, nodes = sample.edges[place], sample.nodes
                joined = nodes[relation.src][found.src], nodes[relation.dst][found.dst]
                asked = _pairs(store, edges, edges, src, dst)
                kept = ~np.isin(_pairs(store, edges, other, *joined), asked)
                sample.edges[place] = SampledEdges(*(values[kept] for values in found))
        arrays = arrays_of(store, relations, sample)
        for rows, trees in zip(store.node_types, sample.trees, strict=True):
            if link_times is not None and trees is not None:
                arrays[key(rows, "seed_time")] = link_times[trees]
        return arrays | {
            key(edges, "link_src"): np.tile(local[: len(src)], 1 + negatives),
            key(edges, "link_dst"): local[len(src) :],
            key(edges, "link_id"): outputs.ids[chosen],
        }


def _is_linked(predicted: EdgeType, edges: EdgeType) -> bool:
    """Whether `edges` are the predicted ones, or their reverses under PyG's name or ours."""
    mirrors = edges.reverse_of == predicted.name or edges.name == f"rev_{predicted.name}"
    mirrors |= predicted.name == f"rev_{edges.name}"
    return edges == predicted or (
        mirrors and (edges.src, edges.dst) == (predicted.dst, predicted.src)
    )


def _pairs(
    store: GraphStore, predicted: EdgeType, edges: EdgeType, src: np.ndarray, dst: np.ndarray
) -> np.ndarray:
    """A number for the two nodes that each edge joins, whichever way it goes."""
    if predicted.src == predicted.dst:
        src, dst = np.minimum(src, dst), np.maximum(src, dst)
    elif edges != predicted:
        src, dst = dst, src
    return src.astype(np.int64) * store.node_type(predicted.dst).count + dst


def _times(store: GraphStore, edges: EdgeType, name: str) -> np.ndarray:
    attribute = edges.attribute(name)
    if attribute is None or attribute.categorical or attribute.shape:
        raise InputError(f'The edges have no attribute "{name}" with one number for each.')
    times = store.whole(edges, name)
    if np.isnan(times).any():
        raise InputError(f'{np.isnan(times).sum():,} edges lack their "{name}". Fill it in.')
    return times.astype(np.float64 if times.dtype.kind == "f" else np.int64)


def _given_levels(store: GraphStore, edges: EdgeType, name: str) -> np.ndarray:
    attribute = edges.attribute(name)
    if attribute is None or not attribute.categorical:
        raise InputError(f'The edges have no attribute "{name}" that says train, val or test.')
    spellings = [text.strip().lower() for text in store.categories(edges, name).to_pylist()]
    for spelling in spellings:
        require_choice(f'Each "{name}"', spelling, list(SPLIT_SPELLINGS))
    # An edge in no split is neither predicted nor held out.
    levels = [SPLITS.index(SPLIT_SPELLINGS[spelling]) for spelling in spellings]
    return np.array([*levels, -1])[store.whole(edges, name)]
