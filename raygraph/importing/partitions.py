"""Import from a folder of PyG's partitions, which stay as they are."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from raygraph.errors import InputError
from raygraph.importing.edge_attributes import EdgeAttribute
from raygraph.importing.edges import arrange
from raygraph.importing.precision import widened
from raygraph.importing.pyg import checked_features, rows_per_piece
from raygraph.importing.write import EdgeInput, GraphInput
from raygraph.store.graph_writer import Column, Nodes
from raygraph.store.pyg_folder import PygFolder
from raygraph.store.schema import FEATURES, Attribute, EdgeType, NodeType, RowType, group_of


def read_partitions(folder: PygFolder) -> GraphInput:
    node_types = [rows for rows in folder.row_types if isinstance(rows, NodeType)]
    counts = {nodes.name: nodes.count for nodes in node_types}
    owners = [folder.owners(nodes, np.arange(nodes.count)) for nodes in node_types]
    return GraphInput(
        [_nodes(folder, nodes) for nodes in node_types],
        [_edges(folder, rows, counts) for rows in folder.row_types if isinstance(rows, EdgeType)],
        (folder.num_partitions, np.concatenate(owners)),
    )


def _nodes(folder: PygFolder, nodes: NodeType) -> Nodes:
    columns = []
    for attribute in nodes.attributes:
        pieces = _pieces(folder, nodes, attribute)
        if attribute.name == FEATURES:
            pieces = checked_features(pieces, attribute.dtype, f"In {folder.root}, x")
        columns.append(Column(replace(attribute, columns=[attribute.name]), pieces))
    return Nodes(name=nodes.name, ids=pa.array(np.arange(nodes.count)), columns=columns)


def _edges(folder: PygFolder, edges: EdgeType, counts: dict[str, int]) -> EdgeInput:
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
        EdgeAttribute(
            each.name, widened(np.concatenate([*_pieces(folder, edges, each)]), each.dtype)
        )
        for each in edges.attributes
    ]
    arranged = arrange(pairs[0], pairs[1], size, np.arange(edges.count), add_reverses=False)
    return EdgeInput(edges.key, arranged, attributes)


def _pieces(folder: PygFolder, rows: RowType, attribute: Attribute) -> Iterator[np.ndarray]:
    step = rows_per_piece(attribute.row_bytes)
    for start in range(0, rows.count, step):
        ids = np.arange(start, min(start + step, rows.count))
        owners, piece = (
            folder.owners(rows, ids),
            np.empty((len(ids), *attribute.shape), attribute.storage),
        )
        for owner in np.unique(owners).tolist():
            piece[owners == owner] = folder.read(owner, rows, attribute.name, ids[owners == owner])
        yield piece
