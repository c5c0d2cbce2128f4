"""Writing a graph store. The caller decides what the graph is and where each row lives."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from raygraph.kernels.csr import CSR, Topology, index_dtype
from raygraph.kernels.edges import bucket
from raygraph.store.arrays import write_array, write_values
from raygraph.store.manifest import digest_of
from raygraph.store.schema import GRAPH_FORMAT, Attribute, EdgeType, NodeType, RowType


@dataclass(frozen=True)
class Column:
    """An attribute with its values, which come as consecutive pieces of rows."""

    attribute: Attribute
    pieces: Iterable[np.ndarray]
    categories: pa.Array | None = None

    @staticmethod
    def whole(
        name: str, values: np.ndarray, source: str, categories: pa.Array | None = None
    ) -> "Column":
        attribute = Attribute(
            name=name,
            dtype=values.dtype.name,
            shape=list(values.shape[1:]),
            columns=[source],
            categorical=categories is not None,
        )
        return Column(attribute, [values], categories)


@dataclass(frozen=True, kw_only=True)
class Nodes:
    name: str = "node"
    ids: pa.Array
    columns: Sequence[Column] = ()
    target: Column | None = None
    splits: Mapping[str, np.ndarray] = field(default_factory=dict)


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


class GraphWriter:
    """Fills an empty local folder. Add node types, then edge types, then call `finish`."""

    def __init__(self, folder: Path, num_partitions: int) -> None:
        self._folder = folder
        self._num_partitions = num_partitions
        self._node_types: list[NodeType] = []
        self._edge_types: list[EdgeType] = []
        self._partition_of: dict[str, np.ndarray] = {}
        self._digests: dict[str, str] = {}

    def add_nodes(self, nodes: Nodes, partition: np.ndarray) -> None:
        entry = NodeType(
            name=nodes.name,
            folder=f"nodes/{len(self._node_types)}",
            count=len(nodes.ids),
            attributes=[column.attribute for column in nodes.columns],
            target=nodes.target.attribute if nodes.target else None,
            splits=list(nodes.splits),
        )
        self._node_types.append(entry)
        self._partition_of[nodes.name] = partition.astype(np.int32)
        self._values(f"{entry.folder}/ids.arrow", nodes.ids)
        if nodes.target:
            self._array(f"{entry.folder}/target.arrow", np.concatenate(list(nodes.target.pieces)))
            if nodes.target.categories is not None:
                self._values(f"{entry.folder}/classes.arrow", nodes.target.categories)
        for name, members in nodes.splits.items():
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
        self._csr(entry.folder, edges.incoming)
        self._array(f"{entry.folder}/origin.arrow", edges.origin)
        self._array(f"{entry.folder}/reversed.arrow", edges.reversed)
        if edges.columns:
            with_destination = np.repeat(
                self._partition_of[edges.dst], np.diff(edges.incoming.indptr)
            )
            self._shard(entry, with_destination, edges.columns)

    def finish(self, topology: Topology) -> None:
        directed = topology.symmetric is not topology.incoming
        if directed:
            self._csr("symmetric", topology.symmetric)
        if topology.edge_ids is not None:
            self._csr("union", topology.incoming)
            self._array("union/edges.arrow", topology.edge_ids)
        content = {
            "num_partitions": self._num_partitions,
            "directed": directed,
            "node_types": [asdict(entry) for entry in self._node_types],
            "edge_types": [asdict(entry) for entry in self._edge_types],
            "digests": self._digests,
        }
        GRAPH_FORMAT.write(self._folder, {"fingerprint": digest_of(content), **content})

    def _shard(self, entry: RowType, partition: np.ndarray, columns: Sequence[Column]) -> None:
        members = bucket(partition, np.arange(entry.count), self._num_partitions)
        sizes = np.diff(members.indptr)
        place = np.empty(entry.count, index_dtype(entry.count))
        place[members.indices] = np.arange(entry.count) - np.repeat(members.indptr[:-1], sizes)
        self._array(f"{entry.folder}/partition.arrow", partition)
        self._array(f"{entry.folder}/place.arrow", place)
        for column in columns:
            attribute = column.attribute
            for index, spool in enumerate(self._spool(column, partition)):
                shape = (int(sizes[index]), *attribute.shape)
                rows = np.empty(0, attribute.storage)
                if sizes[index]:
                    rows = np.memmap(spool, attribute.storage, mode="r")
                self._array(entry.shard_file(attribute.name, index), rows.reshape(shape))
                spool.unlink(missing_ok=True)
            if column.categories is not None:
                self._values(entry.categories_file(attribute.name), column.categories)

    def _spool(self, column: Column, partition: np.ndarray) -> list[Path]:
        """Appends each piece's rows to a raw file for each partition.

        Arrow writes a record batch in one go. Mapping these files lets a shard be one batch,
        and so one array to gather from, without its ever being in memory.
        """
        spools = [self._folder / f"spool-{index}" for index in range(self._num_partitions)]
        start = 0
        for piece in column.pieces:
            owners = partition[start : start + len(piece)]
            start += len(piece)
            for index in np.unique(owners):
                with spools[index].open("ab") as spool:
                    spool.write(np.ascontiguousarray(piece[owners == index]).data)
        return spools

    def _csr(self, folder: str, graph: CSR) -> None:
        self._array(f"{folder}/indptr.arrow", graph.indptr)
        self._array(f"{folder}/indices.arrow", graph.indices)

    def _array(self, file: str, array: np.ndarray) -> None:
        self._digests[file] = write_array(self._folder / file, array)

    def _values(self, file: str, values: pa.Array) -> None:
        self._digests[file] = write_values(self._folder / file, values)
