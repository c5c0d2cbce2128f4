"""The public face of a graph store."""

import os
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from raygraph.errors import InputError, require_choice
from raygraph.importing.asking import plain_tables
from raygraph.importing.given import Given
from raygraph.importing.like import recipe_at
from raygraph.importing.nodes import with_labels
from raygraph.importing.ogb import read_ogb
from raygraph.importing.options import StoreOptions, TableOptions, TextOptions, WorkOptions
from raygraph.importing.readers.databases import kind_of_database
from raygraph.importing.schema_draft import write_draft
from raygraph.importing.schema_file import tables_in_schema
from raygraph.importing.signals.reading import read_signal
from raygraph.importing.sources import Files, files_of_tables, files_under, stamp_of
from raygraph.importing.tables import read_tables
from raygraph.importing.write import GraphInput
from raygraph.runtime.importing import Input, import_graph
from raygraph.settings import SHARES, among, declared
from raygraph.store.description import describe
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location, PathLike
from raygraph.store.recipe import Recipe
from raygraph.store.schema import FEATURES
from raygraph.store.workspace import Workspace

if TYPE_CHECKING:
    from torch_geometric.data import Data, HeteroData


class Graph:
    """An immutable graph on disk. It holds no features, and is cheap to send to Ray workers.

    Node `i` is row `i` of the input. In a heterogeneous graph, the properties for features,
    classes and ids are those of the node type that is predicted.

    Each `from_` method imports into `out`, a new or empty folder, and takes these options:

    - `partitions`: The number of feature partitions; by default one for each 2 GiB, or two.
    - `layout`: "ranges" gives each partition a run of rows. "metis" keeps linked nodes together.
    - `num_actors`: Imports tables and partitions in this many Ray processes. Without it, only
      files of 256 MiB or more go to a cluster that is there already.
    - `memory`, `spill`: What each process may use, in bytes or like "2GB", which is the default;
      and the folder for what does not fit. Neither changes the store.
    - `dtype`: Stores and sends the features as "float32", "float16" or "bfloat16".
    - `split_shares`, `split_seed`: For a split by id where the input has none; by default about
      0.2 of the labelled nodes for validation and 0.2 for testing.
    - `overwrite`: Whether to replace a graph store at `out`. Nothing else is ever replaced.
    - `resume`: Keeps a store at `out`, with its plans, if this import would make the same one.
    - `runtime`: With "local", no work goes to a cluster. By default "auto".

    Example:
        >>> graph = Graph.from_tables("nodes.parquet", "edges.csv", "graph")
        >>> graph.num_nodes, graph.num_features, graph.num_classes
        (2708, 1433, 7)

    Raises:
        RaygraphError: For a fault in the input, with its file, row and column.
    """

    def __init__(self, store: GraphStore) -> None:
        self._store = store

    @classmethod
    def open(cls, path: PathLike) -> "Graph":
        """Opens the store in a folder or at a URI."""
        return cls(GraphStore(Location.of(path)))

    @classmethod
    def from_tables(cls, nodes: Any, edges: Any, out: PathLike, **options: Any) -> "Graph":
        """Imports a node table and an edge table, as `raygraph import` does.

        Args:
            nodes: A file, folder or pattern of Parquet or text; a pandas or Arrow table; a Ray
                Dataset; or None, to take the nodes from the edges.
            edges: The same, with a row for each edge. Its other columns become edge attributes.
            **options: Also `id`, `src`, `dst`, `label`, `split`, `features`, `attributes`, `task`,
                `directed`, `drop_dangling`, `fill_missing`, `delimiter`, `quote`, `header`,
                `encoding`, `decimal`, `date_format` and `null`: the flags of docs/import.md.
                `encode` is "auto", or a dict of kinds by column. `like` is a run or a graph, or its
                path, whose roles and fitted encoders apply. See docs/encoding.md. `edge_label` and
                `edge_time` are for docs/edges.md, and `graphs` is the table of docs/graphs.md.
                `signal` and `decode` are those of docs/windows.md, and need no nodes or edges.
        """
        like, shares = _recipe_in(options), _shares_in(options)
        sources = {"nodes": nodes, "edges": edges}
        sources |= {name: options.pop(name, None) for name in ("graphs", "signal", "decode")}

        def read(workspace: Workspace, chosen: TableOptions) -> GraphInput:
            if sources["signal"] is not None or sources["decode"] is not None:
                return read_signal(workspace, sources, chosen, like, shares)
            tables = plain_tables(nodes, edges, sources["graphs"], chosen, like)
            return read_tables(workspace, *tables, flags=chosen, like=like, shares=shares)

        def files(chosen: TableOptions) -> Files:
            others = (Given(each, TableOptions()) for each in list(sources.values())[2:])
            return files_of_tables([Given(nodes, chosen), Given(edges, chosen), *others])

        return cls._write(read, files, out, options, like=like)

    @classmethod
    def from_schema(
        cls, schema: PathLike | Mapping[str, Any], out: PathLike, **options: Any
    ) -> "Graph":
        """Imports the tables that a schema names. Table options are defaults for all of them.

        Args:
            schema: A YAML file, as in docs/import.md. Or a dict of the same form, in which a pandas
                or Arrow table can stand wherever the file has a path. For a folder of tables, or a
                SQLite or DuckDB file, a draft is written beside `out`, and an error says so.
        """
        if not isinstance(schema, str | os.PathLike | Mapping):
            raise InputError(
                f"schema must be the path of a YAML file or a dict, not a {type(schema).__name__}."
            )
        given = schema if isinstance(schema, Mapping) else Location.of(schema)
        if isinstance(given, Location) and (given.is_folder() or kind_of_database(given)):
            place, reading = Location.of(out), among(options, declared(TextOptions))
            write_draft(given, place.parent / f"{place.name}.yaml", TableOptions(**reading))
        like, shares = _recipe_in(options), _shares_in(options)

        def read(workspace: Workspace, chosen: TableOptions) -> GraphInput:
            return read_tables(
                workspace, *tables_in_schema(given, chosen), flags=chosen, like=like, shares=shares
            )

        def files(chosen: TableOptions) -> Files:
            if isinstance(given, Mapping):
                return None
            nodes, edges, targets = tables_in_schema(given, chosen)
            tables = filter(None, [*nodes.values(), *edges.values(), targets])
            return [given, *(files_of_tables(tables) or ())]

        return cls._write(read, files, out, options, like=like)

    @classmethod
    def from_ogb(cls, root: PathLike, out: PathLike, **options: Any) -> "Graph":
        """Imports a folder with the `raw` and `split` files of an OGB node property dataset."""
        folder = Location.of(root)
        return cls._write(
            lambda workspace, chosen: read_ogb(workspace, folder, chosen),
            lambda _: files_under(folder),
            out,
            options,
            tuple(
                field.name
                for field in fields(TableOptions)
                if field.name not in ("encode", "edge_label", "edge_time", "accept")
            ),
        )

    @classmethod
    def from_pyg(cls, data: "Data | HeteroData | str", out: PathLike, **options: Any) -> "Graph":
        """Imports a PyG graph with its edges exactly as given, or a dataset like "Planetoid/Cora".

        Tensors with a row for each node or edge keep their names. Splits come from `train_mask`,
        `train_idx` or `train_index`, and likewise for `val` and `test`. In an integer `y`, a
        negative value means no label.
        """
        from raygraph.importing import pyg  # Loads torch, which tables do not need.

        def read(workspace: Workspace, _: TableOptions) -> GraphInput:
            return pyg.read_data(
                workspace, pyg.named_dataset(data) if isinstance(data, str) else data
            )

        return cls._write(read, lambda _: None, out, options, takes=(), is_tables=False)

    @classmethod
    def from_partitions(
        cls,
        root: PathLike,
        out: PathLike,
        *,
        nodes: Any = None,
        node_type: str | None = None,
        **options: Any,
    ) -> "Graph":
        """Imports a folder that a `Partitioner` wrote, with its partitions.

        That folder has no labels or splits. `nodes` is a table of them, in which `id` is the
        number of a node of `node_type`. It can leave nodes out.
        """
        from raygraph.importing.partitions import read_partitions
        from raygraph.store.pyg_folder import PygFolder

        def read(workspace: Workspace, chosen: TableOptions) -> GraphInput:
            if options.get("partitions") or options.get("layout", "ranges") != "ranges":
                raise InputError("The folder's partitions are kept, so they cannot be chosen.")
            graph = read_partitions(workspace, PygFolder(Location.of(root)))
            if nodes is None:
                return graph
            names, labelled = [each.name for each in graph.nodes], list(graph.nodes)
            if node_type is not None or len(names) > 1:
                require_choice("--node-type", node_type, names)
            place = names.index(node_type or names[0])
            labelled[place] = with_labels(workspace, labelled[place], nodes, chosen)
            return replace(graph, nodes=labelled)

        def files(chosen: TableOptions) -> Files:
            labels = files_of_tables([Given(nodes, chosen)])
            is_stamped = labels is not None and node_type is None
            return [*files_under(Location.of(root)), *(labels or ())] if is_stamped else None

        takes = (
            "id",
            "label",
            "split",
            "task",
            "null",
            *(field.name for field in fields(TextOptions)),
        )
        return cls._write(read, files, out, options, takes, is_tables=False)

    @classmethod
    def _write(
        cls,
        read: Callable[[Workspace, TableOptions], GraphInput],
        files: Callable[[TableOptions], Files],
        out: PathLike,
        options: dict[str, Any],
        takes: tuple[str, ...] = tuple(field.name for field in fields(TableOptions)),
        *,
        is_tables: bool = True,
        like: Recipe | None = None,
    ) -> "Graph":
        how = {field.name for field in fields(WorkOptions)} & options.keys()
        work = WorkOptions(**{name: options.pop(name) for name in how})
        known = {*takes, *(field.name for field in fields(StoreOptions))}
        if unknown := sorted(options.keys() - known):
            raise InputError(
                f'The option "{unknown[0]}" does not apply to this kind of input, which takes '
                f"{', '.join(sorted(known | {field.name for field in fields(WorkOptions)}))}."
            )
        if like is not None:
            options = like.drawing | options
        tables = TableOptions(**{k: v for k, v in options.items() if k in takes})
        storage = StoreOptions(**{k: v for k, v in options.items() if k not in takes})
        if like is not None:
            options["like"] = like.fingerprint
        stamp = stamp_of(files(tables), options) if work.resume else None
        given = Input(lambda workspace: read(workspace, tables), lambda: files(tables), is_tables)
        return cls(import_graph(given, Location.of(out), storage, work, stamp))

    @property
    def path(self) -> str:
        return self._store.location.address

    @property
    def num_nodes(self) -> int:
        """Of all types, or after `of_type` of that one."""
        focus = self._store.focus
        return self._store.num_nodes if focus is None else focus.count

    @property
    def num_edges(self) -> int:
        """Stored directed edges: an undirected edge counts twice."""
        return self._store.num_edges

    @property
    def num_features(self) -> int:
        """The last dimension of a batch's `x`, or 0 if there are no features."""
        features = self._store.nodes.attribute(FEATURES)
        return 0 if features is None else features.width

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

    def metadata(self) -> tuple[list[str], list[tuple[str, str, str]]]:
        """The node types and the edge types, as PyG's `to_hetero` takes them."""
        return [n.name for n in self._store.node_types], [e.key for e in self._store.edge_types]

    def of_type(self, node_type: str) -> "Graph":
        """The same graph, with that node type as the one that is predicted and described."""
        return Graph(self._store.focused(node_type))

    def describe(self, plans: PathLike | None = None) -> dict[str, Any]:
        """What `raygraph info --json` prints: each type's degrees, labels and splits; the plans.

        Args:
            plans: Where plans are kept; in the graph's folder by default.
        """
        return describe(self._store, plans)

    def __repr__(self) -> str:
        return f"Graph({self.path!r}, num_nodes={self.num_nodes}, num_edges={self.num_edges})"


def store_of(graph: Graph | PathLike) -> GraphStore:
    return (graph if isinstance(graph, Graph) else Graph.open(graph))._store


def _shares_in(options: dict[str, Any]) -> tuple[float, float] | None:
    given = options.get("split_shares")
    return None if given is None else SHARES.check("--split-shares", given)


def _recipe_in(options: dict[str, Any]) -> Recipe | None:
    """Takes `like` out: a path, a `Graph` or a `Run`."""
    if (like := options.pop("like", None)) is None:
        return None
    features = TableOptions(features=options.get("features")).features or ()
    if options.get("encode") is not None or not all(name.endswith(".npy") for name in features):
        raise InputError("--like brings the features and their encoders, so they cannot be chosen.")
    return recipe_at(Location.of(getattr(like, "path", like)))
