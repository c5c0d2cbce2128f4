"""Purchases in which customers keep to their own kind of product."""

import numpy as np
import pyarrow as pa

from raygraph import Graph


def purchases(customers=120, products=60, count=1500):
    rng = np.random.default_rng(1)
    who = rng.integers(customers, size=count)
    what = rng.integers(products // 4, size=count) * 4 + who % 4
    what = np.where(rng.random(count) < 0.1, rng.integers(products, size=count), what)
    return pa.table({"customer": [f"c{n}" for n in who], "product": what})


def shop(folder, table=None):
    table = purchases() if table is None else table
    return Graph.from_tables(None, table, folder / "graph", task="link")


def pairs_in(table, src="src", dst="dst"):
    return list(zip(table[src].to_pylist(), table[dst].to_pylist(), strict=True))
