"""The public face of a graph store."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import pyarrow as pa

from raygraph.cluster.layout import Layout
from raygraph.errors import require_choice
from raygraph.importing.tables import Roles, read_tables, with_labels
from raygraph.importing.write import GraphInput, report, write_graph
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location, PathLike
from raygraph.store.publish import publish_folder
from raygraph.store.schema import FEATURES, GRAPH_FORMAT
from raygraph.store.tables import TableFile

if TYPE_CHECKING:
    from torch_geometric.data import Data, HeteroData


class Storage(TypedDict, total=False):
    """How an import stores a graph.

    Attributes:
        partitions: The number of feature partitions; by default one for each 2 GiB, and two at
            least.
        layout: "ranges", the default, gives each partition a run of rows. "metis" keeps linked
            nodes together, so that a batch needs rows from fewer partitions.
        num_actors: Computes the "metis" layout on this many Ray actors and not on threads.
        dtype: Stores and sends the features as "float32", "float16" or "bfloat16".
        overwrite: Whether to replace a graph store at `out`. Nothing else is ever replaced.
    """

    partitions: int | None
    layout: str
    num_actors: int | None
    dtype: str | None
    overwrite: bool


class Graph:
    """An immutable graph on disk. Make one with `open`, `from_tables` or `from_pyg`.

    It holds no features, and is cheap to send to Ray workers. Node `i` is row `i` of the input.
    """

    def __init__(self, store: GraphStore) -> None:
        self._store = store

    @classmethod
    def open(cls, path: PathLike) -> "Graph":
        """Opens the store in a folder or at a URI."""
        return cls(GraphStore(Location.of(path)))

    @classmethod
    def from_tables(
        cls,
        nodes: PathLike,
        edges: PathLike,
        out: PathLike,
        *,
        id: str = "id",
        src: str = "src",
        dst: str = "dst",
        label: str | None = None,
        split: str | None = None,
        features: Sequence[str] | None = None,
        directed: bool = False,
        **storage: Unpack[Storage],
    ) -> "Graph":
        """Imports two Parquet or CSV files into a new store, as `raygraph import` does.

        Args:
            nodes: A table with one row for each node.
            edges: A table with one row for each edge. Its other columns become edge attributes.
            out: A new or empty folder.
            id: The column of node ids, which are integers or strings.
            src: The column with the id at which an edge starts.
            dst: The column with the id at which an edge ends.
            label: The column of labels; by default "label", if there is one.
            split: The column that says train, val or test; by default "split", if there is one.
            features: By default, the numeric and numeric-list columns with no other role.
            directed: Whether to leave out the reverse of each edge.
            **storage: See `Storage`.
        """
        features = [features] if isinstance(features, str) else features
        roles = Roles(id=id, src=src, dst=dst, label=label, split=split, features=features)
        tables = TableFile(nodes), TableFile(edges)
        return cls._write(lambda: read_tables(*tables, roles, directed=directed), out, **storage)

    @classmethod
    def from_pyg(
        cls, data: "Data | HeteroData", out: PathLike, **storage: Unpack[Storage]
    ) -> "Graph":
        """Imports a PyG `Data` or `HeteroData` into a new store, with its edges exactly as given.

        Tensors with a row for each node or edge keep their names. Splits come from `train_mask`,
        `train_idx` or `train_index`, and likewise for `val` and `test`. In an integer `y`, a
        negative value means no label.
        """
        from raygraph.importing.pyg import read_data  # Loads torch, which tables do not need.

        return cls._write(lambda: read_data(data), out, **storage)

    @classmethod
    def from_partitions(
        cls,
        root: PathLike,
        out: PathLike,
        *,
        nodes: PathLike | None = None,
        node_type: str | None = None,
        id: str = "id",
        label: str | None = None,
        split: str | None = None,
        dtype: str | None = None,
        overwrite: bool = False,
    ) -> "Graph":
        """Imports a folder that a `Partitioner` wrote, with its partitions.

        That folder has no labels or splits. `nodes` is a table of them, in which `id` is the
        number of a node of `node_type`. It can leave nodes out.
        """
        from raygraph.importing.partitions import read_partitions
        from raygraph.store.pyg_folder import PygFolder

        def read() -> GraphInput:
            graph = read_partitions(PygFolder(Location.of(root)))
            if nodes is None:
                return graph
            names, labelled = [each.name for each in graph.nodes], list(graph.nodes)
            if node_type is not None or len(names) > 1:
                require_choice("--node-type", node_type, names)
            place = names.index(node_type or names[0])
            labelled[place] = with_labels(labelled[place], TableFile(nodes), id, label, split)
            return replace(graph, nodes=labelled)

        return cls._write(read, out, dtype=dtype, overwrite=overwrite)

    @classmethod
    def _write(
        cls,
        read: Callable[[], GraphInput],
        out: PathLike,
        *,
        partitions: int | None = None,
        layout: str = "ranges",
        num_actors: int | None = None,
        dtype: str | None = None,
        overwrite: bool = False,
    ) -> "Graph":
        if dtype is not None:
            require_choice("dtype", dtype, ("float32", "float16", "bfloat16"))
        chosen, location = Layout(partitions, layout, num_actors), Location.of(out)
        with publish_folder(location, GRAPH_FORMAT, overwrite=overwrite) as folder:
            write_graph(folder, read(), chosen, dtype)
        report(store := GraphStore(location))
        return cls(store)

    @property
    def path(self) -> str:
        return self._store.location.address

    @property
    def num_nodes(self) -> int:
        return self._store.num_nodes

    @property
    def num_edges(self) -> int:
        """Stored directed edges: an undirected edge counts twice."""
        return self._store.num_edges

    @property
    def num_features(self) -> int:
        """The last dimension of a batch's `x`, or 0 if there are no features."""
        features = self._store.nodes.attribute(FEATURES)
        return 0 if features is None else [1, *features.shape][-1]

    @property
    def classes(self) -> list[Any]:
        """The input's labels: class `c` in a batch's `y` is `classes[c]`."""
        classes = self._store.classes(self._store.nodes)
        return [] if classes is None else classes.to_pylist()

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    @property
    def node_ids(self) -> pa.Array:
        """The input's ids: `node_ids.take(batch.n_id.numpy())` names a batch's nodes."""
        return self._store.ids(self._store.nodes)

    def __repr__(self) -> str:
        return f"Graph({self.path!r}, num_nodes={self.num_nodes}, num_edges={self.num_edges})"
