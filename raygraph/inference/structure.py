"""What its edges say of a node: how many there are each way, and their columns' statistics.

Every number is on a signed log scale, so that a network and a linear model can read it too.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raygraph.errors import InputError
from raygraph.inference.evidence import evidence_of
from raygraph.inference.history import history_of
from raygraph.inference.view import GraphView
from raygraph.models.signature import Signature
from raygraph.models.structure import EdgeReading
from raygraph.store.schema import EdgeKey, EdgeType, NodeType

# Of the latest graph in this process. Each takes a pass over all edges, and ends with a 0.
_out_degrees: dict[tuple[str, EdgeKey], np.ndarray] = {}


def structure_of(
    graph: GraphView, signature: Signature, kind: NodeType, nodes: np.ndarray
) -> np.ndarray:
    """float32, with the `structure_columns` for each of the ascending nodes."""
    by_key, readings = {e.key: e for e in graph.store.edge_types}, signature.readings or []
    read = [
        (reading, by_key[reading.key[0], reading.key[1], reading.key[2]]) for reading in readings
    ]
    parts = [np.empty((len(nodes), 0))]
    parts += [
        _into(graph, reading, edges, nodes) for reading, edges in read if edges.dst == kind.name
    ]
    parts += [
        _out_degree(graph, edges, nodes)[:, None]
        for reading, edges in read
        if edges.src == kind.name and reading.has_out_degree
    ]
    if signature.evidence is not None and kind.name == signature.node_type:
        parts.append(evidence_of(graph, signature.evidence, nodes))
    if signature.history is not None and kind.name == signature.node_type:
        parts.append(history_of(graph, signature.history, nodes))
    return on_a_log_scale(np.hstack(parts))


def on_a_log_scale(values: np.ndarray) -> np.ndarray:
    values = values.astype(np.float64)
    return (np.sign(values) * np.log1p(np.abs(values))).astype(np.float32)


def _into(graph: GraphView, reading: EdgeReading, edges: EdgeType, nodes: np.ndarray) -> np.ndarray:
    degree, sides = graph.in_degree(edges, nodes), 1 + reading.has_sides
    if len(reading.columns) == 1:
        return degree[:, None]
    is_reverse, is_mutual, columns = edge_columns(graph, reading, edges, nodes)
    groups = np.repeat(np.arange(len(nodes)) * sides, degree) + (is_reverse & reading.has_sides)
    if reading.has_sides:
        others, values = _other_ways(graph, reading, edges, nodes)
        groups = np.concatenate([groups, groups[is_mutual] ^ 1, others])
        columns = {k: np.concatenate([v, v[is_mutual], values[k]]) for k, v in columns.items()}
    count = len(nodes) * sides
    parts = [np.bincount(groups, minlength=count)[:, None]]
    for name, (centre, spread) in reading.numbers.items():
        scaled, is_known = (columns[name] - centre) / spread, np.isfinite(columns[name])
        parts.append(_statistics(groups[is_known], scaled[is_known], count, centre / spread))
    for name, kinds in reading.kinds.items():
        places = groups * (len(kinds) + 1) + columns[name] + 1
        parts.append(
            np.bincount(places, minlength=count * (len(kinds) + 1)).reshape(count, -1)[:, 1:]
        )
    return np.hstack(parts).reshape(len(nodes), -1)


def _statistics(groups: np.ndarray, values: np.ndarray, count: int, centre: float) -> np.ndarray:
    """The `STATISTICS` of each group's values, which are counted from `centre`. 0 without any."""
    sizes = np.bincount(groups, minlength=count)
    mean = np.bincount(groups, values, count) / sizes.clip(1)
    variance = np.bincount(groups, np.square(values - mean[groups]), count) / sizes.clip(1)
    least, greatest = np.full(count, np.inf), np.full(count, -np.inf)
    np.minimum.at(least, groups, values)
    np.maximum.at(greatest, groups, values)
    spread = np.sqrt(variance) * (least < greatest)
    found = np.stack([(mean + centre) * sizes, mean, spread, least, greatest], 1)
    return np.where(sizes[:, None] > 0, found, 0)


