"""On random small databases, no later row and no held-out label changes an earlier prediction."""

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from raygraph import train
from tests.tasks.labels.in_time import imported

LAST_TRAINING_DAY, LAST_DAY, NODES = 50, 100, 20
CLOCKS = {
    "days": lambda days: days,
    "seconds": lambda days: 1_700_000_000 + 86_400 * days,
    "dates": lambda days: pd.Timestamp("2025-01-01") + pd.to_timedelta(days, "D"),
}


def rows(rng, parents, days, first_id=0):
    """With a key to each parent, whatever the time of the row there."""
    count = len(days)
    table = {"id": first_id + np.arange(count), "day": days}
    table |= {f"to_{name}": rng.choice(parent["id"], count) for name, parent in parents.items()}
    table["amount"] = np.where(
        rng.random(count) < 0.1, np.nan, rng.lognormal(days.mean() / 20, 1, count)
    )
    table["kind"] = rng.choice([f"k{n}" for n in rng.integers(9, size=3)], count)
    table["closed"] = days + rng.integers(1, 60, count)  # filled in after the row's time
    return pd.DataFrame(table)


def database(rng, parents_of, cut):
    """Two versions of the tables, which agree on all that is known on day `cut`."""
    versions = [{}, {}]
    for name, parents in parents_of.items():
        days = rng.integers(cut + 1, size=60) if parents else rng.integers(10, size=NODES)
        early = rows(rng, {p: versions[0][p].query(f"day <= {cut}") for p in parents}, days)
        for tables in versions:
            days = rng.integers(cut + 1, LAST_DAY + 9, size=rng.integers(5, 40))
            late = rows(rng, {p: tables[p] for p in parents}, days, first_id=1000)
            own = early.assign(
                closed=early.closed.where(early.closed <= cut, cut + rng.integers(1, 99))
            )
            places = np.append(np.arange(len(own)), rng.random(len(late)) * len(own))
            tables[name] = pd.concat([own, late]).iloc[places.argsort()].reset_index(drop=True)
    return versions


@pytest.mark.parametrize("model", ["sage", "auto"])
@settings(max_examples=4, phases=[Phase.generate])
@given(st.data(), st.sampled_from(list(CLOCKS)), st.integers(LAST_TRAINING_DAY, 80), st.booleans())
def test_another_future_changes_no_earlier_prediction(
    tmp_path_factory, model, data, clock, cut, as_rows
):
    """auto is blended on validation and reads earlier labels, so it keeps those up to the cut."""
    parents_of = {"t0": []}
    for number in range(1, data.draw(st.integers(2, 4))):
        parents = st.lists(st.sampled_from(list(parents_of)), min_size=1, max_size=2, unique=True)
        parents_of[f"t{number}"] = data.draw(parents)
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    versions = database(rng, parents_of, cut)
    schema = {"nodes": {}, "edges": [{"file": "calls", "from": "t0", "to": "t0", "time": "day"}]}
    for name, parents in parents_of.items():
        references = {f"to_{parent}": parent for parent in parents}
        schema["nodes"][name] = {"file": name, "time": "day", "references": references}
        if clock == "days":  # Nothing tells such a number from an amount.
            schema["nodes"][name]["encode"] = {"closed": "skip"}
    schema["nodes"]["pairs"] = {"file": "pairs", "references": {"owner": "t0", "event": "t1"}}
    if not as_rows:
        schema["targets"] = {"file": "asked", "node_type": "t0", "time": "day"}
    else:
        schema["nodes"]["asked"] = {
            "file": "asked",
            "id": "row",
            "time": "day",
            "references": {"id": "t0"},
        }
    asked = pd.DataFrame({"id": rng.integers(NODES, size=90), "day": np.arange(11, 101)})
    labels, (val, test) = rng.integers(2, size=90), (36, 51) if model == "auto" else (51, 75)
    asked["split"] = np.where(asked.day < val, "train", np.where(asked.day < test, "val", "test"))
    is_kept = asked.day <= (cut if model == "auto" else LAST_TRAINING_DAY)
    early_calls = rng.integers([NODES, NODES, cut + 1], size=(40, 3))

    found = []
    for tables in versions:
        late_calls = rng.integers([0, 0, cut + 1], [NODES, NODES, LAST_DAY], size=(20, 3))
        tables["calls"] = pd.DataFrame([*late_calls, *early_calls], columns=["src", "dst", "day"])
        tables["pairs"] = pd.DataFrame({"owner": tables["t1"].id % NODES, "event": tables["t1"].id})
        held_out = rng.integers(2, size=90)
        tables["asked"] = asked.assign(row=range(90), label=np.where(is_kept, labels, held_out))
        for table in tables.values():
            for column in {"day", "closed"} & {*table}:
                table[column] = CLOCKS[clock](table[column])
        folder = tmp_path_factory.mktemp("database")
        graph = imported(folder, tables, yaml.safe_dump(schema))
        # After one epoch, validation has nothing to choose between.
        run = train(graph, folder / "run", model, epochs=1, hidden=8, batch_size=16)
        run.predict(folder / "out")
        found.append(parquet.read_table(folder / "out")["probability"].to_numpy())
    is_early = (asked.day <= cut).to_numpy()
    np.testing.assert_allclose(found[1][is_early], found[0][is_early], atol=1e-6)
    assert np.abs(found[1] - found[0])[~is_early].max() > 1e-4
