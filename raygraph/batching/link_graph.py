"""The graph that links are scored with, at one stage of the link task.

A link is a pair of nodes, however many edges repeat it. Messages pass along one graph of all node
and edge types, in both directions.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from raygraph.kernels.csr import CSR
from raygraph.store.columns import ranges
from raygraph.store.graph import GraphStore
from raygraph.store.schema import NodeType

STAGES = ("val", "test", "all")  # Each sees the splits before it. Training has the first's graph.

_LINKS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Stage:
    """`known` and `wanted` have a row of destinations for each source, numbered in their types.

    Attributes:
        context: The neighbours of all nodes, which are numbered one type after another.
        is_present: For each of those, whether it has appeared yet. One that has not has no edges.
        popularity: For each destination, its known links.
        ages: With times, for each known link the share of edges that are later than its last.
    """

    context: CSR
    is_present: np.ndarray
    known: CSR
    wanted: CSR
    popularity: np.ndarray
    ages: np.ndarray | None = None

    @cached_property
    def places(self) -> np.ndarray:
        """Each present node's number among those."""
        return (self.is_present.cumsum() - 1).astype(self.context.indices.dtype)

    def whole(self) -> tuple[np.ndarray, CSR]:
        """The present nodes, and the context in their numbering."""
        nodes, context = np.flatnonzero(self.is_present), self.context
        if len(nodes) == context.num_rows:
            return nodes, context
        indptr = np.append(context.indptr[nodes], context.indptr[-1])
        return nodes, CSR(indptr, self.places[context.indices])

    def of_type(self, store: GraphStore, nodes: NodeType) -> np.ndarray:
        """That type's part of `is_present`."""
        return self.is_present[store.offset(nodes) :][: nodes.count]

    def recent_popularity(self, half_life: float | None) -> np.ndarray:
        """With the same total, but a link counts half for each `half_life` of its age."""
        if half_life is None or self.ages is None or not len(self.ages):
            return self.popularity
        total = np.zeros(count := len(self.popularity))
        for low, high in ranges(0, len(self.ages), max(count, _LINKS_AT_ONCE)):
            weights = 0.5 ** (self.ages[low:high] / half_life)
            total += np.bincount(self.known.indices[low:high], weights, count)
        return total * (len(self.ages) / total.sum())
