"""Import from a PyG `Data`, whose edges and values are kept exactly as they are."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric.data import Data

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing import cells
from raygraph.importing.edge_attributes import EdgeAttribute
from raygraph.importing.edges import arrange
from raygraph.importing.write import Layout, write_graph
from raygraph.store.graph_writer import Column, Nodes
from raygraph.store.schema import FEATURES, SPLITS, TARGET, UNLABELLED

_PIECE_BYTES = 32 << 20
_MAX_CLASSES = 1 << 24
_SPLIT_KEYS = {
    split: [f"{name}_{suffix}" for name in names for suffix in ("mask", "idx", "index")]
    for split, names in zip(SPLITS, (["train"], ["val", "valid"], ["test"]), strict=True)
}


def import_data(folder: Path, data: Data, layout: Layout) -> None:
    if not isinstance(data, Data):
        raise InputError(f"Expected a torch_geometric.data.Data, not {type(data).__name__}.")
    num_nodes = data.num_nodes or 0
    if num_nodes == 0:
        raise InputError("data has no nodes, and a graph needs at least one.")
    src, dst = _edge_index(data, num_nodes)
    split_keys = {
        split: key
        for split, keys in _SPLIT_KEYS.items()
        if (key := next((key for key in keys if key in data), None))
    }

    columns, edge_attributes, unused = [], [], []
    for key, value in sorted(data.items()):
        if key in ("edge_index", "num_nodes", TARGET, *split_keys.values()):
            continue
        usable = isinstance(value, Tensor) and value.ndim > 0 and all(value.shape[1:])
        if key == FEATURES or (usable and data.is_node_attr(key)):
            columns.append(_node_column(key, _rows(data, key, num_nodes)))
        elif usable and data.is_edge_attr(key) and len(value) == len(src):
            edge_attributes.append(EdgeAttribute(key, _numpy(value)))
        else:
            unused.append(key)
    if unused:
        progress.say(f"Not used, for lack of a row for each node or edge: {', '.join(unused)}.")

    nodes = Nodes(
        ids=pa.array(np.arange(num_nodes)),
        columns=columns,
        target=_target(_rows(data, TARGET, num_nodes)) if TARGET in data else None,
        splits={split: _members(key, data[key], num_nodes) for split, key in split_keys.items()},
    )
    edges = arrange(src, dst, num_nodes, np.arange(len(src)), add_reverses=False)
    write_graph(folder, nodes, edges, edge_attributes, layout)


def _numpy(tensor: Tensor) -> np.ndarray:
    tensor = torch.as_tensor(tensor).detach().cpu().to_dense().as_subclass(Tensor)
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _rows(data: Data, key: str, num_nodes: int) -> np.ndarray:
    values = _numpy(data[key])
    if values.ndim == 0 or len(values) != num_nodes or values.size == 0:
        raise InputError(
            f"data.{key} has shape {list(values.shape)}, but needs a row of values for each of "
            f"the {num_nodes} nodes."
        )
    return values


def _edge_index(data: Data, num_nodes: int) -> np.ndarray:
    if data.edge_index is None:
        raise InputError("data has no edge_index. Convert its adjacency to one.")
    edges = _numpy(data.edge_index)
    if edges.ndim != 2 or len(edges) != 2 or (edges.size and edges.dtype.kind not in "iu"):
        raise InputError(
            "data.edge_index must hold integers in shape [2, num_edges], not "
            f"{edges.dtype} in shape {list(edges.shape)}."
        )
    _check_nodes("edge_index", edges, num_nodes)
    return edges.astype(np.int64, copy=False)


def _check_nodes(key: str, ids: np.ndarray, num_nodes: int) -> None:
    if (place := cells.first_true((ids < 0) | (ids >= num_nodes))) is not None:
        raise InputError(
            f"data.{key} holds node {ids.flat[place]}, but data has {num_nodes} nodes, numbered "
            "from 0."
        )


def _node_column(key: str, values: np.ndarray) -> Column:
    def pieces() -> Iterator[np.ndarray]:
        step = max(_PIECE_BYTES // values[:1].nbytes, 1)
        for start in range(0, len(values), step):
            piece = values[start : start + step]
            if key == FEATURES and (place := cells.first_true(~np.isfinite(piece))) is not None:
                raise InputError(
                    f"data.x[{start + place // piece[0].size}] holds {piece.flat[place]}. "
                    "Replace NaN and infinite features, for example with torch.nan_to_num."
                )
            yield piece

    return replace(Column.whole(key, values, key), pieces=pieces())


def _target(y: np.ndarray) -> Column:
    if y.dtype.kind == "f" or y.size != len(y):
        return Column.whole(TARGET, y, TARGET)
    # Classes keep their numbers, so that a model written for `data` fits the batches.
    places = np.maximum(y.reshape(-1).astype(np.int64), UNLABELLED)
    if places.max() >= _MAX_CLASSES:
        raise InputError(
            f"data.y holds class {places.max()}. Number the classes from 0, or make y a float "
            "tensor if it holds quantities."
        )
    return Column.whole(TARGET, places, TARGET, pa.array(np.arange(places.max() + 1)))


def _members(key: str, given: Tensor, num_nodes: int) -> np.ndarray:
    values = _numpy(given)
    is_mask = key.endswith("_mask")
    if is_mask and values.dtype == bool and values.shape == (num_nodes,):
        return np.flatnonzero(values)
    if not is_mask and values.dtype.kind in "iu" and values.ndim == 1:
        _check_nodes(key, values, num_nodes)
        return np.unique(values)
    expected = f"booleans in shape [{num_nodes}]" if is_mask else "node ids in one dimension"
    raise InputError(
        f"data.{key} must hold {expected}, not {values.dtype} in shape {list(values.shape)}."
    )
