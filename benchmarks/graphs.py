"""The graphs that are measured, imported as a user would import them."""

from pathlib import Path

import numpy as np
import torch
from pyarrow import parquet

from raygraph import Graph
from raygraph.synthetic import generate_graph

ARXIV_NODES = 169_343
# Drawn, of which about a tenth are repeats. With their reverses, 2.1 million are stored.
ARXIV_EDGES = 1_170_000


def arxiv_shaped(folder: Path, scale: int = 1, num_features: int = 128) -> Graph:
    tables = generate_graph(
        num_nodes=ARXIV_NODES * scale,
        num_edges=ARXIV_EDGES * scale,
        num_features=num_features,
        num_classes=40,
        train_share=90_941 / ARXIV_NODES,
    )
    folder.mkdir()
    parquet.write_table(tables.nodes, folder / "nodes.parquet")
    parquet.write_table(tables.edges, folder / "edges.parquet")
    return from_folder(folder, folder / "graph")


def from_folder(tables: Path, out: Path) -> Graph:
    (edges,) = tables.glob("edges.*")
    return Graph.from_tables(tables / "nodes.parquet", edges, out)


def edge_index(graph: Graph) -> torch.Tensor:
    """Sorted by source, as PyG's datasets are."""
    edges = graph._store.topology().symmetric
    return torch.from_numpy(np.stack([edges.row_of_each_entry(), edges.indices], dtype=np.int64))


def random_nodes(graph: Graph, count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(graph.num_nodes)[:count]


def as_npz(graph: Graph, path: Path) -> Path:
    """For a process that has no raygraph."""
    store = graph._store
    splits = {name: store.labelled(store.nodes, name) for name in ("train", "val", "test")}
    x, y = store.whole(store.nodes, "x").astype(np.float32), store.target(store.nodes)
    np.savez(path, x=x, y=y, edge_index=edge_index(graph), **splits)
    return path
