"""The public face of a graph store."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from raygraph.cluster.layout import Layout
from raygraph.importing.tables import Roles, import_tables
from raygraph.importing.write import report
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location, PathLike
from raygraph.store.publish import publish_folder
from raygraph.store.schema import FEATURES, GRAPH_FORMAT
from raygraph.store.tables import TableFile

if TYPE_CHECKING:
    from torch_geometric.data import Data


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
        partitions: int | None = None,
        layout: str = "ranges",
        num_actors: int | None = None,
        overwrite: bool = False,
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
            partitions: The number of feature partitions; by default one for each 2 GiB, and two
                at least.
            layout: "ranges" gives each partition a run of rows. "metis" keeps linked nodes
                together, so that a batch needs rows from fewer partitions.
            num_actors: Computes the "metis" layout on this many Ray actors and not on threads.
            overwrite: Whether to replace a graph store at `out`. Nothing else is ever replaced.
        """
        features = [features] if isinstance(features, str) else features
        roles = Roles(id=id, src=src, dst=dst, label=label, split=split, features=features)
        chosen = Layout(partitions, layout, num_actors)
        tables, location = (TableFile(nodes), TableFile(edges)), Location.of(out)
        with publish_folder(location, GRAPH_FORMAT, overwrite=overwrite) as folder:
            import_tables(folder, *tables, roles, directed=directed, layout=chosen)
        report(store := GraphStore(location))
        return cls(store)

    @classmethod
    def from_pyg(
        cls,
        data: "Data",
        out: PathLike,
        *,
        partitions: int | None = None,
        layout: str = "ranges",
        num_actors: int | None = None,
        overwrite: bool = False,
    ) -> "Graph":
        """Imports a PyG `Data` into a new store, with its edges exactly as given.

        Tensors with a row for each node or edge keep their names. Splits come from `train_mask`,
        `train_idx` or `train_index`, and likewise for `val` and `test`. In an integer `y`, a
        negative value means no label. The other arguments are those of `from_tables`.
        """
        from raygraph.importing.pyg import import_data  # Loads torch, which tables do not need.

        location = Location.of(out)
        with publish_folder(location, GRAPH_FORMAT, overwrite=overwrite) as folder:
            import_data(folder, data, Layout(partitions, layout, num_actors))
        report(store := GraphStore(location))
        return cls(store)

    @property
    def path(self) -> str:
        return self._store.location.address

    @property
    def num_nodes(self) -> int:
        return self._store.nodes.count

    @property
    def num_edges(self) -> int:
        """Stored directed edges: an undirected edge counts twice."""
        return self._store.edges.count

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
