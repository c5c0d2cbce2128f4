"""Import from a PyG `Data` or `HeteroData`, whose edges and values are kept exactly as they are."""

import difflib
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric import datasets
from torch_geometric.data import Data, HeteroData

from raygraph import progress
from raygraph.errors import InputError
from raygraph.importing.arrays import rows_per_piece
from raygraph.importing.edges import EdgeInput, edges_as_given
from raygraph.importing.ids import numbered_ids
from raygraph.importing.meaning.labels import not_flags, with_task
from raygraph.importing.precision import widened
from raygraph.importing.readers import cells
from raygraph.importing.splits import in_memory
from raygraph.importing.write import GraphInput
from raygraph.store.columns import Column, Values
from raygraph.store.graph_writer import Nodes
from raygraph.store.schema import FEATURES, PLAIN_EDGES, PLAIN_NODES, TARGET, UNLABELLED, Attribute
from raygraph.store.workspace import Workspace
from raygraph.tensors import SPLIT_KEYS, as_stored, check_range, dtype_name

_MAX_CLASSES = 1 << 24


def read_data(workspace: Workspace, data: Data | HeteroData) -> GraphInput:
    if not isinstance(data, Data | HeteroData):
        raise InputError(f"Expected a PyG Data or HeteroData, not {type(data).__name__}.")
    if not data.num_nodes:
        raise InputError("data has no nodes, and a graph needs at least one.")
    used: set[str] = set()
    if isinstance(data, Data):
        nodes = [_nodes(PLAIN_NODES, "data", data, used)]
        edges = [_edges(workspace, PLAIN_EDGES, "data", data, {PLAIN_NODES: data.num_nodes}, used)]
    else:
        nodes = [_nodes(name, f"data[{name!r}]", data[name], used) for name in data.node_types]
        counts = {each.name: each.ids.count for each in nodes}
        edges = [
            _edges(workspace, key, f"data[{key}]", data[key], counts, used)
            for key in data.edge_types
        ]
    if unused := sorted(set(data.keys()) - used - {"edge_index", "num_nodes"}):
        progress.say(f"Not used, for lack of a row for each node or edge: {', '.join(unused)}.")
    return GraphInput(nodes, edges)


def named_dataset(name: str) -> Data | HeteroData:
    """A class and maybe its `name`, as in "Planetoid/Cora". PyG may download it."""
    kind, _, which = name.partition("/")
    if kind not in datasets.__all__ or not isinstance(getattr(datasets, kind), type):
        close = difflib.get_close_matches(kind, datasets.__all__, 1)
        raise InputError(
            f'PyG has no dataset "{kind}".{f" There is {close[0]}." if close else ""} Name a class '
            'of torch_geometric.datasets, as in "KarateClub" or "Planetoid/Cora".'
        )
    takes_root = "root" in inspect.signature(getattr(datasets, kind)).parameters
    try:
        dataset = getattr(datasets, kind)(
            *[f"{Path.home()}/.cache/raygraph/pyg/{kind}"] * takes_root, *[which] * bool(which)
        )
    except Exception as error:  # Each dataset fails in its own way, and so does each download.
        raise InputError(f'PyG could not load "{name}": {type(error).__name__}: {error}') from error
    if len(dataset) != 1:
        raise InputError(f'"{name}" holds {len(dataset):,} graphs. Use LightningDataset for those.')
    return dataset[0]


def in_pieces(attribute: Attribute, rows: Callable[[int, int], np.ndarray], name: str) -> Column:
    """From a function that gives any range of rows. Features are checked to be finite."""

    def read(start: int, stop: int) -> Iterator[np.ndarray]:
        step = rows_per_piece(attribute.row_bytes)
        for first in range(start, stop, step):
            values = widened(piece := rows(first, min(first + step, stop)), attribute.dtype)
            if (
                attribute.name == FEATURES
                and (place := cells.first_true(~np.isfinite(values))) is not None
            ):
                raise InputError(
                    f"{name}[{first + place // piece[0].size}] holds {values.flat[place]}. "
                    "Replace NaN and infinite features, for example with torch.nan_to_num."
                )
            yield piece

    return Column(attribute, read)


