"""The weights and kinds of edges, as a stock model reads them. It needs no torch."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from raygraph.errors import InputError
from raygraph.store.columns import ranges
from raygraph.store.graph import GraphStore
from raygraph.store.schema import Attribute, EdgeKey, EdgeType

if TYPE_CHECKING:
    from raygraph.models.signature import Signature


_MOST_KINDS = 256


class EdgeValues(NamedTuple):
    """For each edge: float32, and int64 from 1 with 0 for no kind or an unknown one."""

    weights: np.ndarray
    kinds: np.ndarray


class EdgeInputs:
    """`store` is the graph that is read, if that may not be the one that was trained on."""

    def __init__(self, signature: "Signature", store: GraphStore | None = None) -> None:
        self._weight, self._kind = signature.edge_weight, signature.edge_kind
        self.columns = signature.edge_columns
        keys = signature.edge_keys
        self._kinds = dict(zip(keys, signature.edge_kinds or [[]] * len(keys), strict=True))
        # For a column of strings, the kind of each stored place. The last is that of -1.
        self._of_places = {
            key: np.append(np.arange(1, len(kinds) + 1), 0)
            for key, kinds in self._kinds.items()
            if kinds and isinstance(kinds[0], str)
        }
        for edges in store.edge_types if store else ():
            if store and self._kind and edges.key in self._of_places:
                names = store.categories(edges, self._kind)
                self._of_places[edges.key] = np.append(self._numbered(edges.key, names), 0)

    def count_kinds(self, key: EdgeKey) -> int:
        return len(self._kinds[key])

    def of(self, key: EdgeKey, columns: Mapping[Any, Any], count: int) -> EdgeValues:
        """`columns` has stored rows as arrays, or a table's own values as Arrow's."""
        weights, kinds = columns.get(self._weight), columns.get(self._kind)
        if weights is None:
            weights = np.ones(count)
        elif isinstance(weights, pa.Array):
            weights = _checked_weights(weights, f'"{self._weight}" in the new edges')
        if kinds is None:
            kinds = np.zeros(count, np.int64)
        elif key in self._of_places and not isinstance(kinds, pa.Array):
            kinds = self._of_places[key][kinds]
        else:
            kinds = self._numbered(key, pa.array(kinds))
        return EdgeValues(weights.astype(np.float32), kinds)

    def _numbered(self, key: EdgeKey, values: pa.Array) -> np.ndarray:
        known = {kind: number for number, kind in enumerate(self._kinds[key], start=1)}
        encoded = (
            values.cast(pa.string()) if key in self._of_places else values
        ).dictionary_encode()
        numbers = [known.get(value, 0) for value in encoded.dictionary.to_pylist()]
        return np.array([*numbers, 0])[encoded.indices.fill_null(-1).to_numpy()]


def check_weights(store: GraphStore, name: str) -> None:
    for edges, attribute in _having(store, name, "--edge-weight"):
        if attribute.categorical:
            raise InputError(f'"{name}" holds strings, which --edge-kind takes, and no weights.')
        for chunk in _chunks(store, edges, name):
            _checked_weights(pa.array(chunk), f'"{name}" in {store.location}')


def kinds_in(store: GraphStore, name: str) -> list[list[Any]]:
    """Each edge type's distinct values, ascending."""
    kinds: dict[EdgeKey, list[Any]] = {edges.key: [] for edges in store.edge_types}
    for edges, attribute in _having(store, name, "--edge-kind"):
        found: Any = store.categories(edges, name) if attribute.categorical else np.empty(0)
        for chunk in () if attribute.categorical else _chunks(store, edges, name):
            found = np.union1d(found, chunk[chunk == chunk])[: _MOST_KINDS + 1]
        if len(found) > _MOST_KINDS:
            raise InputError(
                f'"{name}" has more than {_MOST_KINDS} different values, which is too many for '
                "--edge-kind. Group the rare ones, or see --edge-weight."
            )
        kinds[edges.key] = found.tolist()
    return list(kinds.values())


def check_kinds(store: GraphStore, name: str, known: Mapping[EdgeKey, list[Any]]) -> None:
    """For another graph than the one with the `known` kinds."""
    for edges in store.edge_types:
        kinds, attribute = known[edges.key], edges.attribute(name)
        are_strings = bool(kinds) and isinstance(kinds[0], str)
        if kinds and (attribute is None or attribute.categorical != are_strings):
            raise InputError(
                f'The run needs the edges\' "{name}" as {"strings" if are_strings else "numbers"}, '
                f"which {store.location} lacks. Import it with that column."
            )


def _having(store: GraphStore, name: str, flag: str) -> list[tuple[EdgeType, Attribute]]:
    found = [(edges, each) for edges in store.edge_types if (each := edges.attribute(name))]
    if not found:
        names = sorted({each.name for edges in store.edge_types for each in edges.attributes})
        raise InputError(
            f'The edges of {store.location} have no column "{name}" for {flag}. They have '
            f"{names or 'none'}."
        )
    if any(attribute.shape for _, attribute in found):
        raise InputError(f'"{name}" has a list for each edge, and {flag} takes a single value.')
    return found


def _chunks(store: GraphStore, edges: EdgeType, name: str) -> Iterator[np.ndarray]:
    for partition in range(store.num_partitions):
        shard = store.shard(edges, name, partition)
        yield from (shard[start:stop] for start, stop in ranges(0, len(shard)))


def _checked_weights(values: pa.Array, subject: str) -> np.ndarray:
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        raise InputError(f"The weights {subject} are not numbers.")
    weights = values.to_numpy(zero_copy_only=False).astype(np.float64)
    if len(wrong := weights[~((weights >= 0) & (weights <= np.finfo(np.float32).max))]):
        raise InputError(
            f"The weights {subject} must be finite and 0 or more, and one is "
            f"{'missing' if np.isnan(wrong[0]) else wrong[0]}. Mend the edge table."
        )
    return weights
