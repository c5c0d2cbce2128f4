"""Which edges are held out for link prediction, and which ones would give them away."""

from functools import reduce

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.batching.neighbors import Relation
from raygraph.batching.periods import TRAIN, VAL, levels_at, starts_of
from raygraph.batching.schedule import random_bits
from raygraph.batching.settings import Links
from raygraph.batching.subgraphs import relations_of
from raygraph.errors import InputError, require_choice
from raygraph.store.graph import GraphStore
from raygraph.store.schema import SPLIT_SPELLINGS, SPLITS, TIME, EdgeKey, EdgeType

_SPLITTING_KEY = 0  # Not the pipeline's seed, so that runs with other seeds share a test set.


def predicted_type(store: GraphStore, settings: Links) -> EdgeType:
    candidates = [edges for edges in store.edge_types if edges.reverse_of is None]
    chosen = [edges for edges in candidates if tuple(settings.edge_type or edges.key) == edges.key]
    if len(chosen) != 1:
        keys = [edges.key for edges in candidates]
        raise InputError(f"edge_type must be one of {keys}, not {settings.edge_type!r}.")
    return chosen[0]


class HeldOut:
    """Each edge's split, for the predicted type and for the types that mirror it.

    Attributes:
        linked: The keys of all those types.
    """

    def __init__(self, store: GraphStore, settings: Links) -> None:
        self.store, self.settings, self.edges = store, settings, predicted_type(store, settings)
        self.linked = {self.edges.key, *mirrors_of(store, self.edges, settings.time_attr)}
        self.times: dict[EdgeKey, np.ndarray] = {}
        for edges in store.edge_types if settings.time_attr else ():
            find = link_times if edges == self.edges else edge_times
            if (times := find(store, edges, settings.time_attr)) is not None:
                self.times[edges.key] = times
        self._links = np.flatnonzero(~store.origin(self.edges)[1])
        self._level = self._levels()

    def links(self, split: str) -> np.ndarray:
        require_choice("For links, the split", split, SPLITS)
        return self._links[self._level[self._links] == SPLITS.index(split)]

    def visible(self, split: str) -> list[Relation]:
        """The graph along which a split's links get their messages."""
        later = self._events(self.edges)[self._level > (VAL if split == "test" else TRAIN)]
        relations = []
        for edges, relation in zip(self.store.edge_types, relations_of(self.store), strict=True):
            time = self.times.get(edges.key)
            kept = np.ones(edges.count, bool)
            if edges.key in self.linked:
                kept = ~np.isin(self._events(edges), later)
                relation = relation.only(kept)
            relations.append(relation if time is None else relation.by_time(time[kept]))
        return relations

    def _levels(self) -> np.ndarray:
        split = self.settings.split
        if isinstance(split, str):
            return given_levels(self.store, self.edges, split)
        if self.times:
            values = self.times[self.edges.key]
        else:
            pairs, pair_of_edge = np.unique(self._events(self.edges), return_inverse=True)
            values = random_bits(len(pairs), _SPLITTING_KEY)[pair_of_edge]
        return levels_at(values, starts_of(values[self._links], *split))

    def _events(self, edges: EdgeType) -> np.ndarray:
        """Equal for edges that give each other away: the same two nodes, at the same time."""
        pairs = pairs_of(self.store, self.edges, edges)
        if not self.times:
            return pairs
        name = self.settings.time_attr or ""
        if self.edges.attribute(name) and not edges.attribute(name):
            raise InputError(f"{edges.key} mirrors the links, so it needs their time as well.")
        events = np.stack([pairs, self.times[edges.key].view(np.int64)], 1)
        return events.view("V16").reshape(-1)