def _nodes(name: str, at: str, store: Any, used: set[str]) -> Nodes:
    """`at` is how a message names `store`. The keys that were read are added to `used`."""
    count = store.num_nodes
    if not count:
        raise InputError(f"{at} has no nodes. Set its num_nodes, or remove the type.")
    split_keys = {
        split: key
        for split, keys in SPLIT_KEYS.items()
        if (key := next((key for key in keys if key in store), None))
    }
    keys = [
        key
        for key, value in sorted(store.items())
        if key not in ("edge_index", TARGET, *split_keys.values())
        and (key == FEATURES or (_has_rows(value) and store.is_node_attr(key)))
    ]
    used.update(keys, split_keys.values(), [TARGET])
    target = None
    if TARGET in store:
        target = _target(f"{at}.y", _numpy(_rows(f"{at}.y", store[TARGET], count)))
    return Nodes(
        name=name,
        ids=numbered_ids(count),
        columns=[_column(at, key, _rows(f"{at}.{key}", store[key], count)) for key in keys],
        target=target,
        splits=in_memory(
            {split: _members(f"{at}.{k}", store[k], count) for split, k in split_keys.items()}
        )
        or None,
    )


def _edges(
    workspace: Workspace,
    key: tuple[str, str, str],
    at: str,
    store: Any,
    counts: Mapping[str, int],
    used: set[str],
) -> EdgeInput:
    if (given := getattr(store, "edge_index", None)) is None:
        raise InputError(f"{at} has no edge_index. Convert its adjacency to one.")
    edges = _numpy(given)
    if edges.ndim != 2 or len(edges) != 2 or (edges.size and edges.dtype.kind not in "iu"):
        raise InputError(
            f"{at}.edge_index must hold integers in shape [2, num_edges], not "
            f"{edges.dtype} in shape {list(edges.shape)}."
        )
    src, dst = edges = edges.astype(np.int64, copy=False)
    size = counts.get(key[0], 0), counts.get(key[2], 0)
    for name, ids, count in zip(key[::2], (src, dst), size, strict=True):
        if not count:
            raise InputError(f'{at} joins "{name}" nodes, which data lacks. Set their num_nodes.')
        check_range(f"{at}.edge_index", ids, count)
    taken = used if isinstance(store, Data) else set()
    attributes = [
        Column.whole(name, _numpy(value), name)
        for name, value in sorted(store.items())
        if name not in {"edge_index", *taken}
        and _has_rows(value)
        and len(value) == len(src)
        and store.is_edge_attr(name)
    ]
    used.update(column.attribute.name for column in attributes)
    return edges_as_given(workspace, key, edges, size, attributes)


def _has_rows(value: object) -> bool:
    return isinstance(value, Tensor) and value.ndim > 0 and all(value.shape[1:])


def _numpy(tensor: Tensor) -> np.ndarray:
    tensor = torch.as_tensor(tensor)
    return widened(as_stored(tensor), dtype_name(tensor))


def _rows(name: str, given: Any, count: int) -> Tensor:
    values = torch.as_tensor(given)
    if values.ndim == 0 or len(values) != count or values.numel() == 0:
        raise InputError(
            f"{name} has shape {list(values.shape)}, but needs a row of values for each of "
            f"the {count} nodes."
        )
    return values


def _column(at: str, key: str, tensor: Tensor) -> Column:
    values, dtype = as_stored(tensor), dtype_name(tensor)
    attribute = replace(Column.whole(key, values, key).attribute, dtype=dtype)
    return in_pieces(attribute, lambda start, stop: values[start:stop], f"{at}.{key}")


def _target(name: str, y: np.ndarray) -> Column:
    if y.dtype.kind == "f" or y.size != len(y):
        binary = y.ndim == 2 and not not_flags(y).any()
        return with_task(Column.whole(TARGET, y, TARGET), None, binary=binary)
    # Classes keep their numbers, so that a model written for `data` fits the batches.
    places = np.maximum(y.reshape(-1).astype(np.int64), UNLABELLED)
    if places.max() >= _MAX_CLASSES:
        raise InputError(
            f"{name} holds class {places.max()}. Number the classes from 0, or make y a float "
            "tensor if it holds quantities."
        )
    return Column.whole(TARGET, places, TARGET, Values.of(pa.array(np.arange(places.max() + 1))))


def _members(name: str, given: Tensor, count: int) -> np.ndarray:
    values = _numpy(given)
    is_mask = name.endswith("_mask")
    if is_mask and values.dtype == bool and values.shape == (count,):
        return np.flatnonzero(values)
    if not is_mask and values.dtype.kind in "iu" and values.ndim == 1:
        check_range(name, values, count)
        return np.unique(values)
    expected = f"booleans in shape [{count}]" if is_mask else "node ids in one dimension"
    raise InputError(
        f"{name} must hold {expected}, not {values.dtype} in shape {list(values.shape)}."
    )
