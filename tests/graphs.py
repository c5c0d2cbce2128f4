"""Small graphs that tests share."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from hypothesis import strategies as st
from pyarrow import parquet
from torch_geometric.data import Data, HeteroData

from raygraph.batching.executor import Threads
from raygraph.batching.link_graph import STAGES
from raygraph.batching.link_split import LinkSplit
from raygraph.kernels.csr import Topology
from raygraph.kernels.edges import edge_order, symmetrize
from raygraph.models.signature import NodeInput, Signature
from raygraph.store.schema import EdgeType, NodeType
from raygraph.streaming.contents import Contents
from raygraph.synthetic import generate_graph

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


WROTE, REV_WROTE = ("author", "wrote", "paper"), ("paper", "rev_wrote", "author")
CITES, TAGS = ("paper", "cites", "paper"), ("tag", "on", "paper")


def typed_data():
    """Papers and authors of unlike features, one tag without any, and values that tell the row."""
    rng, data = np.random.default_rng(0), HeteroData()
    data["author"].x = torch.arange(30).half().view(-1, 1).repeat(1, 2)
    data["paper"].x = torch.arange(50).float().view(-1, 1).repeat(1, 20)
    data["paper"].y = torch.arange(50) % 3
    data["paper"].train_mask = torch.arange(50) < 31
    data["paper"].val_mask = torch.arange(50) >= 40
    data["tag"].num_nodes = 1
    for key, count in ((WROTE, 90), (CITES, 120), (TAGS, 6)):
        ends = [rng.integers(data[kind].num_nodes, size=count) for kind in key[::2]]
        data[key].edge_index = torch.tensor(np.stack(ends))
    data[REV_WROTE].edge_index = data[WROTE].edge_index.flip(0)
    for key in (WROTE, CITES):
        data[key].edge_attr = data[key].edge_index.t().double()
    return data


def plain_model(settings, num_features, num_classes):
    from raygraph.models.building import build_model
    from raygraph.models.heads import Multiclass

    inputs = [NodeInput(name="node", kind="features", size=num_features, columns=[])]
    signature = Signature(inputs=inputs, edge_types=None, node_type="node", num_outputs=num_classes)
    return build_model(settings, signature, Multiclass())


def plain_contents(of_nodes=(), of_edges=(), target=None):
    nodes = NodeType(name="node", folder="0", count=1, target=target)
    edges = EdgeType(name="to", src="node", dst="node", folder="0", count=1)
    return Contents(typed=False, nodes=[(nodes, list(of_nodes))], edges=[(edges, list(of_edges))])


def generated_tables(folder, num_nodes=4000):
    sizes = {"num_edges": 5 * num_nodes, "num_features": 8, "num_classes": 4, "community_size": 100}
    tables = generate_graph(num_nodes=num_nodes, **sizes)
    parquet.write_table(tables.nodes, folder / "nodes.parquet", row_group_size=num_nodes // 7)
    parquet.write_table(tables.edges, folder / "edges.parquet")
    return folder / "nodes.parquet", folder / "edges.parquet"


def acm_schema(real_data, folder):
    """The one that docs/import.md shows."""
    manual = (Path(__file__).parent.parent / "docs/import.md").read_text()
    (schema,) = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    for table in (real_data / "acm").iterdir():
        (folder / table.name).symlink_to(table)
    return write_table(folder / "acm.yaml", schema)


def split_links(store, *how):
    """The link task's split, and all of its stages."""
    executor = Threads(store.topology(), 2)
    split = LinkSplit.of(executor, store, *how)
    return split, split.stages(executor, STAGES)
