"""A table with every kind of raw column."""

import datetime
import uuid

import numpy as np
import pyarrow as pa

WORDS = [f"{a}{b}{c}" for a in "bdk" for b in ("ala", "ono", "imi") for c in "rst"]


def raw_nodes(count=400, seed=0):
    rng = np.random.default_rng(seed)

    def with_gaps(values):
        return [None if rng.random() < 0.1 else value for value in values]

    days = rng.integers(900, size=count).tolist()
    return pa.table(
        {
            "id": [f"n{number}" for number in range(count)],
            "amount": with_gaps(np.round(rng.lognormal(5, 2, count), 2).tolist()),
            "active": (rng.random(count) < 0.3).tolist(),
            "plan": with_gaps(rng.choice(["free", "pro", "team"], count).tolist()),
            "city": [f"town-{number}" for number in rng.integers(150, size=count)],
            "tags": [sorted(rng.choice(WORDS[:8], n, False)) for n in rng.integers(4, size=count)],
            "note": with_gaps([" ".join(rng.choice(WORDS, 5)) for _ in range(count)]),
            "joined": with_gaps([datetime.date(2020, 1, 1) + datetime.timedelta(d) for d in days]),
            "vector": np.round(rng.random((count, 3)), 2).tolist(),
            "owner_id": rng.integers(9, size=count),
            "line": np.arange(count)[::-1] + 1,
            "token": [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(count)],
            "source": ["web"] * count,
            "label": rng.choice(["a", "b", "c"], count),
        }
    )


def raw_edges(count=400):
    ends = np.random.default_rng(1).integers(count, size=(2, 3 * count))
    return pa.table({end: [f"n{n}" for n in ends[k]] for k, end in enumerate(("src", "dst"))})


def as_csv(table, path, date="%Y-%m-%d"):
    """As pandas saves it, with Python's own spelling of lists."""
    frame = table.to_pandas()
    for name in {"tags", "vector"} & set(frame):
        frame[name] = table[name].to_pylist()
    if "joined" in frame:
        frame["joined"] = [day and day.strftime(date) for day in table["joined"].to_pylist()]
    frame.to_csv(path, index=False)
    return path
