"""From a `LinkSupplier`'s arrays to PyG objects."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from raygraph.batching.link_graph import Stage
from raygraph.runtime.interface import Features
from raygraph.store.graph import GraphStore
from raygraph.store.plan import Arrays
from raygraph.store.schema import FEATURES, NodeType
from raygraph.streaming.link_supplier import rows_by_type
from raygraph.tensors import from_stored

Resident = Callable[[NodeType, np.ndarray], Tensor] | None  # gives the features that arrays lack


class TypeRows(NamedTuple):
    """One type's nodes among some of all types."""

    places: Tensor
    n_id: Tensor
    x: Tensor | None


def to_batch(types: Sequence[NodeType], arrays: Arrays | None, resident: Resident = None) -> Data:
    """A filler for None. A sampled batch is also the graph that its links are numbered in."""
    if arrays is None:
        return Data(num_links=0)
    batch = _graph(types, arrays, resident) if "hop_ends" in arrays else Data()
    for name in ("src", "dst", "popularity", "log_chance"):
        batch[name] = torch.tensor(arrays[name])
    batch.num_links = len(batch.src)
    return batch


def whole_graph(store: GraphStore, features: Features, stage: Stage) -> Data:
    """Without later nodes, which would reach a model through a batch norm."""
    nodes, context = stage.whole()
    edges = {
        "edge_index": np.stack([context.indices, context.row_of_each_entry()]),
        "hop_ends": np.array([context.num_rows]),
        "in_degree": np.diff(context.indptr),
    }
    return _graph(store.node_types, edges | rows_by_type(store, features, nodes))


def type_rows(
    types: Sequence[NodeType], arrays: Arrays, resident: Resident = None
) -> dict[str, TypeRows]:
    found = {}
    for kind in types:
        x: Any = None
        if (attribute := kind.attribute(FEATURES)) is not None and resident is not None:
            x = resident(kind, arrays[f"{kind.folder}/n_id"])
        elif attribute is not None:
            stored = arrays[f"{kind.folder}/x"].view(attribute.storage)
            x = from_stored(stored.reshape(-1, *attribute.shape).copy(), attribute.dtype)
        ids = (torch.tensor(arrays[f"{kind.folder}/{name}"]) for name in ("places", "n_id"))
        found[kind.name] = TypeRows(next(ids), next(ids), x)
    return found


def _graph(types: Sequence[NodeType], arrays: Arrays, resident: Resident = None) -> Data:
    edge_index = torch.from_numpy(arrays["edge_index"].reshape(2, -1).astype(np.int64))
    hop_ends = arrays["hop_ends"].tolist()
    return Data(
        edge_index=edge_index,
        e_id=edge_index.new_empty(0),
        in_degree=torch.tensor(arrays["in_degree"]),
        hop_ends=hop_ends,
        batch_size=hop_ends[0],
        num_nodes=hop_ends[-1],
        rows=type_rows(types, arrays, resident),
    )
