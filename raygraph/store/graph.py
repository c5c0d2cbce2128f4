"""Reading a graph store."""

from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from raygraph.errors import RaygraphError
from raygraph.kernels.csr import CSR, Topology
from raygraph.store.arrays import read_array, read_values
from raygraph.store.location import Location
from raygraph.store.manifest import digest_of
from raygraph.store.schema import (
    GRAPH_FORMAT,
    EdgeType,
    NodeType,
    RowType,
    is_labelled,
    parse_edge_type,
    parse_node_type,
)

Type = TypeVar("Type", bound=RowType)


class GraphStore:
    """An opened store. Arrays are read-only, mapped on first use, and left out of a pickle."""

    def __init__(self, location: Location) -> None:
        manifest = GRAPH_FORMAT.read(location)
        self.location = location
        self.fingerprint: str = manifest.pop("fingerprint", "")
        self.num_bytes: int = sum(manifest.pop("files").values())
        del manifest["format"], manifest["version"]
        if digest_of(manifest) != self.fingerprint:
            raise GRAPH_FORMAT.damaged(location, "its manifest does not match its fingerprint")
        self.num_partitions: int = manifest["num_partitions"]
        self.directed: bool = manifest["directed"]
        self.node_types = [parse_node_type(entry) for entry in manifest["node_types"]]
        self.edge_types = [parse_edge_type(entry) for entry in manifest["edge_types"]]
        self._digests: dict[str, str] = manifest["digests"]
        self._mapped: dict[str, np.ndarray] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_mapped": {}}

    @property
    def nodes(self) -> NodeType:
        """The one node type of a homogeneous graph."""
        return self._only(self.node_types, "node")

    @property
    def edges(self) -> EdgeType:
        """The one edge type of a homogeneous graph."""
        return self._only(self.edge_types, "edge")

    @property
    def topology_digest(self) -> str:
        return digest_of([self._digests[file] for file in _csr_files(self.edges.folder)])

    def topology(self) -> Topology:
        incoming = self._csr(self.edges.folder)
        return Topology(incoming, self._csr("symmetric") if self.directed else incoming)

    def ids(self, nodes: NodeType) -> pa.Array:
        return self._values(f"{nodes.folder}/ids.arrow")

    def target(self, nodes: NodeType) -> np.ndarray | None:
        return self._array(f"{nodes.folder}/target.arrow") if nodes.target else None

    def classes(self, nodes: NodeType) -> pa.Array | None:
        if nodes.target is None or not nodes.target.categorical:
            return None
        return self._values(f"{nodes.folder}/classes.arrow")

    def split(self, nodes: NodeType, name: str) -> np.ndarray:
        """The split's nodes in ascending order, with or without a label."""
        if name not in nodes.splits:
            return np.empty(0, np.int64)
        return self._array(f"{nodes.folder}/splits/{name}.arrow")

    def labelled(self, nodes: NodeType, name: str) -> np.ndarray:
        members, target = self.split(nodes, name), self.target(nodes)
        if target is None or nodes.target is None:
            return members[:0]
        return members[is_labelled(target[members], categorical=nodes.target.categorical)]

    def origin(self, edges: EdgeType) -> tuple[np.ndarray, np.ndarray]:
        """For each edge, the input row that it came from, and whether it is that row's reverse."""
        folder = edges.folder
        return self._array(f"{folder}/origin.arrow"), self._array(f"{folder}/reversed.arrow")

    def placement(self, rows: RowType) -> tuple[np.ndarray, np.ndarray]:
        """For each row of a type, its partition and its place in that partition's shards."""
        folder = rows.folder
        return self._array(f"{folder}/partition.arrow"), self._array(f"{folder}/place.arrow")

    def shard(self, rows: RowType, name: str, partition: int) -> np.ndarray:
        return self._array(rows.shard_file(name, partition))

    def categories(self, rows: RowType, name: str) -> pa.Array:
        return self._values(rows.categories_file(name))

    def _only(self, types: list[Type], kind: str) -> Type:
        if len(types) != 1:
            raise RaygraphError(
                f"{self.location} has {len(types)} {kind} types, and this needs exactly one."
            )
        return types[0]

    def _csr(self, folder: str) -> CSR:
        return CSR(*(self._array(file) for file in _csr_files(folder)))

    def _array(self, file: str) -> np.ndarray:
        if file not in self._mapped:
            self._mapped[file] = read_array(self.location / file, self._digests[file])
        return self._mapped[file]

    def _values(self, file: str) -> pa.Array:
        return read_values(self.location / file, self._digests[file])


def _csr_files(folder: str) -> tuple[str, str]:
    return f"{folder}/indptr.arrow", f"{folder}/indices.arrow"