def mirrors_of(store: GraphStore, predicted: EdgeType, time: str | None) -> set[EdgeKey]:
    """The other types that give a link away.

    Those are its reverses, the types that are mostly links, and those that join the two nodes of
    most links and cannot be cut by the links' `time`.
    """
    between = [
        edges
        for edges in store.edge_types
        if edges != predicted and {edges.src, edges.dst} == {predicted.src, predicted.dst}
    ]
    mirrors = {edges.key for edges in between if _is_named_reverse(predicted, edges)}
    for edges in between:
        if edges.key in mirrors:
            continue
        links = np.unique(pairs_of(store, predicted, predicted))
        pairs = np.unique(pairs_of(store, predicted, edges))
        shared = len(np.intersect1d(links, pairs, assume_unique=True))
        is_cut = time and (store.is_timed(edges) or edges.attribute(time))
        if 2 * shared > len(pairs) or (2 * shared > len(links) and not is_cut):
            mirrors.add(edges.key)
            progress.say(f"{edges.key} mirrors {predicted.key}, so its edges are held out too.")
    return mirrors


def _is_named_reverse(predicted: EdgeType, edges: EdgeType) -> bool:
    """Under PyG's name or ours."""
    is_named = (
        edges.reverse_of == predicted.name
        or edges.name == f"rev_{predicted.name}"
        or predicted.name == f"rev_{edges.name}"
    )
    return is_named and edges.src == predicted.dst


def pairs_of(store: GraphStore, predicted: EdgeType, edges: EdgeType) -> np.ndarray:
    incoming = store.incoming(edges)
    return pair_numbers(store, predicted, edges, incoming.indices, incoming.row_of_each_entry())


def pair_numbers(
    store: GraphStore, predicted: EdgeType, edges: EdgeType, src: np.ndarray, dst: np.ndarray
) -> np.ndarray:
    """A number for the two nodes that each edge joins, whichever way it goes."""
    if predicted.src == predicted.dst:
        src, dst = np.minimum(src, dst), np.maximum(src, dst)
    elif edges.src != predicted.src:
        src, dst = dst, src
    return src.astype(np.int64) * store.node_type(predicted.dst).count + dst


def edge_times(store: GraphStore, edges: EdgeType, name: str | None) -> np.ndarray | None:
    """The latest of an edge's own time and its two nodes', or None if none has any."""
    name = name if edges.attribute(name or "") else TIME if store.is_timed(edges) else None
    times = [] if name is None else [_own_times(store, edges, name)]
    incoming, (src, dst) = store.incoming(edges), map(store.node_type, edges.key[::2])
    times += [store.times(src)[incoming.indices]] if store.is_timed(src) else []
    times += [store.times(dst)[incoming.row_of_each_entry()]] if store.is_timed(dst) else []
    if not times:
        return None
    latest = reduce(np.maximum, times)
    return latest.astype(np.float64 if latest.dtype.kind == "f" else np.int64)


def link_times(store: GraphStore, edges: EdgeType, name: str | None) -> np.ndarray:
    """Those of the predicted type, which must have some."""
    times = edge_times(store, edges, name) if name == TIME or edges.attribute(name or "") else None
    return _own_times(store, edges, name or "") if times is None else times


def _own_times(store: GraphStore, edges: EdgeType, name: str) -> np.ndarray:
    attribute = edges.attribute(name)
    if attribute is None or attribute.categorical or attribute.shape:
        raise InputError(f'The edges have no attribute "{name}" with one number for each.')
    times = store.whole(edges, name)
    if np.isnan(times).any():
        raise InputError(
            f'{np.isnan(times).sum():,} edges lack their "{name}". Fill it in, or pass '
            "--edge-time none (in a pipeline, no time_attr)."
        )
    return times


def given_levels(store: GraphStore, edges: EdgeType, name: str) -> np.ndarray:
    attribute = edges.attribute(name)
    if attribute is None or not attribute.categorical:
        raise InputError(f'The edges have no attribute "{name}" that says train, val or test.')
    return named_levels(store.categories(edges, name), name)[store.whole(edges, name)]


def named_levels(categories: pa.Array, column: str) -> np.ndarray:
    """For each category, and last for none. Such an edge is neither predicted nor held out."""
    spellings = [text.strip().lower() for text in categories.to_pylist()]
    for spelling in spellings:
        require_choice(f'Each "{column}"', spelling, list(SPLIT_SPELLINGS))
    return np.array([*(SPLITS.index(SPLIT_SPELLINGS[each]) for each in spellings), -1], np.int8)
