"""What can be computed one layer at a time, over the whole graph or near a few nodes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from raygraph.store.schema import EdgeType, NodeType

if TYPE_CHECKING:
    from torch import Tensor


class Tables(Protocol):
    def gather(self, name: str, count: int, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A matrix and each id's row in it, from a table that has `count` rows in all."""


class Block(NamedTuple):
    nodes: np.ndarray
    values: "Tensor"
    inputs: "Tensor"  # what the layer was given for these nodes, which may be a mapped file


class Layered(Protocol):
    """A network's `Forward`, or the trees' `Aggregates`. Depth 0 is the inputs."""

    @property
    def depth(self) -> int: ...

    @property
    def types(self) -> list[list[NodeType]]:
        """For each depth, the node types that have values. The last has the predicted one alone."""

    def edges_into(self, depth: int, kind: NodeType) -> list[EdgeType]: ...

    def blocks(
        self, depth: int, kind: NodeType, nodes: np.ndarray, tables: Tables
    ) -> Iterator[Block]:
        """The nodes' values at that depth. `tables` has what `to_keep` gave at the one before."""

    def to_keep(self, depth: int, kind: NodeType, block: Block) -> dict[str, np.ndarray]:
        """By table, the rows that the next layer needs of these nodes."""
