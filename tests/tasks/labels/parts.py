"""Small tables of labelled edges, and of labelled graphs."""

import numpy as np
import pandas as pd


def ratings(count=1200, nodes=60, *, coin=False, timed=False, seed=0):
    """A rating is good mostly if its destination is, which no column tells."""
    rng = np.random.default_rng(seed)
    src, dst = rng.integers(nodes, size=(2, count))
    is_good = np.where(rng.random(count) < (1 if coin else 0.1), rng.random(count) < 0.5, dst % 2)
    edges = pd.DataFrame({"src": src, "dst": dst, "amount": rng.lognormal(size=count).round(2)})
    edges["good"] = is_good.astype(int)
    return edges.assign(time=rng.integers(count // 3, size=count)) if timed else edges


def chains(count=240, seed=0):
    """Nodes, edges and graphs. A graph's label counts its double bonds between two a's."""
    rng = np.random.default_rng(seed)
    graph = np.repeat(np.arange(count), rng.integers(1, 12, count))
    kind = rng.choice(["a", "b"], len(graph), p=[0.7, 0.3])
    nodes = pd.DataFrame({"id": np.arange(len(graph)), "graph": graph, "kind": kind})
    src = np.flatnonzero(graph[1:] == graph[:-1])
    bond = rng.choice(["single", "double"], len(src))
    counted = (bond == "double") & (kind[src] == "a") & (kind[src + 1] == "a")
    label = np.bincount(graph[src], counted, count) + rng.normal(0, 0.01, count)
    graphs = pd.DataFrame({"id": np.arange(count), "label": label})
    return nodes, pd.DataFrame({"src": src, "dst": src + 1, "bond": bond}), graphs
