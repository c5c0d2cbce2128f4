"""Which edges are held out for link prediction, and which ones would give them away."""

from collections.abc import Sequence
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


def predicted_type(store: GraphStore, given: str | Sequence[str] | None) -> EdgeType:
    """`given` is an edge type's key, its name, or "SRC:NAME:DST". None suits a single type."""
    types = [edges for edges in store.edge_types if edges.reverse_of is None]
    name = given if isinstance(given, str | None) else ":".join(given)
    chosen = [edges for edges in types if name in (None, edges.name, ":".join(edges.key))]
    if len(chosen) != 1:
        names = [edges.name for edges in types]
        names = names if len(set(names)) == len(names) else [":".join(e.key) for e in types]
        wrong = "" if name is None else f', not "{name}"'
        raise InputError(f"Say which edges to predict with --edge-type: one of {names}{wrong}.")
    return chosen[0]


class HeldOut:
    """Groups the predicted edges into *events*, each of which is held out as a whole.

    An event is a pair of nodes, in either direction. With `by_moment` it is a pair at one time.
    A subclass gives each event its level, which is the place of its split in `SPLITS`.

    Attributes:
        linked: The keys of the predicted type, and of the types that mirror it.
        events: Ascending. `event_of` has the place among them of each predicted edge.
    """

    levels: np.ndarray

    def __init__(
        self, store: GraphStore, edges: EdgeType, time: str | None, *, by_moment: bool
    ) -> None:
        self.store, self.edges, self._time, self._by_moment = store, edges, time, by_moment
        self.linked = {edges.key, *_mirrors_of(store, edges, time)}
        self.events, self.event_of = np.unique(self._events_of(edges), return_inverse=True)

    def times_of(self, edges: EdgeType) -> np.ndarray | None:
        """The latest of each edge's own time and its two nodes', or None if none has any."""
        find = _link_times if edges == self.edges else _edge_times
        return find(self.store, edges, self._time) if self._time else None

    def levels_of(self, edges: EdgeType) -> np.ndarray:
        """For each edge of any type, the level of the event that it gives away, or else 0."""
        if edges == self.edges:
            return self.levels[self.event_of]
        if edges.key not in self.linked or not len(self.events):
            return np.zeros(edges.count, np.int8)
        events = self._events_of(edges)
        places = self.events.searchsorted(events).clip(max=len(self.events) - 1)
        return np.where(self.events[places] == events, self.levels[places], np.int8(0))

    def _latest(self, of_edges: np.ndarray) -> np.ndarray:
        """For each event, the highest level among its edges."""
        levels = np.zeros(len(self.events), np.int8)
        np.maximum.at(levels, self.event_of, of_edges)
        return levels

    def _events_of(self, edges: EdgeType) -> np.ndarray:
        pairs = _pairs_of(self.store, self.edges, edges)
        if not (self._by_moment and self._time):
            return pairs
        times, is_own = self.times_of(edges), self.edges.attribute(self._time)
        if times is None or (is_own and not edges.attribute(self._time)):
            raise InputError(f"{edges.key} mirrors the links, so it needs their time as well.")
        return np.stack([pairs, times.view(np.int64)], 1).view("V16").reshape(-1)


class HeldOutEdges(HeldOut):
    """The split of a `Pipeline`'s `Links`, where each edge is an output, also a repeated one."""

    def __init__(self, store: GraphStore, settings: Links) -> None:
        edges = predicted_type(store, settings.edge_type)
        super().__init__(store, edges, settings.time_attr, by_moment=True)
        self.settings, self._links = settings, np.flatnonzero(~store.origin(edges)[1])
        if isinstance(settings.split, str):
            self._of_edges = given_levels(store, edges, settings.split)
        else:
            if (values := self.times_of(edges)) is None:
                values = random_bits(len(self.events), _SPLITTING_KEY)[self.event_of]
            self._of_edges = levels_at(values, starts_of(values[self._links], *settings.split))
        self.levels = self._latest(self._of_edges)

    def links(self, split: str) -> np.ndarray:
        require_choice("For links, the split", split, SPLITS)
        return self._links[self._of_edges[self._links] == SPLITS.index(split)]

    def visible(self, split: str) -> list[Relation]:
        """The graph along which a split's links get their messages."""
        relations = []
        for edges, relation in zip(self.store.edge_types, relations_of(self.store), strict=True):
            kept = self.levels_of(edges) <= (VAL if split == "test" else TRAIN)
            relation = relation.only(kept) if edges.key in self.linked else relation
            times = self.times_of(edges)
            relations.append(relation if times is None else relation.by_time(times[kept]))
        return relations


def _mirrors_of(store: GraphStore, predicted: EdgeType, time: str | None) -> set[EdgeKey]:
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
        links = np.unique(_pairs_of(store, predicted, predicted))
        pairs = np.unique(_pairs_of(store, predicted, edges))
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


def _pairs_of(store: GraphStore, predicted: EdgeType, edges: EdgeType) -> np.ndarray:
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


def _edge_times(store: GraphStore, edges: EdgeType, name: str | None) -> np.ndarray | None:
    name = name if edges.attribute(name or "") else TIME if store.is_timed(edges) else None
    times = [] if name is None else [_own_times(store, edges, name)]
    incoming, (src, dst) = store.incoming(edges), map(store.node_type, edges.key[::2])
    times += [store.times(src)[incoming.indices]] if store.is_timed(src) else []
    times += [store.times(dst)[incoming.row_of_each_entry()]] if store.is_timed(dst) else []
    if not times:
        return None
    latest = reduce(np.maximum, times)
    return latest.astype(np.float64 if latest.dtype.kind == "f" else np.int64)


def _link_times(store: GraphStore, edges: EdgeType, name: str | None) -> np.ndarray:
    """Those of the predicted type, which must have some."""
    times = _edge_times(store, edges, name) if name == TIME or edges.attribute(name or "") else None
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
