"""Writing a graph store, file by file in a workspace's tasks.

The caller decides what the graph is and where each row lives.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from raygraph import progress
from raygraph.kernels.csr import CSR, Topology, index_dtype
from raygraph.store.arrays import read_array
from raygraph.store.columns import Column, Reader, Values, aligned, ranges, row_numbers
from raygraph.store.location import Location
from raygraph.store.manifest import digest_of
from raygraph.store.schema import GRAPH_FORMAT, EdgeType, NodeType, RowType
from raygraph.store.signal import Signal
from raygraph.store.spool import Spool, write_all_values, write_chunks
from raygraph.store.workspace import Workspace, deliver

Chunks = Callable[[], Iterable[np.ndarray]]
Owners = Callable[[np.ndarray], np.ndarray]  # from the numbers of one type's nodes to partitions


@dataclass(frozen=True, kw_only=True)
class Nodes:
    name: str = "node"
    ids: Values
    columns: Sequence[Column] = ()
    target: Column | None = None
    splits: Mapping[str, Chunks] | None = None  # ascending; None where the input does not say
    split_by: Values | None = None  # what a split is drawn by, if not the ids
    encoders: bytes | None = None  # that made the features
    table: Mapping[str, Any] = field(default_factory=dict)  # how it was read, if from a table


@dataclass(frozen=True, kw_only=True)
class Adjacency:
    """`count` edges, sorted by destination, between `size` sources and destinations."""

    count: int
    size: tuple[int, int]
    src: Reader
    dst: Reader


@dataclass(frozen=True, kw_only=True)
class Edges:
    """Everything is in the order of `incoming`."""

    key: tuple[str, str, str]
    reverse_of: str | None = None
    incoming: Adjacency
    origin: Column
    reversed: Reader
    mutual: Reader | None = None
    columns: Sequence[Column] = ()
    table: Mapping[str, Any] = field(default_factory=dict)


class Recorded(NamedTuple):
    signal: Signal
    arrays: Mapping[str, tuple[Column, int]]  # with their numbers of rows


class _Written(NamedTuple):
    digests: dict[str, str]  # by file
    result: Any = None


_Job = Callable[[Path], _Written]  # writes files under a folder


class GraphWriter:
    """Puts files into `outbox`. Add the types, then the topology, and then call `finish`."""

    def __init__(self, outbox: Location, workspace: Workspace) -> None:
        self._outbox, self._workspace = outbox, workspace
        self._nodes: dict[str, tuple[NodeType, Nodes]] = {}
        self._edges: list[tuple[EdgeType, Edges]] = []
        self._waiting: list[_Job] = []
        self._digests: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        self._has_union = self._directed = False
        self._signal: dict[str, Any] = {}

    def add_nodes(self, nodes: Nodes) -> None:
        entry = NodeType(
            name=nodes.name,
            folder=f"nodes/{len(self._nodes)}",
            count=nodes.ids.count,
            attributes=[column.attribute for column in nodes.columns],
            target=nodes.target.attribute if nodes.target else None,
            splits=list(nodes.splits or {}),
        )
        self._nodes[nodes.name] = entry, nodes
        self._values(f"{entry.folder}/ids.arrow", nodes.ids)
        if nodes.target:
            self._column(f"{entry.folder}/target.arrow", nodes.target, entry.count)
            self._values(f"{entry.folder}/classes.arrow", nodes.target.categories)
        if nodes.encoders is not None:
            content = [np.frombuffer(nodes.encoders, np.uint8)]
            self._array(f"{entry.folder}/encoders.arrow", lambda: content, np.uint8)
        for name, members in (nodes.splits or {}).items():
            self._array(f"{entry.folder}/splits/{name}.arrow", members, np.int64)

    def add_edges(self, edges: Edges) -> None:
        entry = EdgeType(
            name=edges.key[1],
            folder=f"edges/{len(self._edges)}",
            count=edges.incoming.count,
            attributes=[column.attribute for column in edges.columns],
            src=edges.key[0],
            dst=edges.key[2],
            reverse_of=edges.reverse_of,
        )
        self._edges.append((entry, edges))
        self._csr(entry.folder, edges.incoming)
        self._column(f"{entry.folder}/origin.arrow", edges.origin, entry.count)
        self._array(f"{entry.folder}/reversed.arrow", partial(edges.reversed, 0, entry.count), bool)
        if edges.mutual is not None:
            self._array(f"{entry.folder}/mutual.arrow", partial(edges.mutual, 0, entry.count), bool)

    def add_signal(self, recorded: Recorded) -> None:
        self._signal = {"signal": asdict(recorded.signal)}
        for name, (column, count) in recorded.arrays.items():
            self._column(f"signal/{name}.arrow", column, count)

    def add_union(self, union: Adjacency, edge_ids: Column) -> None:
        self._has_union = True
        self._csr("union", union)
        self._column("union/edges.arrow", edge_ids, union.count)

    def add_symmetric(self, symmetric: Adjacency) -> None:
        self._directed = True
        self._csr("symmetric", symmetric)

    def topology(self) -> Topology:
        """Mapped from the files, without the ids of a union's edges."""
        self._run("Writing the graph")
        incoming = self._mapped("union" if self._has_union else "edges/0")
        return Topology(incoming, self._mapped("symmetric") if self._directed else incoming)

    def finish(self, staged: Path, num_partitions: int, owners: Mapping[str, Owners]) -> None:
        """Writes the attributes by each node type's `owners`, and the manifest into `staged`."""
        self._run("Writing the graph")
        sharded: list[tuple[RowType, Sequence[Column], Reader]] = []
        for entry, nodes in self._nodes.values():
            sharded.append((entry, nodes.columns, _through(owners[entry.name], row_numbers)))
        for rows, edges in self._edges:
            if edges.columns:  # An edge lives with its destination.
                sharded.append(
                    (rows, edges.columns, _through(owners[rows.dst], edges.incoming.dst))
                )
        self._waiting += [partial(_placement, rows, by, num_partitions) for rows, _, by in sharded]
        for (rows_, columns, by), spans in zip(sharded, self._run("Partitioning"), strict=True):
            for column in columns:
                self._shards(rows_, column, by, spans)
        self._run("Writing attributes")
        types: list[tuple[RowType, Nodes | Edges]] = [*self._nodes.values(), *self._edges]
        content = {
            "num_partitions": num_partitions,
            "directed": self._directed,
            "node_types": [entry.stored() for entry, _ in self._nodes.values()],
            "edge_types": [entry.stored() for entry, _ in self._edges],
            "digests": dict(sorted(self._digests.items())),
            **self._signal,
        }
        tables = {entry.folder: given.table for entry, given in types}
        manifest = {"fingerprint": digest_of(content), **content, "tables": tables}
        GRAPH_FORMAT.write(staged, manifest, self._sizes)

    def _shards(self, rows: RowType, column: Column, owners: Reader, spans: np.ndarray) -> None:
        self._values(rows.categories_file(column.attribute.name), column.categories)
        # A task reads all rows that its partitions span. One process need read them only once.
        tasks = len(spans) if self._workspace.workers else 1
        for partitions in np.array_split(np.arange(len(spans)), tasks):
            span = int(spans[partitions, 0].min()), int(spans[partitions, 1].max())
            self._waiting.append(partial(_shards, rows, column, owners, partitions.tolist(), span))

    def _csr(self, folder: str, graph: Adjacency) -> None:
        self._array(f"{folder}/indptr.arrow", partial(_indptr, graph), np.int64)
        sources = partial(graph.src, 0, graph.count)
        self._array(f"{folder}/indices.arrow", sources, index_dtype(graph.size[0]))

    def _column(self, file: str, column: Column, count: int) -> None:
        attribute = column.attribute
        self._array(file, partial(column.read, 0, count), attribute.storage, attribute.shape)

    def _array(
        self, file: str, chunks: Chunks, dtype: DTypeLike, shape: Sequence[int] = ()
    ) -> None:
        self._waiting.append(
            lambda root: _Written({file: write_chunks(root / file, chunks(), dtype, shape)})
        )

    def _values(self, file: str, values: Values | None) -> None:
        if values is not None:
            self._waiting.append(
                lambda root: _Written({file: write_all_values(root / file, values)})
            )

    def _mapped(self, folder: str) -> CSR:
        files = f"{folder}/indptr.arrow", f"{folder}/indices.arrow"
        return CSR(*(read_array(self._outbox / file, self._digests[file]) for file in files))

    def _run(self, name: str) -> list[Any]:
        """Runs the waiting jobs, and returns their results."""
        jobs, self._waiting = self._waiting, []
        done = self._workspace.map(name, partial(_run, self._workspace, self._outbox), jobs)
        for written, sizes in done:
            self._digests |= written.digests
            self._sizes |= sizes
        return [written.result for written, _ in done]


