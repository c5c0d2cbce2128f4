"""Writing a graph store. The caller decides what the graph is and where each row lives."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from raygraph import progress
from raygraph.kernels.csr import CSR, Topology, index_dtype
from raygraph.kernels.edges import bucket
from raygraph.store.arrays import write_array, write_values
from raygraph.store.manifest import digest_of
from raygraph.store.schema import GRAPH_FORMAT, Attribute, EdgeType, NodeType, RowType

# From a first and an end row to those rows, in consecutive pieces.
Reader = Callable[[int, int], Iterable[np.ndarray]]


@dataclass(frozen=True)
class Column:
    attribute: Attribute
    read: Reader
    categories: pa.Array | None = None
    in_files: bool = False  # whether another process can read it as well

    def values(self, count: int) -> np.ndarray:
        return np.concatenate(list(self.read(0, count)))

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
        return Column(attribute, lambda start, stop: [values[start:stop]], categories)


@dataclass(frozen=True, kw_only=True)
class Nodes:
    name: str = "node"
    ids: pa.Array
    columns: Sequence[Column] = ()
    target: Column | None = None
    splits: Mapping[str, np.ndarray] | None = None  # None where the input does not say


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


# Writes a column, by each row's partition, to each partition's file. Returns the files' digests.
WriteShards = Callable[[Column, np.ndarray, list[str]], list[str]]


def write_shards(column: Column, owners: np.ndarray, files: Mapping[int, Path]) -> list[str]:
    """Writes the given partitions' shards, reading no more than the rows that they span.

    Arrow writes a record batch in one go. Rows are first appended to raw files, whose mapping
    lets a shard be one batch, and so one array to gather from, without its ever being in memory.
    """
    attribute, spools = (
        column.attribute,
        {k: file.with_suffix(".spool") for k, file in files.items()},
    )
    for spool in spools.values():
        spool.parent.mkdir(parents=True, exist_ok=True)
        spool.write_bytes(b"")
    wanted = np.flatnonzero(np.isin(owners, list(files)))
    start, stop = (int(wanted[0]), int(wanted[-1]) + 1) if len(wanted) else (0, 0)
    with progress.stage(f"Writing {attribute.name}", stop - start, "rows") as advance:
        for piece in column.read(start, stop) if len(wanted) else ():
            own = owners[start : start + len(piece)]
            start += len(piece)
            for partition in files.keys() & set(np.unique(own).tolist()):
                with spools[partition].open("ab") as sink:
                    sink.write(np.ascontiguousarray(piece[own == partition]).data)
            advance(len(piece))
    digests, sizes = [], np.bincount(owners, minlength=max(files) + 1)
    for partition, spool in spools.items():
        rows = (
            np.memmap(spool, attribute.storage, "r")
            if sizes[partition]
            else np.empty(0, attribute.storage)
        )
        digests.append(
            write_array(files[partition], rows.reshape(sizes[partition], *attribute.shape))
        )
        spool.unlink()
    return digests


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
            "node_types": [asdict(entry) for entry in self._node_types],
            "edge_types": [asdict(entry) for entry in self._edge_types],
            "digests": self._digests,
        }
        GRAPH_FORMAT.write(
            self._folder, {"fingerprint": digest_of(content), **content}, files_elsewhere
        )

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
