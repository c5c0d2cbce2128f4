"""Import from a folder of PyG's partitions, which stay as they are."""

from dataclasses import replace
from functools import partial

import numpy as np

from raygraph.errors import InputError
from raygraph.importing.edges import EdgeInput, edges_as_given
from raygraph.importing.ids import numbered_ids
from raygraph.importing.precision import widened
from raygraph.importing.pyg import in_pieces
from raygraph.importing.write import GraphInput
from raygraph.store.columns import Column
from raygraph.store.graph_writer import Nodes
from raygraph.store.pyg_folder import PygFolder
from raygraph.store.schema import Attribute, EdgeType, NodeType, RowType, group_of
from raygraph.store.workspace import Workspace


def read_partitions(workspace: Workspace, folder: PygFolder) -> GraphInput:
    node_types = [rows for rows in folder.row_types if isinstance(rows, NodeType)]
    counts = {nodes.name: nodes.count for nodes in node_types}
    owners = [partial(folder.owners, nodes) for nodes in node_types]
    return GraphInput(
        [_nodes(folder, nodes) for nodes in node_types],
        [
            _edges(workspace, folder, rows, counts)
            for rows in folder.row_types
            if isinstance(rows, EdgeType)
        ],
        (folder.num_partitions, list(owners)),
    )


def _nodes(folder: PygFolder, nodes: NodeType) -> Nodes:
    columns = [
        in_pieces(
            replace(each, columns=[each.name]),
            partial(_rows, folder, nodes, each),
            f"In {folder.root}, {each.name}",
        )
        for each in nodes.attributes
    ]
    return Nodes(name=nodes.name, ids=numbered_ids(nodes.count), columns=columns)


def _edges(
    workspace: Workspace, folder: PygFolder, edges: EdgeType, counts: dict[str, int]
) -> EdgeInput:
    pairs, size = np.full((2, edges.count), -1), (counts[edges.src], counts[edges.dst])
    for part in range(folder.num_partitions):
        if (own := folder.edges(part).get(group_of(edges, typed=folder.typed))) is not None:
            folder.owners(edges, own.edge_id.numpy())
            pairs[:, own.edge_id.numpy()] = own.edge_index.numpy()
    if (wrong := np.flatnonzero(((pairs < 0) | (pairs >= np.array(size)[:, None])).any(0))).size:
        raise InputError(
            f'In {folder.root}, edge {wrong[0]} of "{edges.name}" is in no part, or joins an '
            "unknown node. Partition the graph again."
        )
    attributes = [
        Column.whole(
            each.name, widened(_rows(folder, edges, each, 0, edges.count), each.dtype), each.name
        )
        for each in edges.attributes
    ]
    return edges_as_given(workspace, edges.key, pairs, size, attributes)


def _rows(
    folder: PygFolder, rows: RowType, attribute: Attribute, start: int, stop: int
) -> np.ndarray:
    ids = np.arange(start, stop)
    owners = folder.owners(rows, ids)
    piece = np.empty((len(ids), *attribute.shape), attribute.storage)
    for owner in np.unique(owners).tolist():
        piece[owners == owner] = folder.read(owner, rows, attribute.name, ids[owners == owner])
    return piece
