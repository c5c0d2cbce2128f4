"""The batch contract: from a batch's flat arrays to a PyG object. See docs/pipeline.md."""

import threading
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, from_numpy
from torch_geometric.data import Data, HeteroData

from raygraph.batching.layout import OF_NODES, spans
from raygraph.store.plan import Arrays
from raygraph.store.schema import FEATURES, Attribute
from raygraph.streaming.assembly import assemble
from raygraph.streaming.contents import Contents
from raygraph.streaming.filler import emptied
from raygraph.streaming.resident import ResidentRows
from raygraph.tensors import for_reading, from_stored

# On a thread beside a training step, a larger copy would start a second team of torch's
# threads, which competes with the step's.
_LARGEST_SERIAL_COPY = 32_767
_NARROW = ("float16", "bfloat16")


def to_batch(
    contents: Contents, arrays: Arrays | None, resident: ResidentRows | None = None
) -> Data | HeteroData:
    """A filler for None. Copies what others hold, so that a change in place stays in the batch."""
    if arrays is None:
        return emptied(to_batch(contents, _nothing(contents), resident))
    stores = dict(zip(contents.groups, [*_nodes(arrays), *_edges(arrays)], strict=True))
    outputs = sum(stores[group]["batch_size"] for group in contents.groups[: len(contents.nodes)])
    for field in contents.fields:
        stores[field.group][field.name] = _rows(arrays[field.column], field.attribute)
    for nodes in contents.resident:
        assert resident is not None
        own = stores[contents.group(nodes)]
        own[FEATURES] = resident(nodes, own["n_id"].numpy())
    if contents.links is not None:
        outputs = len(arrays["link_id"])
        stores[contents.group(contents.links)] |= _links(arrays)
    batch = assemble(HeteroData() if contents.typed else Data(), stores)
    batch.batch_size, batch.loss_weight = outputs, float(outputs > 0)
    if contents.gcn_norm:
        batch.gcn_edge_index, batch.gcn_edge_weight = _gcn_edges(batch.edge_index, batch.in_degree)
    return batch


def _nothing(contents: Contents) -> Arrays:
    none, num_types = np.empty(0, np.int64), len(contents.nodes)
    arrays = dict.fromkeys(["n_id", "e_id", "edge_index", "link_id", "link_src", "link_dst"], none)
    arrays |= {field.column: none for field in contents.fields}
    arrays |= {"in_degree": none} if contents.links is None else {}
    arrays |= {"seed_time": none} if contents.timed or contents.in_time else {}
    arrays |= {"age": np.empty(0, np.float32)} if contents.in_time else {}
    return arrays | {
        "node_offsets": np.zeros(num_types + 1, np.int64),
        "hop_ends": np.zeros(num_types, np.int64),
        "edge_offsets": np.zeros(len(contents.edges) + 1, np.int64),
    }


def _nodes(arrays: Arrays) -> Iterator[dict[str, Any]]:
    """With dozens of types, a call for each costs more than the copying, so that is done once."""
    types, n_id = spans(arrays["node_offsets"]), arrays["n_id"].astype(np.int64)
    columns = {"n_id": n_id, "output_node_mask": np.zeros(len(n_id), bool)}
    for name in filter(arrays.__contains__, OF_NODES):
        columns[name] = arrays[name].astype(np.int64 if name == "in_degree" else arrays[name].dtype)
    for own, ends in zip(types, arrays["hop_ends"].reshape(len(types), -1).tolist(), strict=True):
        columns["output_node_mask"][own.start : own.start + ends[0]] = True
        fields: dict[str, Any] = {name: from_numpy(values[own]) for name, values in columns.items()}
        yield fields | {"num_nodes": own.stop - own.start, "hop_ends": ends, "batch_size": ends[0]}


def _edges(arrays: Arrays) -> Iterator[dict[str, Any]]:
    e_id, ends = arrays["e_id"].astype(np.int64), arrays["edge_index"].astype(np.int64)
    for start, stop in pairwise(arrays["edge_offsets"].tolist()):
        edge_index = ends[2 * start : 2 * stop].reshape(2, stop - start)
        yield {"edge_index": from_numpy(edge_index), "e_id": from_numpy(e_id[start:stop])}


def _links(arrays: Arrays) -> dict[str, Tensor]:
    ends = from_numpy(np.stack([arrays["link_src"], arrays["link_dst"]], dtype=np.int64))
    return {
        "input_id": from_numpy(arrays["link_id"].astype(np.int64)),
        "edge_label_index": ends,
        "edge_label": (torch.arange(ends.size(1)) < len(arrays["link_id"])).float(),
    }


def _rows(values: np.ndarray, attribute: Attribute) -> Tensor:
    values = values.view(attribute.storage).reshape(-1, *attribute.shape)
    if attribute.name == FEATURES and attribute.dtype in _NARROW:
        return _widened(from_stored(for_reading(values), attribute.dtype))
    return from_stored(values if values.flags.writeable else values.copy(), attribute.dtype)


def _widened(narrow: Tensor) -> Tensor:
    # numpy asks for huge pages, which are much quicker to fill than torch's.
    wide = from_numpy(np.empty(narrow.shape, np.float32))
    if threading.current_thread() is threading.main_thread():
        return wide.copy_(narrow)
    pieces = (each.view(-1).split(_LARGEST_SERIAL_COPY) for each in (wide, narrow))
    torch._foreach_copy_(*pieces)
    return wide


def _gcn_edges(edge_index: Tensor, in_degree: Tensor) -> tuple[Tensor, Tensor]:
    """What PyG's `gcn_norm` gives these edges in the whole graph, with one loop for each node."""
    is_loop = edge_index[0] == edge_index[1]
    # An induced subgraph has all of its nodes' loops.
    degree = in_degree + 1 - torch.bincount(edge_index[0, is_loop], minlength=len(in_degree))
    edges = torch.cat([edge_index[:, ~is_loop], torch.arange(len(degree)).expand(2, -1)], 1)
    return edges, degree.float().rsqrt()[edges].prod(0)
