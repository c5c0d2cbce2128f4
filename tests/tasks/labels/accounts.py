"""Accounts whose label has planted causes: their own `age`, or a neighbour's `flag`."""

import numpy as np
import pandas as pd

QUICK = {"epochs": 15, "hidden": 32, "batch_size": 128, "runtime": "local"}


def accounts(count=900, of=900):
    """The nodes and edges among the first `count`."""
    rng = np.random.default_rng(0)
    (src, dst), age = rng.integers(of, size=(2, of)), rng.uniform(100, 1000, of).round()
    flag = rng.random(of) < 0.06
    label = age < 200
    label[src[flag[dst]]] = label[dst[flag[src]]] = True
    nodes = pd.DataFrame(
        {
            "id": [f"a{number}" for number in range(of)],
            "age": age,
            "flag": flag.astype(int),
            "noise": rng.normal(size=of),
            "shop": rng.choice(["north", "south", "west"], of),
            "label": label,
        }
    )
    kept = (np.maximum(src, dst) < count) & (src != dst)
    edges = pd.DataFrame({"src": nodes.id.to_numpy()[src], "dst": nodes.id.to_numpy()[dst]})
    return nodes[:count], edges[kept]


def neighbours(edges, id):
    return {*edges.dst[edges.src == id], *edges.src[edges.dst == id]}
