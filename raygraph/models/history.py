"""What a target reads of its node's earlier rows. It is chosen on the training period.

`inference/history.py` computes those numbers. Neither needs torch.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np

from raygraph.batching.in_time import training_period
from raygraph.errors import InputError
from raygraph.importing.encoders.fitted import Encoder, from_bytes
from raygraph.models.evidence import LabelColumns
from raygraph.store.graph import GraphStore
from raygraph.store.schema import DATES, FEATURES, TIME, EdgeType, NodeType
from raygraph.store.signal import DAY

Key = list[str]  # of an edge type

_MOST_WAYS, _MOST_NUMBERS, _MOST_SHARES, _MOST_LOOKS = 12, 8, 8, 3
_MOST_OWN, _MOST_OF_A_PARENT = 256, 32
_SPANS = (0.5, 1, 2, 4, 8, 32)  # in the usual time between a node's targets
_TARGETS_FOR_THE_SPANS = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Way:
    """From a target's node to rows: maybe `up` to a row that it refers to, and then `down`.

    Attributes:
        numbers: The rows' features that are summed, in their input's units.
        shares: Others, which are averaged.
        looks: For references of the rows, the features that are averaged of what they refer to.
        edge_numbers: The columns of the last edges that are summed.
    """

    up: Key | None
    down: list[Key]
    numbers: list[int]
    shares: list[int]
    looks: list[tuple[Key, list[int]]]
    edge_numbers: list[str]

    @property
    def num_sums(self) -> int:
        return len(self.numbers) + len(self.edge_numbers)

    @property
    def num_shares(self) -> int:
        return len(self.shares) + sum(len(columns) for _, columns in self.looks)


@dataclass(frozen=True, kw_only=True)
class History:
    """It is stored with the run.

    Attributes:
        own, parents: The features that are read of the node, and of those that it refers to.
        day: Its length, if the times are dates.
        labels, delay: The columns of the node's earlier labels, and how long until one is known.
    """

    own: list[int]
    parents: list[tuple[Key, list[int]]]
    ways: list[Way]
    spans: list[float]
    day: float | None
    labels: LabelColumns | None
    delay: float | None

    @classmethod
    def of(cls, store: GraphStore, delay: float | None) -> "History":
        kind, training = asked_type(store), store.labelled(store.nodes, "train")
        parents = _parents(store, kind)
        ways = [_way(store, None, down) for down in _downs(store, kind)]
        for up in parents:
            downs = (down for down in _downs(store, store.node_type(up.src)) if len(down) == 1)
            ways += [_way(store, up, down) for down in downs]
        return cls(
            own=_columns(store, kind, _MOST_OWN),
            parents=_looks(store, parents, _MOST_OF_A_PARENT),
            ways=ways[:_MOST_WAYS],
            spans=_spans(store, training[-_TARGETS_FOR_THE_SPANS:]),
            day=DAY if store.time_unit == DATES else None,
            labels=None if delay is None else LabelColumns.of(store, training),
            delay=delay,
        )

    @classmethod
    def stored(cls, entry: Mapping[str, Any]) -> "History":
        labels = entry["labels"] and LabelColumns(**entry["labels"])
        return cls(**{**entry, "ways": [Way(**way) for way in entry["ways"]], "labels": labels})

    @property
    def width(self) -> int:
        width = len(self.own) + 1 + sum(len(columns) for _, columns in self.parents)
        width += sum(self.width_of(way.num_sums, way.num_shares) for way in self.ways)
        return width + (self.width_of(0, len(self.labels.centres)) if self.labels else 0)

    def width_of(self, sums: int, shares: int) -> int:
        return (2 + sums) * (len(self.spans) + 2) + 3 * (sums + shares) + 3

    def check_applies_to(self, store: GraphStore) -> None:
        if self.labels is not None and not self.labels.are_in(store):
            raise InputError(
                f"The run reads each node's earlier labels, and {store.location} has none of "
                "those. Import the earlier targets too, with their labels."
            )


def asked_type(store: GraphStore) -> NodeType:
    return store.node_type(store.edges_into(store.nodes)[0].src)


def encoders_by_column(store: GraphStore, kind: NodeType) -> dict[int, Encoder]:
    """By the first of their features. Plain numbers have none."""
    encoders = from_bytes(stored) if (stored := store.encoders(kind)) else []
    return dict(
        zip(np.cumsum([0, *(each.width for each in encoders)]).tolist(), encoders, strict=False)
    )


def _is_reference(store: GraphStore, edges: EdgeType) -> bool:
    """Whether it leads from the rows of one table to those that they name."""
    is_own = edges.reverse_of is None and edges.src != edges.dst and edges.dst != store.asked
    return is_own and not store.roles(edges)


def _parents(store: GraphStore, kind: NodeType) -> list[EdgeType]:
    references = {(e.dst, e.name, e.src) for e in store.edge_types if _is_reference(store, e)}
    return [e for e in store.edges_into(kind) if (e.src, e.reverse_of, e.dst) in references]


def _downs(store: GraphStore, kind: NodeType) -> Iterator[list[EdgeType]]:
    parents = _parents(store, kind)
    firsts = [edges for edges in store.edges_into(kind) if edges not in parents]
    yield from ([edges] for edges in firsts)
    for first in (edges for edges in firsts if _is_reference(store, edges)):
        seconds = store.edges_into(store.node_type(first.src))
        yield from ([first, edges] for edges in seconds if _is_reference(store, edges))


def _way(store: GraphStore, up: EdgeType | None, down: list[EdgeType]) -> Way:
    last, kind = down[-1], store.node_type(down[-1].src)
    columns, encoders = _columns(store, kind, _MOST_OWN), encoders_by_column(store, kind)
    kinds = {at: each.kind for at, each in encoders.items()}
    numbers = [at for at in columns if not kinds or kinds.get(at) in ("number", "plain")]
    numbers = numbers[:_MOST_NUMBERS]
    others = [edges for edges in _parents(store, kind) if edges.reverse_of != last.name]
    times = store.roles(last).get("times", {})
    of_edges = [a.name for a in last.attributes if not (a.categorical or a.shape or a.name == TIME)]
    return Way(
        up=None if up is None else list(up.key),
        down=[list(edges.key) for edges in down],
        numbers=numbers,
        shares=[at for at in columns if at not in numbers][:_MOST_SHARES],
        looks=_looks(store, others, _MOST_SHARES)[:_MOST_LOOKS],
        edge_numbers=[name for name in of_edges if name not in times][:_MOST_NUMBERS],
    )


def _looks(store: GraphStore, parents: list[EdgeType], most: int) -> list[tuple[Key, list[int]]]:
    found = ((list(e.key), _columns(store, store.node_type(e.src), most)) for e in parents)
    return [(key, columns) for key, columns in found if columns]


def _columns(store: GraphStore, kind: NodeType, most: int) -> list[int]:
    """The first feature of each of its input's columns, then the second of each, and so on."""
    if (features := kind.attribute(FEATURES)) is None:
        return []
    own = [range(at, at + each.width) for at, each in encoders_by_column(store, kind).items()]
    places = chain(*zip_longest(*own), range(own[-1].stop if own else 0, features.width))
    return list(islice((place for place in places if place is not None), most))


def _spans(store: GraphStore, targets: np.ndarray) -> list[float]:
    start, end = training_period(store)
    nodes = store.incoming(store.edges_into(store.nodes)[0]).indices[targets]
    times = store.times(store.nodes)[targets].astype(np.float64)
    order, period = np.lexsort((times, nodes)), float(end - start) or 1.0
    gaps = np.diff(times[order])[np.diff(nodes[order]) == 0]
    usual = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else period / 64
    usual = store.roles(store.nodes).get("within") or usual
    return [usual * each for each in _SPANS if each <= 2 or usual * each < period]