def edge_columns(
    graph: GraphView, reading: EdgeReading, edges: EdgeType, nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """For each edge into the nodes: whether it is a reverse, whether mutual, and its columns."""
    store, additions = graph.store, graph.additions
    ids, stored = graph.stored_edges(edges, nodes, [*reading.numbers, *reading.kinds])
    is_reverse, mutual = store.origin(edges)[1][ids], store.mutual(edges)
    is_mutual = np.zeros(len(ids), bool) if mutual is None else mutual[ids]
    columns = {name: stored[name].astype(np.float64) for name in reading.numbers}
    for name, kinds in reading.kinds.items():
        columns[name] = np.append(_places(store.categories(edges, name), kinds), -1)[stored[name]]
    if edges.key not in additions.edges:
        return is_reverse, is_mutual, columns
    are_reverses, joined = (
        additions.are_reverses[edges.key],
        partial(graph.with_added, edges, nodes),
    )
    new = _given_columns(reading, additions.edge_columns[edges.key], len(are_reverses))
    columns = {name: joined(values, new[name]) for name, values in columns.items()}
    return joined(is_reverse, are_reverses), joined(is_mutual, np.zeros_like(are_reverses)), columns


def _other_ways(
    graph: GraphView, reading: EdgeReading, edges: EdgeType, nodes: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The groups and columns of new rows that make an edge mutual, at each of their two ends."""
    (src, dst), given = graph.additions.other_ways.get(edges.key, (np.empty((2, 0), np.int64), {}))
    ends, columns = np.concatenate([dst, src]), _given_columns(reading, given, len(src))
    groups, is_own = (
        2 * nodes.searchsorted(ends) + np.repeat([0, 1], len(src)),
        np.isin(ends, nodes),
    )
    return groups[is_own], {name: np.tile(values, 2)[is_own] for name, values in columns.items()}


def _given_columns(
    reading: EdgeReading, given: Mapping[str, pa.Array], count: int
) -> dict[str, np.ndarray]:
    """Of new edges, which may lack any: their numbers, and their kinds' places."""
    gaps = pa.nulls(count)
    numbers = {name: _numbers(given.get(name, gaps), name) for name in reading.numbers}
    return numbers | {k: _places(given.get(k, gaps), kinds) for k, kinds in reading.kinds.items()}


def _places(values: pa.Array, kinds: list[str]) -> np.ndarray:
    """-1 for none, or for an unknown one."""
    places = pc.index_in(values.cast(pa.string()), pa.array(kinds, pa.string()))
    return places.fill_null(-1).to_numpy().astype(np.int64)


def _numbers(values: pa.Array, name: str) -> np.ndarray:
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        raise InputError(f'The new edges have strings in "{name}", where the graph has numbers.')
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _out_degree(graph: GraphView, edges: EdgeType, nodes: np.ndarray) -> np.ndarray:
    key = graph.store.fingerprint, edges.key
    if (stored := _out_degrees.get(key)) is None:
        if any(other[0] != key[0] for other in list(_out_degrees)):
            _out_degrees.clear()
        count = graph.store.node_type(edges.src).count
        stored = _out_degrees[key] = graph.store.incoming(edges).column_counts(count + 1)
    added = np.sort(graph.additions.edges.get(edges.key, np.empty((2, 0)))[0])
    new = added.searchsorted(nodes, "right") - added.searchsorted(nodes)
    gone = graph.store.incoming(edges).indices[
        np.unique(graph.additions.removed.get(edges.key, nodes[:0]))
    ]
    gone.sort()
    return (
        stored.take(nodes, mode="clip")
        + new
        - (gone.searchsorted(nodes, "right") - gone.searchsorted(nodes))
    )
