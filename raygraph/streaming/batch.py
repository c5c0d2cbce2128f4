"""The batch contract: from a batch's flat arrays to a PyG object. See docs/pipeline.md."""

import threading
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from raygraph.batching.subgraphs import key
from raygraph.store.plan import Arrays
from raygraph.store.schema import FEATURES, Group, RowType
from raygraph.streaming.assembly import assemble, store_of
from raygraph.streaming.contents import Contents, column_of
from raygraph.streaming.filler import emptied
from raygraph.tensors import for_reading, from_stored

# On a thread beside a training step, a larger copy would start a second team of torch's
# threads, which competes with the step's.
_LARGEST_SERIAL_COPY = 32_767


def to_batch(contents: Contents, arrays: Arrays | None) -> Data | HeteroData:
    """A filler for None. Copies every array, so that a change in place stays in the batch."""
    if arrays is None:
        nothing: Arrays = defaultdict(lambda: np.empty(0, np.int64))
        nothing |= {key(nodes, "hop_ends"): np.zeros(1, np.int64) for nodes, _ in contents.nodes}
        return emptied(to_batch(contents, nothing))
    nodes = {contents.group(rows): _ids(arrays, rows, "n_id") for rows, _ in contents.nodes}
    edges = {
        contents.group(rows): (_edge_index(arrays, rows), _ids(arrays, rows, "e_id"))
        for rows, _ in contents.edges
    }
    empty = HeteroData() if contents.typed else Data()
    batch = assemble(empty, nodes, edges, lambda _: _joined_rows(contents, arrays))
    outputs = 0
    for rows, _ in contents.nodes:
        store = store_of(batch, contents.group(rows))
        store.hop_ends = arrays[key(rows, "hop_ends")].tolist()
        store.batch_size = store.hop_ends[0]
        store.output_node_mask = torch.from_numpy(np.arange(store.num_nodes) < store.batch_size)
        if contents.links is None:
            store.in_degree = _ids(arrays, rows, "in_degree")
        if contents.in_time:
            store.age = torch.tensor(arrays[key(rows, "age")], dtype=torch.float32)
        if contents.timed or contents.in_time:
            store.seed_time = torch.tensor(arrays[key(rows, "seed_time")])
        outputs += store.batch_size
    if (links := contents.links) is not None:
        store = store_of(batch, contents.group(links))
        store.input_id = _ids(arrays, links, "link_id")
        outputs = len(store.input_id)
        ends = [_ids(arrays, links, end) for end in ("link_src", "link_dst")]
        store.edge_label_index = torch.stack(ends)
        store.edge_label = (torch.arange(len(ends[0])) < outputs).float()
    batch.batch_size, batch.loss_weight = outputs, float(outputs > 0)
    if contents.gcn_norm:
        batch.gcn_edge_index, batch.gcn_edge_weight = _gcn_edges(batch.edge_index, batch.in_degree)
    return batch


def _ids(arrays: Arrays, rows: RowType, name: str) -> Tensor:
    return torch.from_numpy(arrays[key(rows, name)].astype(np.int64))


def _edge_index(arrays: Arrays, edges: RowType) -> Tensor:
    sizes = np.diff(arrays[key(edges, "indptr")])
    dst = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    return torch.from_numpy(np.stack([arrays[key(edges, "src")], dst], dtype=np.int64))


def _joined_rows(contents: Contents, arrays: Arrays) -> Iterator[tuple[Group, str, Tensor]]:
    """The rows that the supplier has looked up already."""
    labels = [(nodes, [nodes.target]) for nodes, _ in contents.nodes if nodes.target]
    for rows, attributes in [*contents.nodes, *labels, *contents.edges]:
        for attribute in attributes:
            values = arrays[column_of(rows, attribute)].view(attribute.storage)
            values = values.reshape(-1, *attribute.shape)
            is_narrow = attribute.name == FEATURES and attribute.dtype in ("float16", "bfloat16")
            if is_narrow and contents.widens:
                tensor = _widened(from_stored(for_reading(values), attribute.dtype))
            else:
                tensor = from_stored(values.copy(), attribute.dtype)
            yield contents.group(rows), contents.field(rows, attribute), tensor


def _widened(narrow: Tensor) -> Tensor:
    # numpy asks for huge pages, which are much quicker to fill than torch's.
    wide = torch.from_numpy(np.empty(narrow.shape, np.float32))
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
