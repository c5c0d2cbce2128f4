"""Reading a graph store."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from raygraph.errors import InputError, require_choice
from raygraph.kernels.csr import CSR, Topology, offsets_of
from raygraph.kernels.rows import copy_rows
from raygraph.store.arrays import read_array, read_values
from raygraph.store.location import Location
from raygraph.store.manifest import digest_of, root_of
from raygraph.store.schema import (
    GRAPH_FORMAT,
    PLAIN_EDGES,
    TIME,
    EdgeType,
    NodeType,
    RowType,
    is_labelled,
    parse_edge_type,
    parse_node_type,
)
from raygraph.store.signal import Signal
from raygraph.store.source import check_rows
from raygraph.store.tasks import TARGETS

_UNION = "union"


class GraphStore:
    """An opened store. Arrays are read-only, mapped on first use, and left out of a pickle."""

    def __init__(self, location: Location) -> None:
        manifest = GRAPH_FORMAT.read(location)
        self.location, self._root = location, root_of(location, manifest)
        manifest.pop("under", None)
        self.fingerprint: str = manifest.pop("fingerprint", "")
        files = manifest.pop("files")
        self.num_bytes: int = sum(files.values())
        # By each type's folder. Version 1 has none, and no version has them in its fingerprint.
        self._tables: dict[str, dict[str, Any]] | None = manifest.pop("tables", None)
        del manifest["format"], manifest["version"]
        if digest_of(manifest) != self.fingerprint:
            raise GRAPH_FORMAT.damaged(location, "its manifest does not match its fingerprint")
        try:
            self.num_partitions: int = manifest["num_partitions"]
            self.directed: bool = manifest["directed"]
            self.node_types = [parse_node_type(entry) for entry in manifest["node_types"]]
            self.edge_types = [parse_edge_type(entry) for entry in manifest["edge_types"]]
            self._digests: dict[str, str] = manifest["digests"]
            self.signal = Signal(**manifest["signal"]) if "signal" in manifest else None
            plausible = self._digests.keys() == files.keys() and self._fits(files)
        except (KeyError, TypeError, ValueError, AttributeError):
            plausible = False
        if not plausible:
            raise GRAPH_FORMAT.damaged(
                location, "its manifest describes what its files cannot hold"
            )
        self._mapped: dict[str, Any] = {}
        self.focus: NodeType | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_mapped": {}}

    @property
    def typed(self) -> bool:
        return [rows.key for rows in self.edge_types] != [PLAIN_EDGES] or len(self.node_types) > 1

    @property
    def row_types(self) -> list[RowType]:
        return [*self.node_types, *self.edge_types]

    @property
    def nodes(self) -> NodeType:
        """The type whose nodes are outputs: the chosen one, or the only one that has labels."""
        if self.focus is not None:
            return self.focus
        if self.asked is not None:
            return self.node_type(self.asked)
        candidates = [nodes for nodes in self.node_types if nodes.target] or self.node_types
        if len(candidates) > 1:
            raise InputError(
                f"Any of {[nodes.name for nodes in candidates]} could be the node type to predict "
                f"in {self.location}. Choose one with --node-type."
            )
        return candidates[0]

    @property
    def asked(self) -> str | None:
        """`TARGETS`, `GRAPHS` or `EDGES`, if questions are stored as nodes of that type."""
        own = (nodes.name for nodes in self.node_types if self.roles(nodes).get("is_asked"))
        return TARGETS if self.has_targets else next(own, None)

    def of_signal(self, name: str) -> np.ndarray:
        return self._array(f"signal/{name}.arrow")

    def edges_into(self, nodes: NodeType) -> list[EdgeType]:
        return [edges for edges in self.edge_types if edges.dst == nodes.name]

    @property
    def has_targets(self) -> bool:
        return any(nodes.name == TARGETS and self.is_timed(nodes) for nodes in self.node_types)

    @property
    def time_unit(self) -> str | None:
        if self.signal is not None:
            return self.signal.time_unit
        return next((a.task for rows in self.row_types for a in rows.attributes if a.task), None)

    @property
    def times_digest(self) -> str:
        timed = filter(self.is_timed, self.row_types)
        files = [f"{rows.folder}/partition.arrow" for rows in filter(self.is_timed, self.row_types)]
        files += [rows.shard_file(TIME, k) for rows in timed for k in range(self.num_partitions)]
        return digest_of([[file, self._digests[file]] for file in files])

    def roles(self, rows: RowType) -> dict[str, Any]:
        """How the type's table was read. Version 1 does not say, so there its content tells."""
        if self._tables is not None:
            return self._tables.get(rows.folder, {})
        if isinstance(rows, NodeType):
            return {"from_edges": not rows.attributes and not rows.target}
        assert isinstance(rows, EdgeType)
        if (key := f"{rows.folder}/roles") not in self._mapped:
            reverses = ((other.dst, other.reverse_of, other.src) for other in self.edge_types)
            self._mapped[key] = {
                "directed": not (rows.key in reverses or self.origin(rows)[1].any())
            }
        return self._mapped[key]

    def drawn_split(self, nodes: NodeType) -> dict[str, Any] | None:
        """The seed and the shares by which the import drew the type's split, if it did."""
        drawn = self.roles(nodes).get("drawn")
        return drawn and {name: drawn[name] for name in ("seed", "shares")}

    def is_timed(self, rows: RowType) -> bool:
        return (time := rows.attribute(TIME)) is not None and time.task is not None

    def times(self, rows: RowType) -> np.ndarray:
        key = f"{rows.folder}/{TIME}"
        if key not in self._mapped:
            self._mapped[key] = self.whole(rows, TIME)
        return self._mapped[key]

    @property
    def edges(self) -> EdgeType:
        """The one edge type of a homogeneous graph."""
        (edges,) = self.edge_types
        return edges

    def node_type(self, name: str) -> NodeType:
        names = [nodes.name for nodes in self.node_types]
        require_choice("The node type", name, names)
        return self.node_types[names.index(name)]

    def focused(self, node_type: str | None) -> "GraphStore":
        if node_type is None:
            return self
        other = copy.copy(self)
        other.focus = self.node_type(node_type)
        return other

    @property
    def num_nodes(self) -> int:
        return sum(nodes.count for nodes in self.node_types)

    @property
    def num_edges(self) -> int:
        return sum(edges.count for edges in self.edge_types)

    def offset(self, rows: RowType) -> int:
        """Where a type starts when all nodes, or all edges, are numbered one type after another."""
        types: list[Any] = self.node_types if isinstance(rows, NodeType) else self.edge_types
        return sum(each.count for each in types[: types.index(rows)])

    @property
    def topology_digest(self) -> str:
        files = [file for edges in self.edge_types for file in _csr_files(edges.folder)]
        files += _csr_files(_UNION) if self.typed else []
        return digest_of([self._digests[file] for file in files])

    def topology(self) -> Topology:
        """All types together, numbered as by `offset`."""
        incoming = self._csr(_UNION if self.typed else self.edges.folder)
        edge_ids = self._array(f"{_UNION}/edges.arrow") if self.typed else None
        symmetric = self._csr("symmetric") if self.directed else incoming
        return Topology(incoming, symmetric, edge_ids=edge_ids)

    def incoming(self, edges: EdgeType) -> CSR:
        return self._csr(edges.folder)

    def degree(self, rows: RowType) -> np.ndarray:
        degree = np.zeros(rows.count, np.int64)
        for edges in self.edge_types:
            if isinstance(rows, NodeType) and edges.src == rows.name:
                degree += self.incoming(edges).column_counts(rows.count)
        return degree

    def ids(self, nodes: NodeType) -> pa.Array:
        return self._values(f"{nodes.folder}/ids.arrow")

    def target(self, nodes: NodeType) -> np.ndarray | None:
        return self._array(f"{nodes.folder}/target.arrow") if nodes.target else None

    def classes(self, nodes: NodeType) -> pa.Array | None:
        if f"{nodes.folder}/classes.arrow" not in self._digests:
            return None
        return self._values(f"{nodes.folder}/classes.arrow")

    def encoders(self, nodes: NodeType) -> bytes | None:
        file = f"{nodes.folder}/encoders.arrow"
        return self._array(file).tobytes() if file in self._digests else None

    def split(self, nodes: NodeType, name: str) -> np.ndarray:
        """The split's nodes in ascending order, with or without a label."""
        if name not in nodes.splits:
            return np.empty(0, np.int64)
        return self._array(f"{nodes.folder}/splits/{name}.arrow")

    def in_split(self, nodes: NodeType, name: str, ids: np.ndarray) -> np.ndarray:
        members = self.split(nodes, name)
        if not len(members):
            return np.zeros(len(ids), bool)
        return members.take(members.searchsorted(ids), mode="clip") == ids

    def labelled(self, nodes: NodeType, name: str) -> np.ndarray:
        members, target = self.split(nodes, name), self.target(nodes)
        if target is None or nodes.target is None:
            return members[:0]
        return members[is_labelled(target[members], categorical=nodes.target.categorical)]

    def origin(self, edges: EdgeType) -> tuple[np.ndarray, np.ndarray]:
        """For each edge, the input row that it came from, and whether it is that row's reverse."""
        folder = edges.folder
        return self._array(f"{folder}/origin.arrow"), self._array(f"{folder}/reversed.arrow")

    def mutual(self, edges: EdgeType) -> np.ndarray | None:
        """For each edge, whether the input had it both ways. None if that holds for all or none.

        Stores before version 3 do not say.
        """
        file = f"{edges.folder}/mutual.arrow"
        return self._array(file) if file in self._digests else None

    def placement(self, rows: RowType) -> tuple[np.ndarray, np.ndarray]:
        """For each row of a type, its partition and its place in that partition's shards."""
        folder = rows.folder
        return self._array(f"{folder}/partition.arrow"), self._array(f"{folder}/place.arrow")

    def shard(self, rows: RowType, name: str, partition: int) -> np.ndarray:
        return self._array(rows.shard_file(name, partition))

    def owners(self, rows: RowType, ids: np.ndarray) -> np.ndarray:
        check_rows(rows, ids)
        return self.placement(rows)[0].take(ids)

    def read(self, partition: int, rows: RowType, name: str, ids: np.ndarray) -> np.ndarray:
        return self.shard(rows, name, partition).take(self.placement(rows)[1].take(ids), axis=0)

    def gather(
        self, arrays: Mapping[str, np.ndarray], rows: RowType, ids: np.ndarray, near: np.ndarray
    ) -> np.ndarray:
        """Copies the rows that the `near` partitions have into `arrays`, which are by attribute.

        Returns the places among `ids` of the other rows.
        """
        owners = self.owners(rows, ids)
        for owner in np.flatnonzero(near & (np.bincount(owners, minlength=len(near)) > 0)).tolist():
            places = np.flatnonzero(owners == owner)
            slots = self.placement(rows)[1].take(ids.take(places))
            for name, array in arrays.items():
                copy_rows(array, places, self.shard(rows, name, owner), slots)
        return np.flatnonzero(~near[owners])

    def values_at(self, rows: RowType, name: str, ids: np.ndarray) -> np.ndarray:
        like = self.shard(rows, name, 0)
        values = np.empty((len(ids), *like.shape[1:]), like.dtype)
        self.gather({name: values}, rows, ids, np.ones(self.num_partitions, bool))
        return values

    def shards(self, rows: RowType, name: str) -> list[np.ndarray]:
        return [self.shard(rows, name, partition) for partition in range(self.num_partitions)]

    def whole(self, rows: RowType, name: str) -> np.ndarray:
        """All of an attribute, which had better be a narrow one, such as a time."""
        shards = self.shards(rows, name)
        partition, place = self.placement(rows)
        starts = offsets_of(np.array([len(shard) for shard in shards]))
        return np.concatenate(shards)[starts[partition] + place]

    def in_degree(self, nodes: NodeType, ids: np.ndarray) -> np.ndarray:
        into = map(self.incoming, self.edges_into(nodes))
        return sum((edges.lengths_of(ids) for edges in into), np.zeros(len(ids), np.int64))

    def categories(self, rows: RowType, name: str) -> pa.Array:
        return self._values(rows.categories_file(name))

    def _fits(self, sizes: dict[str, int]) -> bool:
        """So that no claim of the manifest's makes a process allocate more than the files hold."""
        for rows in self.row_types:
            numbers = "partition" if isinstance(rows, NodeType) else "indices"
            if not 0 <= rows.count <= sizes[f"{rows.folder}/{numbers}.arrow"] // 4:
                return False
            for attribute in rows.attributes:
                shards = (rows.shard_file(attribute.name, k) for k in range(self.num_partitions))
                if not 0 <= rows.count * attribute.row_bytes <= sum(sizes[s] for s in shards):
                    return False
        return 1 <= self.num_partitions <= max(self.num_nodes, len(sizes), 1024)

    def _csr(self, folder: str) -> CSR:
        return CSR(*(self._array(file) for file in _csr_files(folder)))

    def _array(self, file: str) -> np.ndarray:
        if file not in self._mapped:
            self._mapped[file] = read_array(self._root / file, self._digests[file])
        return self._mapped[file]

    def _values(self, file: str) -> pa.Array:
        if file not in self._mapped:
            self._mapped[file] = read_values(self._root / file, self._digests[file])
        return self._mapped[file]


def _csr_files(folder: str) -> tuple[str, str]:
    return f"{folder}/indptr.arrow", f"{folder}/indices.arrow"
