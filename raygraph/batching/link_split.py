"""The link task's split: which pairs are held out, and what is left for each stage.

Workers go through the pairs in pieces, and the stages' edges go to mapped files as they come.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from raygraph.batching.executor import Executor, Shared
from raygraph.batching.held_out import levels_by_code, linked_types
from raygraph.batching.link_graph import STAGES, Stage
from raygraph.batching.pairs import PAIRS_PER_PIECE, Between, Clock, Pairs, map_pairs
from raygraph.batching.periods import TRAIN, LinkPeriods, first_times, levels_at
from raygraph.batching.schedule import mixed
from raygraph.kernels.csr import CSR, index_dtype, offsets_of
from raygraph.store.columns import ranges
from raygraph.store.graph import GraphStore
from raygraph.store.plan import Arrays
from raygraph.store.row_files import spilled
from raygraph.store.schema import EdgeKey, EdgeType, NodeType

_NEVER = len(STAGES) + 1  # in place of a level, for a pair without such an edge
_MOST_TIMES_TO_RANK_BY = 1 << 20  # Among more edges, an age comes from a regular sample.


@dataclass(frozen=True)
class LinkSplit:
    """By `column`, else by time, else by a hash of each pair's ids.

    A pair that a column puts in two splits is in the later one. By time, a pair is in that of its
    first edge, so a held-out link is always new.

    Attributes:
        linked: The types whose edges are held out with a link.
        clocks: Of the links if they are timed, and of the other types that are then cut by time.
    """

    store: GraphStore
    edges: EdgeType
    column: str | None
    linked: set[EdgeKey]
    clocks: Mapping[EdgeKey, Clock | None]
    periods: LinkPeriods

    @classmethod
    def of(
        cls,
        executor: Executor,
        store: GraphStore,
        edges: EdgeType,
        column: str | None,
        time: str | None,
        shares: tuple[float, float] | None,
    ) -> "LinkSplit":
        linked = linked_types(executor, store, edges, time)
        clocks = {edges.key: Clock.of(store, edges, time, are_links=True)} if time else {}
        split = cls(store, edges, column, linked, clocks, LinkPeriods(0, 0, []))
        if column is None and shares == (0, 0):
            return split
        periods = LinkPeriods.of(
            lambda ask: map_pairs(executor, store, partial(split._asked, ask)),
            shares,
            has_column=column is not None,
        )
        if time and periods.starts:
            clocks = {
                other.key: Clock.of(store, other, time, are_links=other == edges)
                for other in store.edge_types
            }
        return replace(split, clocks=clocks, periods=periods)

    @property
    def starts(self) -> list[Any]:
        """The times at which validation and testing begin, as far as they are the latest."""
        return self.periods.starts

    def stages(self, executor: Executor, names: Sequence[str]) -> dict[str, Stage]:
        is_hashed = not self.clocks and (self.periods.val or self.periods.test)
        hashes = executor.share(self._hashes(executor)) if is_hashed else None
        levels = [STAGES.index(name) for name in names]
        arrays = spilled(map_pairs(executor, self.store, partial(self._piece, hashes, levels)))
        return {STAGES[level]: self._stage(arrays, level) for level in levels}

    def _asked(self, ask: Callable[[np.ndarray, Any], Any], pairs: Pairs) -> Any:
        pairs = pairs.once()
        ways = pairs.edges(self.store, self.edges)
        is_link, (given, first) = pairs.are_joined(*ways), self._given_and_first(pairs, ways)
        return ask(given[is_link], None if first is None else first[is_link])

    def _given_and_first(
        self, pairs: Pairs, ways: tuple[Between, Between]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Each pair's level by the column, and the time of its first link."""
        links, given = Between(*map(np.append, *ways)), np.zeros(len(pairs), np.int8)
        if self.column is not None:
            levels = levels_by_code(self.store, self.edges, self.column)
            codes = self.store.values_at(self.edges, self.column, links.ids)
            np.maximum.at(given, links.pairs, levels[codes])
        clock = self.clocks.get(self.edges.key)
        return given, first_times(links.pairs, clock(*links[:3]), len(pairs)) if clock else None

    def _levels(
        self, pairs: Pairs, ways: tuple[Between, Between], hashes: Shared[Arrays] | None
    ) -> np.ndarray:
        """0 for a pair that is no link."""
        given, first = self._given_and_first(pairs, ways)
        drawn = given if first is None else levels_at(first, self.starts)
        if hashes is not None:  # So neither the order of the rows nor a seed changes a split.
            drawn, of_type, (val, test, _) = given.copy(), hashes.get(), self.periods
            for way in ways:
                a, b = of_type[self.edges.src][way.src], of_type[self.edges.dst][way.dst]
                if self.edges.src == self.edges.dst:
                    a, b = np.minimum(a, b), np.maximum(a, b)
                chance = mixed(mixed(a) + b) / 2.0**64
                drawn[way.pairs] = (chance < val + test).astype(np.int8) + (chance < test)
        return np.where(given > TRAIN, given, drawn) * pairs.are_joined(*ways)

    def _hidden_until(self, edges: EdgeType, way: Between, levels: np.ndarray) -> np.ndarray:
        """For each edge of any type, the last split that must not see it."""
        own, clock = levels[way.pairs] * (edges.key in self.linked), self.clocks.get(edges.key)
        return np.maximum(own, levels_at(clock(*way[:3]), self.starts)) if clock else own

    def _piece(self, hashes: Shared[Arrays] | None, stages: list[int], pairs: Pairs) -> Arrays:
        store, links = self.store, pairs.edges(self.store, self.edges)
        levels = self._levels(pairs, links, hashes)
        of_links = [self._hidden_until(self.edges, way, levels) for way in links]
        outward, inward = np.full((2, len(pairs)), _NEVER, np.int8)
        for least, way, own in zip((outward, inward), links, of_links, strict=True):
            np.minimum.at(least, way.pairs, own)
        hidden = np.minimum(outward, inward)
        for other in store.edge_types:
            for way in pairs.edges(store, other) if other != self.edges else ():
                np.minimum.at(hidden, way.pairs, self._hidden_until(other, way, levels))

        arrays: Arrays = {}
        is_two = pairs.nodes != pairs.others
        others = pairs.others.astype(index_dtype(store.num_nodes))
        destinations = others - store.offset(store.node_type(self.edges.dst))
        clock, step = (
            self.clocks.get(self.edges.key),
            -(-self.edges.count // _MOST_TIMES_TO_RANK_BY),
        )
        for level in stages:
            is_known = is_two & (outward <= level)
            is_wanted = is_two & (outward == level + 1) & (levels == level + 1)
            piece = {
                "has edges": pairs.count_by_node(hidden <= level) > 0,
                "popularity": pairs.count_by_node(is_two & (inward <= level)),
            }
            for name, kept, entries in (
                ("context", is_two & (hidden <= level), others),
                ("known", is_known, destinations),
                ("wanted", is_wanted, destinations),
            ):
                piece |= {name: entries[kept], f"{name} lengths": pairs.count_by_node(kept)}
            if clock is not None:
                is_seen = is_two[links[0].pairs] & (of_links[0] <= level)
                *seen, owners = (values[is_seen] for values in links[0])
                times = clock(*seen)
                piece["latest"] = -first_times(owners, -times, len(pairs))[is_known]
                piece["times"] = np.sort(times)[step // 2 :: max(step, 1)]
            arrays |= {f"{level} {name}": values for name, values in piece.items()}
        return arrays

    def _stage(self, arrays: Arrays, level: int) -> Stage:
        store, own = self.store, {k[2:]: v for k, v in arrays.items() if k[0] == str(level)}

        def of_type(name: str, values: np.ndarray) -> np.ndarray:
            return values[store.offset(kind := store.node_type(name)) :][: kind.count]

        known, wanted = (
            CSR(offsets_of(of_type(self.edges.src, own[f"{name} lengths"])), own[name])
            for name in ("known", "wanted")
        )
        is_there = np.concatenate([self._is_there(nodes, level) for nodes in store.node_types])
        return Stage(
            CSR(offsets_of(own["context lengths"]), own["context"]),
            is_there | own["has edges"],
            known,
            wanted,
            of_type(self.edges.dst, own["popularity"]),
            _ages(own["latest"], np.sort(own["times"])) if self.clocks else None,
        )

    def _is_there(self, nodes: NodeType, level: int) -> np.ndarray:
        """Without regard to edges. A node that is known only from those appears with its first."""
        if self.store.is_timed(nodes):
            return levels_at(self.store.times(nodes), self.starts) <= level
        is_bare = self.store.roles(nodes).get("from_edges")
        return np.full(nodes.count, not (is_bare and level < len(self.starts)))

    def _hashes(self, executor: Executor) -> Arrays:
        """Of the ids of the links' two types."""
        kinds = map(self.store.node_type, dict.fromkeys(self.edges.key[::2]))
        pieces = [(kind, span) for kind in kinds for span in ranges(0, kind.count, PAIRS_PER_PIECE)]
        return spilled(executor.map(_hashed_ids, self.store, pieces))


def _hashed_ids(_: Any, store: GraphStore, piece: tuple[NodeType, tuple[int, int]]) -> Arrays:
    nodes, (start, stop) = piece
    ids = store.ids(nodes)[start:stop].to_pylist()
    digests = (hashlib.blake2b(str(id).encode(), digest_size=8).digest() for id in ids)
    return {nodes.name: np.frombuffer(b"".join(digests), "<u8")}


def _ages(latest: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The share of the ascending `times` that are later than each."""
    pieces = (latest[low:high] for low, high in ranges(0, len(latest), PAIRS_PER_PIECE) or [(0, 0)])
    count = max(len(times), 1)
    return spilled({"": 1 - times.searchsorted(own, "right") / count} for own in pieces)[""]
