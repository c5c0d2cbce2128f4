"""Forecasting a signal: what is read, what never is, and the rows that come out."""

import numpy as np
import pandas as pd
import pytest

import raygraph
from raygraph import Graph, RaygraphError
from raygraph.store.signal import TIMES, VALUES
from tests.tasks.recordings.signals import CHAIN, river

WIDE = river()
LONG = WIDE.melt("time", var_name="id")
SMALL = {"horizon": 2, "epochs": 2, "hidden": 8}


def imported(signal, folder, **options):
    return Graph.from_tables(None, options.pop("edges", CHAIN), folder, signal=signal, **options)


def rows_of(run, **options):
    return run.predictions(**options).to_pandas()


@pytest.fixture(scope="module")
def run():
    return raygraph.run(signal=WIDE, edges=CHAIN, horizon="2h", epochs=20)


def test_the_graph_and_the_season_are_learned(run):
    board = {row["name"]: row["test"] for row in run.metrics["leaderboard"]}
    assert board["one period ago"] == pytest.approx(2**0.5, abs=0.15)
    assert board["without the graph"] == pytest.approx(1.05, abs=0.1)
    assert max(board["network"], board["trees"]) < 0.95 * board["without the graph"]
    assert board["blend"] == pytest.approx(run.metrics["test_rmse"], rel=1e-4)


def test_the_rows_are_those_of_held_out_time_and_of_the_steps_after_the_end(run):
    rows, hour = rows_of(run, labels=True), pd.Timedelta("1h")
    assert list(rows)[:4] == ["time", "id", "horizon", "prediction"]
    assert not rows.duplicated(["time", "id", "horizon"]).any()
    assert rows.time.min() == WIDE.time[420]
    later = rows[rows.time > WIDE.time.max()]
    assert (later.time == WIDE.time.max() + later.horizon * hour).all()
    assert (len(later), later.label.count(), later.split.count()) == (12, 0, 0)
    test = rows.merge(LONG).query("split == 'test'")
    assert (len(test), test.label.tolist()) == (120 * 6 * 2, test.value.tolist())
    test = test[test.time - test.horizon * hour >= WIDE.time[479]]
    errors = ((test.prediction - test.value) ** 2).groupby(test.horizon).mean() ** 0.5
    assert errors.tolist() == pytest.approx(run.metrics["test_rmse_by_horizon"], rel=1e-4)


def test_a_forecast_depends_on_nothing_after_its_origin():
    changed = WIDE.copy()
    changed.iloc[540:, 1:] *= -100
    before, after = (rows_of(raygraph.run(signal=s, edges=CHAIN, **SMALL)) for s in (WIDE, changed))
    is_earlier = before.time - before.horizon * pd.Timedelta("1h") < WIDE.time[540]
    assert before[is_earlier].equals(after[is_earlier])
    assert (before.prediction != after.prediction)[~is_earlier].all()


def test_training_reads_no_held_out_step():
    changed = WIDE.copy()
    changed.iloc[420:, 1:] *= -100
    runs = (raygraph.run(signal=each, model="sage", **SMALL) for each in (WIDE, changed))
    losses = [[epoch["train_loss"] for epoch in run.metrics["epochs"]] for run in runs]
    assert losses[0] == losses[1]


def test_wide_and_long_tables_and_text_give_one_grid_with_gaps_as_nan(tmp_path):
    wide = WIDE.copy()
    wide.loc[[7, 100, 101], "s2"] = np.nan
    wide = wide.drop([50, 51, 300])
    long = wide.melt("time", var_name="sensor").dropna().sample(frac=1, random_state=0)
    long.assign(remark="checked").to_csv(tmp_path / "long.csv", index=False)
    for number, table in enumerate((wide, long, tmp_path / "long.csv")):
        store = imported(table, tmp_path / str(number))._store
        np.testing.assert_array_equal(
            store.of_signal(VALUES)[..., 0], wide.reindex(range(600)).iloc[:, 1:]
        )
        np.testing.assert_array_equal(
            store.of_signal(TIMES), WIDE.time.astype("datetime64[us]").astype(int)
        )


def test_a_first_row_of_numbers_may_be_ids_or_values(tmp_path):
    WIDE.iloc[:, 1:].set_axis(range(701, 707), axis=1).to_csv(file := tmp_path / "s", index=False)
    with pytest.raises(RaygraphError, match="could be the sensors' ids"):
        imported(file, tmp_path / "graph", edges=None)
    graph = imported(file, tmp_path / "graph", edges=None, header=True)
    assert graph.node_ids.to_pylist() == [*range(701, 707)]
    assert graph.describe()["signal"]["recordings"] == [[0, 600]]


def test_gaps_are_not_read_as_zeros():
    signal = LONG.sample(frac=0.7, random_state=0).query("id != 's5' or time < '2026-01-20'")
    run = raygraph.run(signal=signal, edges=CHAIN, **SMALL)
    assert rows_of(run).prediction.between(40, 60).all()
    assert run.metrics["test_rmse"] < 1.7


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2010-01-31", periods=123, freq="ME"),
        pd.date_range("2010-01-01", periods=123, freq="QS"),
        np.arange(123) * 5 + 1_700_000_000,
        np.arange(123) / 8,
    ],
)
def test_the_times_go_on_past_the_end(times):
    signal = WIDE[:121].assign(time=times[:121]).drop(100)
    rows = rows_of(raygraph.run(signal=signal, horizon=2, model="trees"))
    assert sorted(set(rows.time)) == list(times[85:])