def _run(workspace: Workspace, outbox: Location, job: _Job) -> tuple[_Written, dict[str, int]]:
    with workspace.scratch() as root:
        written = job(root)
        sizes = {file: (root / file).stat().st_size for file in written.digests}
        for file in sizes:
            deliver(root / file, outbox / file)
    return written, sizes


def _through(owners: Owners, nodes: Reader) -> Reader:
    return lambda start, stop: map(owners, nodes(start, stop))


def _indptr(graph: Adjacency) -> Iterator[np.ndarray]:
    node = edges = 0  # the first node whose offset is not known, and the edges that were read
    for chunk in graph.dst(0, graph.count):
        for nodes in row_numbers(node, int(chunk[-1]) + 1):
            yield edges + chunk.searchsorted(nodes.astype(chunk.dtype))
        node, edges = int(chunk[-1]) + 1, edges + len(chunk)
    for low, high in ranges(node, graph.size[1] + 1):
        yield np.full(high - low, edges)


def _placement(rows: RowType, owners: Reader, num_partitions: int, root: Path) -> _Written:
    """Its result has each partition's first and end row."""
    files = f"{rows.folder}/partition.arrow", f"{rows.folder}/place.arrow"
    partition = Spool(root / files[0], np.int32)
    place = Spool(root / files[1], index_dtype(rows.count))
    filled = np.zeros(num_partitions, np.int64)
    spans = np.tile([rows.count, 0], (num_partitions, 1))
    for chunk in owners(0, rows.count):
        order, sizes = chunk.argsort(kind="stable"), np.bincount(chunk, minlength=num_partitions)
        ends, places = sizes.cumsum(), np.empty(len(chunk), np.int64)
        places[order] = np.arange(len(chunk)) + np.repeat(filled - (ends - sizes), sizes)
        used = np.flatnonzero(sizes)
        spans[used, 0] = np.minimum(spans[used, 0], place.count + order[(ends - sizes)[used]])
        spans[used, 1] = place.count + order[ends[used] - 1] + 1
        filled += sizes
        partition.append(chunk)
        place.append(places)
    return _Written({files[0]: partition.finish(), files[1]: place.finish()}, spans)


def _shards(
    rows: RowType,
    column: Column,
    owners: Reader,
    partitions: list[int],
    span: tuple[int, int],
    root: Path,
) -> _Written:
    attribute = column.attribute
    files = {k: rows.shard_file(attribute.name, k) for k in partitions}
    spools = {k: Spool(root / f, attribute.storage, attribute.shape) for k, f in files.items()}
    if span[0] < span[1]:
        with progress.stage(f"Writing {attribute.name}", span[1] - span[0], "rows") as advance:
            for chunk, owner in aligned(column.read(*span), owners(*span)):
                present = np.flatnonzero(np.bincount(owner)).tolist()
                for k in spools.keys() & present:
                    spools[k].append(chunk if len(present) == 1 else chunk[owner == k])
                advance(len(chunk))
    return _Written({files[k]: spool.finish() for k, spool in spools.items()})
