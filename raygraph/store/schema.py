"""What a graph store's manifest says about its nodes and edges. See docs/formats.md."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from raygraph.store.manifest import Format

SOURCES = "sources.json"  # a stamp of the files that the store was imported from
GRAPH_FORMAT = Format(
    name="raygraph.graph",
    version=3,
    noun="graph store",
    remedy="import the graph again",
    derived=rf"{SOURCES}|plans/[0-9a-f]+/(manifest\.json|batches\.arrow)",
)

FEATURES = "x"
TARGET = "y"
SPLITS = ("train", "val", "test")
SPLIT_SPELLINGS = {name: name for name in SPLITS} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "testing": "test",
}
UNLABELLED = -1
# The attribute that says when a row appeared has this name, and one of these as its `task`.
TIME, DATES, NUMBERS = "time", "dates", "numbers"
ASKED = "asked"  # the edge to each target from the node that it asks about
PART_OF = "part of"  # the edge from each node to its graph
ENDS = ("src of", "dst of")  # the edges to each labelled row from its two ends
# The types of a homogeneous graph.
PLAIN_NODES, PLAIN_EDGES = "node", ("node", "to", "node")

EdgeKey = tuple[str, str, str]
# How PyG's stores name a type: None and (None, None) in a homogeneous graph.
Group = str | EdgeKey | tuple[None, None] | None


@dataclass(frozen=True, kw_only=True)
class Attribute:
    """A named array with one row of `shape` for each node or edge of a type."""

    name: str
    dtype: str
    shape: list[int]
    columns: list[str] = field(default_factory=list)  # the input columns that it was made from
    categorical: bool = False  # whether values are places in a stored list, or -1 for none
    task: str | None = None  # of a target that is not categorical, or a time's unit

    def stored(self) -> dict[str, Any]:
        """The manifest's entry. The store's fingerprint covers it, so its keys are spelled out."""
        return {
            "name": self.name,
            "dtype": self.dtype,
            "shape": self.shape,
            "columns": self.columns,
            "categorical": self.categorical,
            "task": self.task,
        }

    @cached_property
    def storage(self) -> np.dtype:
        """Types that numpy lacks are held as their bits."""
        if self.dtype.startswith(("bfloat16", "float8")):
            return np.dtype(np.uint16 if self.dtype == "bfloat16" else np.uint8)
        return np.dtype(self.dtype)

    @property
    def source(self) -> str:
        """Its column in a table. A time is stored as `TIME`, whatever its column is called."""
        return self.columns[0] if self.name == TIME and self.task else self.name

    @property
    def width(self) -> int:
        """A row's last dimension."""
        return self.shape[-1] if self.shape else 1

    @property
    def row_bytes(self) -> int:
        return self.storage.itemsize * math.prod(self.shape)


@dataclass(frozen=True, kw_only=True)
class RowType:
    """A type of node or of edge. Its files are under `folder`."""

    name: str
    folder: str
    count: int
    attributes: list[Attribute] = field(default_factory=list)  # sharded over the partitions

    def stored(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "folder": self.folder,
            "count": self.count,
            "attributes": [attribute.stored() for attribute in self.attributes],
        }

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

    @property
    def key(self) -> str:
        return self.name

    def stored(self) -> dict[str, Any]:
        target = None if self.target is None else self.target.stored()
        return super().stored() | {"target": target, "splits": self.splits}


@dataclass(frozen=True, kw_only=True)
class EdgeType(RowType):
    src: str
    dst: str
    reverse_of: str | None = None  # the name of the type from `dst` to `src` that this mirrors

    @property
    def key(self) -> tuple[str, str, str]:
        return self.src, self.name, self.dst

    def stored(self) -> dict[str, Any]:
        return super().stored() | {"src": self.src, "dst": self.dst, "reverse_of": self.reverse_of}


def group_of(rows: RowType, *, typed: bool) -> Group:
    assert isinstance(rows, NodeType | EdgeType)
    return rows.key if typed else None if isinstance(rows, NodeType) else (None, None)


def row_type_of(group: Group, number: int, count: int, attributes: list[Attribute]) -> RowType:
    """The inverse of `group_of`."""
    common: dict[str, Any] = {"folder": str(number), "count": count, "attributes": attributes}
    if not isinstance(group, tuple):
        return NodeType(name=group or PLAIN_NODES, **common)
    src, name, dst = group if len(group) == 3 else PLAIN_EDGES
    return EdgeType(name=name, src=src, dst=dst, **common)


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
