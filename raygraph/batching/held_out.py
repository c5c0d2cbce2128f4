"""Which edges are held out for link prediction, and which ones would give them away."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.batching.executor import Executor, Threads
from raygraph.batching.neighbors import Relation
from raygraph.batching.pairs import Clock, Pairs, map_pairs
from raygraph.batching.periods import TRAIN, VAL, levels_at, starts_of
from raygraph.batching.schedule import random_bits
from raygraph.batching.settings import Links
from raygraph.batching.subgraphs import relations_of
from raygraph.errors import InputError, require_choice
from raygraph.store.graph import GraphStore
from raygraph.store.schema import SPLIT_SPELLINGS, SPLITS, EdgeKey, EdgeType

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


class HeldOutEdges:
    """The split of a `Pipeline`'s `Links`, where each edge is an output, also a repeated one.

    An *event* is a pair of nodes in either direction, and with times that pair at one time. It is
    held out as a whole. A *level* is the place of a split in `SPLITS`.

    Attributes:
        linked: The keys of the predicted type, and of the types that mirror it.
    """

    def __init__(self, store: GraphStore, settings: Links) -> None:
        edges, time = predicted_type(store, settings.edge_type), settings.time_attr
        self.store, self.edges, self.settings = store, edges, settings
        self.linked = linked_types(Threads(store.topology(), pa.cpu_count()), store, edges, time)
        self._events, event_of = np.unique(self._events_of(edges), return_inverse=True)
        self._links = np.flatnonzero(~store.origin(edges)[1])
        if isinstance(name := settings.split, str):
            self._of_edges = levels_by_code(store, edges, name)[store.whole(edges, name)]
        else:
            if (values := self.times_of(edges)) is None:
                values = random_bits(len(self._events), _SPLITTING_KEY)[event_of]
            self._of_edges = levels_at(values, starts_of(values[self._links], *name))
        self._levels = np.zeros(len(self._events), np.int8)
        np.maximum.at(self._levels, event_of, self._of_edges)

    def times_of(self, edges: EdgeType) -> np.ndarray | None:
        name, incoming = self.settings.time_attr, self.store.incoming(edges)
        if not name or not (
            clock := Clock.of(self.store, edges, name, are_links=edges == self.edges)
        ):
            return None
        return clock(np.arange(edges.count), incoming.indices, incoming.row_of_each_entry())

    def links(self, split: str) -> np.ndarray:
        require_choice("For links, the split", split, SPLITS)
        return self._links[self._of_edges[self._links] == SPLITS.index(split)]

    def visible(self, split: str) -> list[Relation]:
        """The graph along which a split's links get their messages."""
        relations = []
        for edges, relation in zip(self.store.edge_types, relations_of(self.store), strict=True):
            kept = self._levels_of(edges) <= (VAL if split == "test" else TRAIN)
            relation = relation.only(kept) if edges.key in self.linked else relation
            times = self.times_of(edges)
            relations.append(relation if times is None else relation.by_time(times[kept]))
        return relations

    def _levels_of(self, edges: EdgeType) -> np.ndarray:
        """For each edge of any type, the level of the event that it gives away, or else 0."""
        if edges.key not in self.linked or not len(self._events):
            return np.zeros(edges.count, np.int8)
        events = self._events_of(edges)
        places = self._events.searchsorted(events).clip(max=len(self._events) - 1)
        return np.where(self._events[places] == events, self._levels[places], np.int8(0))

    def _events_of(self, edges: EdgeType) -> np.ndarray:
        incoming, name = self.store.incoming(edges), self.settings.time_attr
        ends = incoming.indices, incoming.row_of_each_entry()
        pairs = pair_numbers(self.store, self.edges, edges, *ends)
        if not name:
            return pairs
        times, is_own = self.times_of(edges), self.edges.attribute(name)
        if times is None or (is_own and not edges.attribute(name)):
            raise InputError(f"{edges.key} mirrors the links, so it needs their time as well.")
        return np.stack([pairs, times.view(np.int64)], 1).view("V16").reshape(-1)


def linked_types(
    executor: Executor, store: GraphStore, predicted: EdgeType, time: str | None
) -> set[EdgeKey]:
    """The predicted type, and the others that give a link away.

    Those are its reverses, the types that are mostly links, and those that join the two nodes of
    most links and cannot be cut by the links' `time`.
    """
    between = [e for e in store.edge_types if {e.src, e.dst} == {predicted.src, predicted.dst}]
    linked = {e.key for e in between if e == predicted or _is_named_reverse(predicted, e)}
    for edges in between:
        if edges.key in linked:
            continue
        counts = map_pairs(executor, store, partial(_overlap, store, predicted, edges))
        links, pairs, shared = np.sum(list(counts), 0)
        is_cut = time and (store.is_timed(edges) or edges.attribute(time))
        if 2 * shared > pairs or (2 * shared > links and not is_cut):
            linked.add(edges.key)
            progress.say(f"{edges.key} mirrors {predicted.key}, so its edges are held out too.")
    return linked


def _overlap(store: GraphStore, one: EdgeType, other: EdgeType, pairs: Pairs) -> list[int]:
    """The pairs that each type joins, and those that both do."""
    pairs = pairs.once()
    first, second = (pairs.are_joined(*pairs.edges(store, edges)) for edges in (one, other))
    return [first.sum(), second.sum(), (first & second).sum()]


def _is_named_reverse(predicted: EdgeType, edges: EdgeType) -> bool:
    """Under PyG's name or ours."""
    is_named = (
        edges.reverse_of == predicted.name
        or edges.name == f"rev_{predicted.name}"
        or predicted.name == f"rev_{edges.name}"
    )
    return is_named and edges.src == predicted.dst


def pair_numbers(
    store: GraphStore, predicted: EdgeType, edges: EdgeType, src: np.ndarray, dst: np.ndarray
) -> np.ndarray:
    """A number for the two nodes that each edge joins, whichever way it goes."""
    if predicted.src == predicted.dst:
        src, dst = np.minimum(src, dst), np.maximum(src, dst)
    elif edges.src != predicted.src:
        src, dst = dst, src
    return src.astype(np.int64) * store.node_type(predicted.dst).count + dst


def levels_by_code(store: GraphStore, edges: EdgeType, name: str) -> np.ndarray:
    attribute = edges.attribute(name)
    if attribute is None or not attribute.categorical:
        raise InputError(f'The edges have no attribute "{name}" that says train, val or test.')
    return named_levels(store.categories(edges, name), name)


def named_levels(categories: pa.Array, column: str) -> np.ndarray:
    """For each category, and last for none. Such an edge is neither predicted nor held out."""
    spellings = [text.strip().lower() for text in categories.to_pylist()]
    for spelling in spellings:
        require_choice(f'Each "{column}"', spelling, list(SPLIT_SPELLINGS))
    return np.array([*(SPLITS.index(SPLIT_SPELLINGS[each]) for each in spellings), -1], np.int8)
