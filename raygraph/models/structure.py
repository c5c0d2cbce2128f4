"""Which of its edges' counts and columns describe a node. It needs no torch.

`inference/structure.py` computes those numbers.
"""

from dataclasses import dataclass

import numpy as np

from raygraph.errors import InputError
from raygraph.store.graph import GraphStore
from raygraph.store.schema import EdgeType

STATISTICS = ("sum", "mean", "spread", "least", "greatest")

_MOST_COLUMNS, _MOST_KINDS, _SAMPLE = 8, 32, 1 << 16
# Where a store does not say which edges were mutual, merging many of them has made directions up.
_LEAST_SHARE_OF_ROWS_KEPT = 0.75


@dataclass(frozen=True, kw_only=True)
class EdgeReading:
    """How the edges of one type are summed up for the node that they go into.

    Attributes:
        has_sides: Whether the input's edges and their added reverses are summed up apart. An edge
            that the input has both ways counts on both sides.
        has_out_degree: Whether the sources count these edges too, since they get no reverses.
        numbers: For each column of numbers, its usual value and its spread.
        kinds: For each column with a few different strings, those strings.
    """

    key: list[str]
    has_sides: bool
    has_out_degree: bool
    numbers: dict[str, list[float]]
    kinds: dict[str, list[str]]

    @classmethod
    def of(cls, store: GraphStore, edges: EdgeType) -> "EdgeReading":
        numbers, kinds = {}, {}
        for attribute in [each for each in edges.attributes if not each.shape][:_MOST_COLUMNS]:
            name = attribute.name
            if attribute.categorical:
                if len(values := store.categories(edges, name)) <= _MOST_KINDS:
                    kinds[name] = values.to_pylist()
            elif attribute.storage.name == attribute.dtype:
                numbers[name] = _centre_and_spread(store, edges, name)
        return cls(
            key=list(edges.key),
            has_sides=_has_sides(store, edges),
            has_out_degree=store.directed,
            numbers=numbers,
            kinds=kinds,
        )

    @property
    def columns(self) -> list[str | None]:
        """For each number that it gives, the edges' column. None stands for a count of edges."""
        names: list[str | None] = [None, *(name for name in self.numbers for _ in STATISTICS)]
        names += [name for name, values in self.kinds.items() for _ in values]
        return names * (1 + self.has_sides)

    def check_applies_to(self, store: GraphStore) -> None:
        edges = next(edges for edges in store.edge_types if list(edges.key) == self.key)
        for name in [*self.numbers, *self.kinds]:
            attribute, are_strings = edges.attribute(name), name in self.kinds
            if attribute is None or attribute.shape or attribute.categorical != are_strings:
                values = "strings" if are_strings else "numbers"
                raise InputError(
                    f'The run needs the edges\' "{name}" as {values}, which {store.location} '
                    "lacks. Import it with that column."
                )


def structure_columns(readings: list[EdgeReading], node_type: str) -> list[str | None]:
    """The `columns` of the edge types into that node type, then any counts of those out of it."""
    into = [name for each in readings if each.key[2] == node_type for name in each.columns]
    return into + [None for each in readings if each.key[0] == node_type and each.has_out_degree]


def _has_sides(store: GraphStore, edges: EdgeType) -> bool:
    if edges.src != edges.dst or not edges.count:
        return False
    if store.mutual(edges) is not None:
        return True
    rows, is_reverse = store.origin(edges)
    given = edges.count - np.count_nonzero(is_reverse)
    return bool(edges.count > given >= _LEAST_SHARE_OF_ROWS_KEPT * (int(rows.max()) + 1))


def _centre_and_spread(store: GraphStore, edges: EdgeType, name: str) -> list[float]:
    ids = np.arange(0, edges.count, max(edges.count // _SAMPLE, 1))
    owners = store.owners(edges, ids)
    parts = [store.read(k, edges, name, ids[owners == k]) for k in range(store.num_partitions)]
    values = np.sort(np.concatenate(parts).astype(np.float64))
    if not len(values := values[np.isfinite(values)]):
        return [0.0, 1.0]
    centre = float(np.median(values))
    return [centre, float(np.abs(values - centre).mean()) or 1.0]
