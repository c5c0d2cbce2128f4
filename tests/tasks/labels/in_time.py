"""A small shop's database, in which customers who have gone quiet leave."""

import numpy as np

from raygraph import Graph
from tests.graphs import write_table

SCHEMA = """
nodes:
  customers: {file: customers, time: joined}
  products: products
  orders: {file: orders, time: day, references: {customer: customers}}
  lines: {file: lines, time: orders.day, references: {order: orders, product: products}}
edges:
  - {file: visits, from: customers, to: products, name: visits, time: day}
targets: {file: targets, node_type: customers, id: customer, time: day}
"""
CUSTOMERS, DAYS = 40, (30, 40, 50, 60, 70)


def shop_tables(seed=0):
    rng = np.random.default_rng(seed)
    quits = rng.integers(15, 130, CUSTOMERS)
    who = rng.integers(CUSTOMERS, size=500)
    day = (rng.random(500) * quits[who]).astype(int)
    asked = [(customer, when) for when in DAYS for customer in range(CUSTOMERS)]
    tables = {
        "customers": {"id": range(CUSTOMERS), "joined": rng.integers(35, size=CUSTOMERS)},
        "products": {"id": range(6), "kind": [*"aabbcc"]},
        "orders": {"id": range(500), "customer": who, "day": day, "paid": rng.random(500)},
        "lines": {"order": rng.integers(500, size=700), "product": rng.integers(6, size=700)},
        "visits": {"src": who[:200], "dst": rng.integers(6, size=200), "day": day[:200]},
        "targets": {
            "customer": [customer for customer, _ in asked],
            "day": [when for _, when in asked],
            "label": [bool(quits[customer] < when - 5) for customer, when in asked],
        },
    }
    tables["customers"]["age"] = rng.normal(40, 9, CUSTOMERS)
    tables["lines"]["gift"] = rng.choice(["yes", "no"], 700)
    return {name: {k: np.array(v) for k, v in own.items()} for name, own in tables.items()}


def imported(folder, tables, schema=SCHEMA, **options):
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        write_table(folder / name, table)
    options = options if "like" in options else {"encode": "auto"} | options
    return Graph.from_schema(write_table(folder / "schema", schema), folder / "graph", **options)


def with_another_future(tables, cut, rng):
    """Rows later than `cut` are changed, removed and added, among the others and before them."""
    new = {name: dict(table) for name, table in tables.items()}

    def rewrite(name, is_late, **fresh):
        table, kept = new[name], ~is_late | (rng.random(len(is_late)) < 0.5)
        for column, draw in fresh.items():
            table[column] = np.where(is_late, draw(len(is_late)), table[column])
        places = np.sort(rng.integers(kept.sum(), size=30))
        new[name] = {c: np.insert(v[kept], places, fresh[c](30)) for c, v in table.items()}

    def among(count):
        return lambda size: rng.integers(count, size=size)

    def later(size):
        return cut + 1 + rng.integers(40, size=size)

    numbers = iter(range(1000, 10**6))
    is_late = tables["orders"]["day"] > cut
    rewrite(
        "orders",
        is_late,
        id=lambda size: np.array([next(numbers) for _ in range(size)]),
        customer=among(CUSTOMERS),
        day=later,
        paid=lambda size: rng.normal(50, 99, size),
    )
    late = new["orders"]["id"][new["orders"]["day"] > cut]
    rewrite(
        "lines",
        is_late[tables["lines"]["order"]],
        order=lambda size: rng.choice(late, size),
        product=among(6),
        gift=lambda size: rng.choice(["yes", "new"], size),
    )
    rewrite("visits", tables["visits"]["day"] > cut, src=among(CUSTOMERS), dst=among(6), day=later)
    customers = new["customers"]
    customers["age"] = np.where(customers["joined"] > cut, 500.0, customers["age"])
    return new
