"""What could have moved a prediction, and the graph without each of those causes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raygraph.importing.additions import Additions
from raygraph.importing.encoders.quantities import encode_quantity
from raygraph.importing.encoders.rows import QUANTITIES
from raygraph.importing.precision import widened
from raygraph.models.history import asked_type, encoders_by_column
from raygraph.store.graph import GraphStore
from raygraph.store.schema import FEATURES, PLAIN_NODES, TIME, EdgeKey, EdgeType, NodeType

_ROWS_FOR_A_MEDIAN = 1000


class Subjects(NamedTuple):
    """Those whose predictions are explained. For targets, the nodes that they ask about."""

    nodes: np.ndarray
    ids: pa.Array
    times: np.ndarray | None = None

    def one(self, place: int) -> "Subjects":
        own = slice(place, place + 1)
        return Subjects(
            self.nodes[own], self.ids[own], None if self.times is None else self.times[own]
        )


@dataclass
class Without:
    """What some causes take from a store, until `additions` makes a graph's changes of it."""

    store: GraphStore
    removed: dict[EdgeKey, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    blanks: dict[str, list[tuple[np.ndarray, slice, np.ndarray]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    strangers: list[tuple[EdgeType, int]] = field(default_factory=list)  # an end, and its edge

    def additions(self) -> Additions:
        store = self.store
        changes = Additions(removed={key: np.concatenate(ids) for key, ids in self.removed.items()})
        for name, blanks in self.blanks.items():
            nodes = np.unique(np.concatenate([own for own, _, _ in blanks]))
            rows = _features(store, store.node_type(name), nodes)
            for own, columns, values in blanks:
                rows[nodes.searchsorted(own), columns] = values
            changes.features[name] = nodes, rows
        for end, edge in self.strangers:  # A new node with the same features takes its place.
            kind = store.node_type(end.src)
            changes.new_ids[kind.name] = pa.array(["a stranger"])
            changes.removed[end.key], changes.edges[end.key] = (
                np.array([edge]),
                np.array([[kind.count], [edge]]),
            )
            changes.are_reverses[end.key], changes.edge_columns[end.key] = np.zeros(1, bool), {}
            if kind.attribute(FEATURES):
                rows = _features(store, kind, store.incoming(end).indices[[edge]])
                changes.features[kind.name] = np.array([kind.count]), rows
        return changes


class Cause(NamedTuple):
    name: str
    take: Callable[[Without], None]
    parts: Sequence["Cause"] = ()  # the values of a vector


class Causes(NamedTuple):
    """`wholes` are neighbours too, but are never taken away together."""

    columns: list[Cause]
    neighbours: list[Cause]
    wholes: Sequence[Cause] = ()


def causes_of_nodes(store: GraphStore, subjects: Subjects) -> Causes:
    kind, node = store.nodes, int(subjects.nodes[0])
    neighbours = [
        Cause(name, partial(_cut, kind, node, other, [neighbour]))
        for other, nodes in _neighbours(store, kind, subjects.nodes[:1])
        for name, neighbour in zip(_names(store, other, nodes), nodes.tolist(), strict=True)
        if (other, neighbour) != (kind, node)
    ]
    return Causes(_columns(store, kind, subjects.nodes, ""), neighbours)


def causes_of_graphs(store: GraphStore, subjects: Subjects) -> Causes:
    """A graph's neighbours are its nodes."""
    kind, (part_of,) = store.node_type(PLAIN_NODES), store.edges_into(store.nodes)

    def remove(node: int, without: Without) -> None:
        _cut(store.nodes, int(subjects.nodes[0]), kind, [node], without)
        for _, others in _neighbours(store, kind, np.array([node])):
            _cut(kind, node, kind, others, without)

    members = store.incoming(part_of).entries_of(subjects.nodes)
    names = zip(store.ids(kind).take(members).to_pylist(), members.tolist(), strict=True)
    columns = _columns(store, store.nodes, subjects.nodes, "") + _columns(
        store, kind, members, "nodes."
    )
    return Causes(columns, [Cause(str(name), partial(remove, node)) for name, node in names])


def causes_of_edges(store: GraphStore, subjects: Subjects) -> Causes:
    """An edge's neighbours are its two ends, with all that is known of them but their columns."""
    columns, ends, edge = (
        _columns(store, store.nodes, subjects.nodes, ""),
        [],
        int(subjects.nodes[0]),
    )

    def replace(end: EdgeType, without: Without) -> None:
        without.strangers.append((end, edge))

    for role, end in zip(("src", "dst"), store.edges_into(store.nodes), strict=True):
        kind, nodes = store.node_type(end.src), store.incoming(end).indices[subjects.nodes]
        name = store.roles(store.nodes)[role]
        columns += _columns(store, kind, nodes, f"{name}.")
        ends.append(Cause(f"{name}:{store.ids(kind)[int(nodes[0])]}", partial(replace, end)))
    return Causes(columns, [], ends)


def causes_of_targets(store: GraphStore, subjects: Subjects) -> Causes:
    """The rows of each table count singly, by their columns, and as a whole."""
    assert subjects.times is not None
    kind, node = asked_type(store), int(subjects.nodes[0])
    columns, neighbours, wholes = _columns(store, kind, subjects.nodes, ""), [], []
    for other, rows in _neighbours(store, kind, subjects.nodes):
        if store.is_timed(other):
            rows = rows[store.values_at(other, TIME, rows) <= subjects.times.max()]
        rows = rows[(rows != node) | (other != kind)]
        columns += _columns(store, other, rows, f"{other.name}.")
        named = zip(_names(store, other, rows), rows.tolist(), strict=True)
        neighbours += [Cause(name, partial(_cut, kind, node, other, [row])) for name, row in named]
        wholes += [Cause(other.name, partial(_cut, kind, node, other, rows))] * (len(rows) > 1)
    return Causes(columns, neighbours, wholes)


def _neighbours(
    store: GraphStore, kind: NodeType, nodes: np.ndarray
) -> Iterator[tuple[NodeType, np.ndarray]]:
    for other in store.node_types:
        senders = [
            store.incoming(e).entries_of(nodes)
            for e in store.edges_into(kind)
            if e.src == other.name
        ]
        if senders:
            yield other, np.unique(np.concatenate(senders)).astype(np.int64)


def _names(store: GraphStore, kind: NodeType, nodes: np.ndarray) -> list[str]:
    prefix = f"{kind.name}:" * store.typed
    return [f"{prefix}{name}" for name in store.ids(kind).take(nodes).to_pylist()]


def _cut(
    kind: NodeType, node: int, other: NodeType, others: Sequence[int] | np.ndarray, without: Without
) -> None:
    """All edges between the node and those others, either way."""
    theirs = np.asarray(others, np.int64)
    own = np.full(len(theirs), node)
    for edges in without.store.edge_types:
        incoming = without.store.incoming(edges)
        for ends, src, dst in (
            ((other.name, kind.name), theirs, own),
            ((kind.name, other.name), own, theirs),
        ):
            if (edges.src, edges.dst) == ends and len(theirs):
                spans = zip(incoming.search(dst, src), incoming.search(dst, src + 1), strict=True)
                without.removed[edges.key] += [np.arange(*span) for span in spans]


def _features(store: GraphStore, kind: NodeType, nodes: np.ndarray) -> np.ndarray:
    (attribute,) = (each for each in kind.attributes if each.name == FEATURES)
    return widened(store.values_at(kind, FEATURES, nodes), attribute.dtype).astype(np.float32)


def _columns(store: GraphStore, kind: NodeType, nodes: np.ndarray, prefix: str) -> list[Cause]:
    """Those that are not blank already. An encoded cell is emptied, and a plain one made usual."""
    if (attribute := kind.attribute(FEATURES)) is None or not len(nodes):
        return []
    sample = np.arange(0, kind.count, kind.count // _ROWS_FOR_A_MEDIAN + 1)
    blank, spans, end = np.median(_features(store, kind, sample), 0), [], 0
    for start, encoder in encoders_by_column(store, kind).items():
        spans.append(
            (
                encoder.column,
                own := slice(start, end := start + encoder.width),
                encoder.kind == "plain",
            )
        )
        if encoder.kind in QUANTITIES:
            blank[own] = encode_quantity(encoder, np.array([np.nan]))[0]
        elif encoder.kind != "plain":
            blank[own] = 0
    rest = attribute.columns[len(spans) :] or [FEATURES]
    if len(rest) == attribute.width - end:
        spans += [(name, slice(at, at + 1), True) for at, name in enumerate(rest, end)]
    elif end < attribute.width:
        spans.append((", ".join(rest), slice(end, attribute.width), True))
    differs = (_features(store, kind, nodes) != blank).any(0)

    def take(columns: slice, without: Without) -> None:
        without.blanks[kind.name].append((nodes, columns, blank[columns]))

    causes = []
    for name, columns, is_plain in spans:
        places = np.flatnonzero(differs[columns]).tolist()
        ones = [(at, slice(columns.start + at, columns.start + at + 1)) for at in places]
        is_vector = is_plain and columns.stop - columns.start > 1
        parts = [
            Cause(f"{prefix}{name}[{at}]", partial(take, one)) for at, one in ones if is_vector
        ]
        causes += [Cause(prefix + name, partial(take, columns), parts)] * bool(places)
    return causes
