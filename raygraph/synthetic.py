"""Generated graphs for the demo and the benchmarks."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class GeneratedGraph:
    """Tables with the default column names: id, features, label, split; src, dst."""

    nodes: pa.Table
    edges: pa.Table


def generate_graph(
    *,
    num_nodes: int,
    num_edges: int,
    num_features: int,
    num_classes: int,
    train_share: float = 0.6,
    community_size: int = 200,
    seed: int = 0,
) -> GeneratedGraph:
    """Draws a graph with communities, heavy-tailed degrees and shuffled ids.

    A community has one class, and three edges in four stay inside a community. Features are a
    class's centre under heavy noise, so a model gains from looking at neighbours. The edges are
    drawn independently: a few are loops or repeats.
    """
    rng = np.random.default_rng(seed)
    popularity = np.minimum(rng.pareto(1.8, num_nodes) + 1, np.sqrt(num_nodes) * 2)
    ceiling = np.cumsum(popularity)
    floor = ceiling - popularity

    src = np.searchsorted(ceiling, rng.uniform(0, ceiling[-1], num_edges))
    first = src // community_size * community_size
    last = np.minimum(first + community_size, num_nodes) - 1
    inside = rng.random(num_edges) < 0.75
    low, high = np.where(inside, floor[first], 0), np.where(inside, ceiling[last], ceiling[-1])
    dst = np.searchsorted(ceiling, rng.uniform(low, high))

    node_id = rng.permutation(num_nodes)
    label = np.empty(num_nodes, np.int64)
    label[node_id] = np.arange(num_nodes) // community_size % num_classes
    centres = rng.standard_normal((num_classes, num_features), np.float32)
    features = rng.standard_normal((num_nodes, num_features), np.float32)
    features += (centres * np.float32(1.5 / np.sqrt(num_features)))[label]

    held_out = (1 - train_share) / 2
    split = rng.choice(["train", "val", "test"], num_nodes, p=[train_share, held_out, held_out])
    nodes = {
        "id": np.arange(num_nodes),
        "features": pa.FixedSizeListArray.from_arrays(features.ravel(), num_features),
        "label": label,
        "split": split,
    }
    return GeneratedGraph(pa.table(nodes), pa.table({"src": node_id[src], "dst": node_id[dst]}))
