"""Small graphs that tests share."""

import numpy as np
import pyarrow as pa
import torch
from hypothesis import strategies as st
from pyarrow import parquet
from torch_geometric.data import Data

from raygraph.kernels.csr import Topology
from raygraph.kernels.edges import edge_order, symmetrize

NUM_NODES = 200
SPLITS = {"train": range(0, 124, 2), "val": range(1, 101, 2), "test": range(150, 200)}


def numbered_data():
    """A directed graph whose values give their rows away: `x[i] = (i, -i)`, `y[i] = i % 3`."""
    edge_index = torch.from_numpy(np.random.default_rng(0).integers(NUM_NODES - 5, size=(2, 600)))
    nodes = torch.arange(NUM_NODES)
    return Data(
        x=torch.stack([nodes, -nodes], 1).float(),
        y=nodes % 3,
        odd=nodes % 2 == 1,
        edge_index=edge_index,
        edge_attr=edge_index.t().double(),
        **{f"{name}_idx": torch.tensor(members) for name, members in SPLITS.items()},
    )


@st.composite
def edge_lists(draw, max_nodes=24):
    """`(num_nodes, src, dst)`, with loops, repeats and isolated nodes."""
    num_nodes = draw(st.integers(1, max_nodes))
    node = st.integers(0, num_nodes - 1)
    edges = np.array(draw(st.lists(st.tuples(node, node), max_size=70)), np.int64).reshape(-1, 2)
    return num_nodes, edges[:, 0], edges[:, 1]


def topology_of(num_nodes, src, dst):
    order = edge_order(dst, src, num_nodes, num_nodes)
    incoming = type(order)(order.indptr, src[order.indices].astype(np.int32))
    return Topology(incoming, symmetrize(incoming))


def rows_of(csr):
    return [row.tolist() for row in np.split(csr.indices, csr.indptr[1:-1])][: csr.num_rows]


def write_table(path, content):
    """Text goes to a file as it is, and a dict of columns as Parquet."""
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    else:
        parquet.write_table(pa.table(content), path)
    return path


def whole(store, rows, name):
    """An attribute, put together again from its shards."""
    partition, place = store.placement(rows)
    return np.array([store.shard(rows, name, k)[i] for k, i in zip(partition, place, strict=True)])


def stored_edges(store):
    incoming = store.topology().incoming
    return list(zip(incoming.indices.tolist(), incoming.row_of_each_entry().tolist(), strict=True))


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def communities(num_nodes, count=40):
    """`(num_nodes, src, dst)`, with four in five edges inside one of `count` communities."""
    rng = np.random.default_rng(0)
    src, dst = rng.integers(num_nodes, size=(2, 5 * num_nodes))
    inside = dst // count * count + src % count
    return num_nodes, src, np.where(rng.random(len(src)) < 0.8, inside % num_nodes, dst)
