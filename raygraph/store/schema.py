"""What a graph store's manifest says about its nodes and edges. See docs/formats.md."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from raygraph.store.manifest import Format

GRAPH_FORMAT = Format(
    name="raygraph.graph",
    version=1,
    noun="graph store",
    remedy="import the graph again",
    derived=("plans",),
)

FEATURES = "x"
TARGET = "y"
SPLITS = ("train", "val", "test")
UNLABELLED = -1


@dataclass(frozen=True, kw_only=True)
class Attribute:
    """A named array with one row of `shape` for each node or edge of a type."""

    name: str
    dtype: str
    shape: list[int]
    columns: list[str]  # the input columns that it was made from
    categorical: bool = False  # whether values are places in a stored list, or -1 for none

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.shape)


@dataclass(frozen=True, kw_only=True)
class RowType:
    """A type of node or of edge. Its files are under `folder`."""

    name: str
    folder: str
    count: int
    attributes: list[Attribute] = field(default_factory=list)  # sharded over the partitions

    def attribute(self, name: str) -> Attribute | None:
        return next((attribute for attribute in self.attributes if attribute.name == name), None)

    def shard_file(self, name: str, partition: int) -> str:
        return f"{self.folder}/part-{partition:05}/{self._place(name)}.arrow"

    def categories_file(self, name: str) -> str:
        return f"{self.folder}/categories/{self._place(name)}.arrow"

    def _place(self, name: str) -> int:
        # Files go by number, because a column's name can be anything.
        return [attribute.name for attribute in self.attributes].index(name)


@dataclass(frozen=True, kw_only=True)
class NodeType(RowType):
    target: Attribute | None = None  # kept whole, since planning reads it
    splits: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class EdgeType(RowType):
    src: str
    dst: str


def parse_node_type(entry: dict[str, Any]) -> NodeType:
    parsed = _with_attributes(entry)
    parsed["target"] = entry["target"] and Attribute(**entry["target"])
    return NodeType(**parsed)


def parse_edge_type(entry: dict[str, Any]) -> EdgeType:
    return EdgeType(**_with_attributes(entry))


def _with_attributes(entry: dict[str, Any]) -> dict[str, Any]:
    return entry | {"attributes": [Attribute(**attribute) for attribute in entry["attributes"]]}


def is_labelled(target: np.ndarray, *, categorical: bool) -> np.ndarray:
    """For each row, whether it has a class, or else any value that is not NaN."""
    if categorical:
        return target != UNLABELLED
    return ~np.isnan(target).all(axis=tuple(range(1, target.ndim)))
