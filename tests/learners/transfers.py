"""Accounts whose label follows from their edges' amounts, and from their neighbours' labels."""

import numpy as np
import pandas as pd

from raygraph import Graph


def transfers(count=300, seed=0):
    rng = np.random.default_rng(seed)
    kind = rng.integers(3, size=count)
    nodes = pd.DataFrame({"id": [f"a{n}" for n in range(count)], "age": rng.normal(size=count)})
    nodes["label"] = np.array(["shop", "mule", "person"])[kind]
    nodes["split"] = np.array(["train", "train", "train", "val", "test"])[np.arange(count) % 5]
    src, dst = rng.integers(count, size=(2, 12 * count))
    is_kept = (kind[src] == kind[dst]) | (rng.random(len(src)) < 0.25)
    edges = pd.DataFrame({"src": nodes.id.values[src], "dst": nodes.id.values[dst]})
    edges["amount"] = rng.normal(0.7 * (kind[src] == 1), 1).round(3)
    edges["way"] = rng.choice(["card", "cash", "wire"], len(edges))
    return nodes, edges[is_kept].reset_index(drop=True)


def imported(folder, nodes, edges, **options):
    return Graph.from_tables(nodes.to_dict("list"), edges.to_dict("list"), folder, **options)
