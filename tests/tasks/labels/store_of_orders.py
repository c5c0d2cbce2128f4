"""A small database: customers, their orders, the lines of those, and products."""

import numpy as np
import pandas as pd

DAY = pd.Timedelta("1D")


def tables(customers=60, orders=4000, seed=0):
    """Each customer orders between two days of their own."""
    rng = np.random.default_rng(seed)
    who, days = rng.integers(customers, size=orders), rng.random(orders) * 200
    first, last = rng.integers(60, size=customers), rng.integers(60, 400, customers)
    kept = np.flatnonzero((days > first[who]) & (days < last[who]))
    dates = (pd.Timestamp("2026-01-01") + pd.to_timedelta(days[kept], "D")).round("6h")
    of_orders = rng.integers(len(kept), size=2 * len(kept))
    return {
        "customers": pd.DataFrame({"id": range(customers), "plan": rng.choice([*"ab"], customers)}),
        "products": pd.DataFrame({"id": [*"pqrs"], "weight": [1.0, 2, 3, 50]}),
        "orders": pd.DataFrame(
            {
                "id": kept,
                "customer": who[kept],
                "date": dates,
                "shop": rng.choice(["x'; --", "y"], len(kept)),
            }
        ),
        "lines": pd.DataFrame(
            {
                "order": kept[of_orders],
                "product": rng.choice([*"pqrs"], len(of_orders)),
                "price": rng.integers(1, 20, len(of_orders)) * 1.5,
            }
        ),
    }


def schema(given, **question):
    nodes = {
        "customers": given["customers"],
        "products": given["products"],
        "orders": {
            "file": given["orders"],
            "time": "date",
            "references": {"customer": "customers"},
        },
        "lines": {"file": given["lines"], "references": {"order": "orders", "product": "products"}},
    }
    usual = {"node_type": "customers", "table": "orders", "predict": "none", "within": "14d"}
    return {"nodes": nodes, "targets": usual | question}