def test_without_times_the_rows_are_steps_and_the_period_is_found():
    run = raygraph.run(signal=WIDE.drop(columns="time"), horizon=30, model="trees")
    assert (run._task.signature.signal.periods, rows_of(run).time.max()) == ([24], 629)
    assert run.metrics["test_rmse"] < 1.25


def test_the_past_of_other_columns_is_read_and_sensors_may_differ_in_size():
    signal = pd.concat(
        pd.DataFrame({"time": WIDE.index, "id": n, "lead": WIDE.s0, "flow": WIDE.s1 * 100**n})
        for n in range(2)
    )
    rows = rows_of(raygraph.run(signal=signal, label="flow", horizon=1, model="trees"), labels=True)
    assert ((rows.prediction - rows.label) / 100**rows.id).abs().groupby(rows.id).mean().max() < 0.4


def test_a_graph_in_several_parts_gives_the_forecasts_of_a_whole_one(run):
    task = run._task
    run._task = type(task)(**vars(task) | {"batching": task.batching_of({"batch_size": 8})})
    try:
        assert len(run._task.sensors(run._fitted_for(None).store).supplier.num_outputs) == 3
        in_parts = rows_of(run, labels=True)
    finally:
        run._task = task
    np.testing.assert_allclose(in_parts.prediction, rows_of(run).prediction, atol=1e-3)


def test_a_newer_recording_is_forecast_from_its_own_past(run, tmp_path):
    newer = LONG[LONG.time >= WIDE.time[50]].iloc[::-1]
    graph = imported(newer, tmp_path / "newer", like=run)
    last = [rows_of(run, graph=each).tail(12).reset_index(drop=True) for each in (None, graph)]
    pd.testing.assert_frame_equal(*last)
    assert run.predict(tmp_path / "out", graph=graph)["test_nodes"] == 120 * 6
    assert "test_rmse" not in run.predict(
        tmp_path / "out", graph=imported(WIDE[:300], tmp_path / "old")
    )
    with pytest.raises(RaygraphError, match="Import the recording with `like`"):
        run.predictions(graph=imported(WIDE[::2], tmp_path / "coarse"))
    with pytest.raises(RaygraphError, match='"s9" is not among the ids'):
        imported(newer.replace("s3", "s9"), tmp_path / "other", like=run)


def test_a_column_can_say_the_split():
    split = np.repeat(["train", None, "test"], [500, 40, 60])
    run = raygraph.run(signal=WIDE.assign(split=split), horizon=1, model="trees")
    assert (run.metrics["test_nodes"], "val_rmse" in run.metrics) == (60 * 6, False)


def test_one_of_pygs_models_gets_the_graph_at_each_origin():
    run = raygraph.run(
        signal=WIDE, edges=CHAIN, directed=True, horizon=1, model="GraphSAGE", layers=2, epochs=30
    )
    assert run.metrics["test_rmse"] < 0.75


@pytest.mark.parametrize(
    ("signal", "flags", "message"),
    [
        (WIDE, {"horizon": None}, "needs a horizon"),
        (WIDE, {"horizon": "90min"}, "is 1.5 steps"),
        (WIDE, {"horizon": 0}, "is 0 steps"),
        (WIDE, {"horizon": 200}, "140 steps at most"),
        (WIDE.assign(time=WIDE.index), {"horizon": "2h"}, "must be a number of steps"),
        (pd.concat([WIDE, WIDE[9:10]]), {}, "row 601: an earlier row has the same time"),
        (pd.concat([LONG, LONG[9:10]]), {}, "row 3601: an earlier row has the same sensor"),
        (WIDE.assign(time=[*range(599), 600.5]), {}, "598.0 and 600.5 are not a whole number"),
        (WIDE.assign(time=[*range(599), 10**6]), {}, "between 598 and 1000000"),
        (LONG.rename(columns={"id": "gauge"}), {}, '"gauge" has no numbers'),
        (WIDE.assign(time=[*range(599), np.inf]), {}, 'row 600: "time" is infinite'),
        (WIDE.assign(split=["test"] * 100 + ["train"] * 500), {}, "learn from its future"),
        (LONG.assign(rain=1.0), {}, "Name the one to forecast"),
        (WIDE.drop(columns="s5"), {"edges": CHAIN}, '"s5" is not in'),
        (WIDE, {"class_weight": "balanced"}, "is for labels"),
        (WIDE, {"embeddings": True}, "not for a run on a"),
    ],
)
def test_what_is_refused(signal, flags, message):
    with pytest.raises(RaygraphError, match=message.replace("a horizon", "a .?horizon")):
        raygraph.run(signal=signal, **{"horizon": 2, "model": "trees"} | flags)


def test_a_search_is_no_worse_than_its_first_trial(tmp_path):
    best = raygraph.tune(
        imported(WIDE, tmp_path / "graph"), tmp_path / "s", trials=3, horizon=2, epochs=2
    )
    assert best.metrics["val_rmse"] <= best.metrics["trials"][0]["value"]
    assert len(rows_of(best)) == 180 * 6 * 2 - 6 + 12


@pytest.mark.slow
def test_an_import_on_ray_gives_the_same_store_and_fillers_train(two_cpus, tmp_path):
    LONG.to_csv(file := tmp_path / "long.csv", index=False)
    graphs = [imported(file, tmp_path / str(n), edges=None, num_actors=n) for n in (None, 2)]
    assert graphs[0]._store.fingerprint == graphs[1]._store.fingerprint
    run = raygraph.train(graphs[0], tmp_path / "run", workers=2, **SMALL)  # It has 7 batches.
    assert run.metrics["epochs"][0]["train_nodes"] == 419 * 6
    pd.testing.assert_frame_equal(rows_of(run, workers=2), rows_of(run, runtime="local"))
