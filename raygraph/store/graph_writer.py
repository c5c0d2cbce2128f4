"""Writing a graph store. The caller decides what the graph is and where each row lives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph.kernels.csr import CSR, Topology, index_dtype
from raygraph.kernels.edges import bucket
from raygraph.store.arrays import write_array, write_values
from raygraph.store.columns import Column, write_shards
from raygraph.store.manifest import digest_of
from raygraph.store.schema import GRAPH_FORMAT, EdgeType, NodeType, RowType


@dataclass(frozen=True, kw_only=True)
class Nodes:
    name: str = "node"
    ids: pa.Array
    columns: Sequence[Column] = ()
    target: Column | None = None
    splits: Mapping[str, np.ndarray] | None = None  # None where the input does not say
    table: Mapping[str, Any] = field(default_factory=dict)  # how it was read, if from a table


@dataclass(frozen=True, kw_only=True)
class Edges:
    """Everything is in the order of `incoming`, whose rows are destinations."""

    name: str = "to"
    src: str = "node"
    dst: str = "node"
    reverse_of: str | None = None
    incoming: CSR
    origin: np.ndarray
    reversed: np.ndarray
    columns: Sequence[Column] = ()
    table: Mapping[str, Any] = field(default_factory=dict)


# Writes a column, by each row's partition, to each partition's file. Returns the files' digests.
WriteShards = Callable[[Column, np.ndarray, list[str]], list[str]]


class GraphWriter:
    """Fills an empty local folder. Add node types, then edge types, then call `finish`."""

    def __init__(
        self, folder: Path, num_partitions: int, elsewhere: WriteShards | None = None
    ) -> None:
        """`elsewhere` writes the columns that other processes can read."""
        self._folder, self._elsewhere = folder, elsewhere
        self._num_partitions = num_partitions
        self._node_types: list[NodeType] = []
        self._edge_types: list[EdgeType] = []
        self._partition_of: dict[str, np.ndarray] = {}
        self._digests: dict[str, str] = {}
        self._tables: dict[str, Mapping[str, Any]] = {}

    def add_nodes(self, nodes: Nodes, partition: np.ndarray) -> None:
        entry = NodeType(
            name=nodes.name,
            folder=f"nodes/{len(self._node_types)}",
            count=len(nodes.ids),
            attributes=[column.attribute for column in nodes.columns],
            target=nodes.target.attribute if nodes.target else None,
            splits=list(nodes.splits or {}),
        )
        self._node_types.append(entry)
        self._tables[entry.folder] = nodes.table
        self._partition_of[nodes.name] = partition.astype(np.int32)
        self._values(f"{entry.folder}/ids.arrow", nodes.ids)
        if nodes.target:
            self._array(f"{entry.folder}/target.arrow", nodes.target.values(entry.count))
            if nodes.target.categories is not None:
                self._values(f"{entry.folder}/classes.arrow", nodes.target.categories)
        for name, members in (nodes.splits or {}).items():
            self._array(f"{entry.folder}/splits/{name}.arrow", np.sort(members).astype(np.int64))
        self._shard(entry, self._partition_of[nodes.name], nodes.columns)

    def add_edges(self, edges: Edges) -> None:
        entry = EdgeType(
            name=edges.name,
            folder=f"edges/{len(self._edge_types)}",
            count=len(edges.origin),
            attributes=[column.attribute for column in edges.columns],
            src=edges.src,
            dst=edges.dst,
            reverse_of=edges.reverse_of,
        )
        self._edge_types.append(entry)
        self._tables[entry.folder] = edges.table
        self._csr(entry.folder, edges.incoming)
        self._array(f"{entry.folder}/origin.arrow", edges.origin)
        self._array(f"{entry.folder}/reversed.arrow", edges.reversed)
        if edges.columns:
            with_destination = np.repeat(
                self._partition_of[edges.dst], np.diff(edges.incoming.indptr)
            )
            self._shard(entry, with_destination, edges.columns)

    def finish(self, topology: Topology, files_elsewhere: Mapping[str, int] | None = None) -> None:
        directed = topology.symmetric is not topology.incoming
        if directed:
            self._csr("symmetric", topology.symmetric)
        if topology.edge_ids is not None:
            self._csr("union", topology.incoming)
            self._array("union/edges.arrow", topology.edge_ids)
        content = {
            "num_partitions": self._num_partitions,
            "directed": directed,
            "node_types": [entry.stored() for entry in self._node_types],
            "edge_types": [entry.stored() for entry in self._edge_types],
            "digests": self._digests,
        }
        manifest = {"fingerprint": digest_of(content), **content, "tables": self._tables}
        GRAPH_FORMAT.write(self._folder, manifest, files_elsewhere)

    def _shard(self, entry: RowType, partition: np.ndarray, columns: Sequence[Column]) -> None:
        members = bucket(partition, np.arange(entry.count), self._num_partitions)
        sizes = np.diff(members.indptr)
        place = np.empty(entry.count, index_dtype(entry.count))
        place[members.indices] = np.arange(entry.count) - np.repeat(members.indptr[:-1], sizes)
        self._array(f"{entry.folder}/partition.arrow", partition)
        self._array(f"{entry.folder}/place.arrow", place)
        for column in columns:
            if column.categories is not None:
                self._values(entry.categories_file(column.attribute.name), column.categories)
            files = [
                entry.shard_file(column.attribute.name, k) for k in range(self._num_partitions)
            ]
            self._digests |= zip(files, self._write_shards(column, partition, files), strict=True)

    def _write_shards(self, column: Column, owners: np.ndarray, files: list[str]) -> list[str]:
        if column.in_files and self._elsewhere is not None:
            return self._elsewhere(column, owners, files)
        return write_shards(
            column, owners, {k: self._folder / file for k, file in enumerate(files)}
        )

    def _csr(self, folder: str, graph: CSR) -> None:
        self._array(f"{folder}/indptr.arrow", graph.indptr)
        self._array(f"{folder}/indices.arrow", graph.indices)

    def _array(self, file: str, array: np.ndarray) -> None:
        self._digests[file] = write_array(self._folder / file, array)

    def _values(self, file: str, values: pa.Array) -> None:
        self._digests[file] = write_values(self._folder / file, values)
