import numpy as np
import pytest
import torch
from pyarrow import parquet
from sklearn import metrics as reference

from raygraph import Graph, RaygraphError, Run, train
from raygraph.models.heads import Binary, Multiclass, Multilabel
from raygraph.models.inputs import Standardized

SMALL = {"epochs": 20, "hidden": 8, "layers": 1, "lr": 0.1, "metric": "loss"}


def rare_graph(folder, names=("fine", "fraud"), scale=1.0, shift=0.8):
    rng = np.random.default_rng(1)
    is_rare = rng.random(3000) < 0.05
    x = (rng.normal(size=3000) + shift * is_rare + 9 * (scale < 1)) * scale
    nodes = {"id": range(3000), "x": x, "label": np.array(names)[is_rare.astype(int)]}
    return Graph.from_tables(nodes, {"src": [0], "dst": [1]}, folder / "graph")


def split_of(run, folder, split):
    run.predict(folder / "out", labels=True, probabilities=True)
    return parquet.read_table(folder / "out", filters=[("split", "=", split)]).to_pydict()


@pytest.mark.parametrize("rare", [0, 1])
def test_the_metrics_are_scikit_learns(rare):
    torch.manual_seed(0)
    out, y = torch.randn(500, 6), torch.randint(4, (500,))
    out[:, 5] = -9  # a class that nobody has or gets
    found = Multiclass().metrics(Multiclass().counts(out, y).double())
    assert found["macro_f1"] == pytest.approx(reference.f1_score(y, out.argmax(1), average="macro"))
    sets = (torch.rand(500, 6) < 0.2).float()
    found = Multilabel().metrics(Multilabel().counts(out, sets).double())
    assert found["macro_f1"] == pytest.approx(reference.f1_score(sets, out > 0, average="macro"))
    task, out, y = Binary(rare), out[:, :2].round(decimals=1), (y == 0).long()
    found, margin = task.metrics(task.counts(out, y).double()), out[:, rare] - out[:, 1 - rare]
    precision = reference.average_precision_score(y == rare, margin.round(decimals=1))
    assert found["average_precision"] == pytest.approx(precision, abs=2e-3)
    assert found["roc_auc"] == pytest.approx(reference.roc_auc_score(y == rare, margin), abs=2e-3)


@pytest.mark.parametrize("names", [("fine", "fraud"), ("legit", "fraud")])
def test_a_threshold_is_the_best_on_validation_and_stays_with_the_run(tmp_path, capsys, names):
    train(rare_graph(tmp_path, names), tmp_path / "run", threshold="auto", **SMALL)
    assert "only ever answers" not in capsys.readouterr().err
    run = Run.open(tmp_path / "run")
    val, threshold = split_of(run, tmp_path, "val"), run.metrics["threshold"]
    probability, is_fraud = np.array(val["probability"]), np.array(val["label"]) == "fraud"
    assert val["probability"] == [row[1] for row in val["probabilities"]]
    assert val["prediction"] == [sorted(names)[int(p >= threshold)] for p in probability]
    is_greater = np.array(val["prediction"]) == max(names)
    np.testing.assert_allclose(
        val["score"], np.where(is_greater, probability, 1 - probability), 1e-4
    )
    of_fraud = probability if max(names) == "fraud" else 1 - probability
    best = max(reference.f1_score(is_fraud, of_fraud >= cut) for cut in of_fraud[is_fraud])
    found = reference.f1_score(is_fraud, np.array(val["prediction"]) == "fraud")
    assert found == pytest.approx(best, abs=2e-3)
    precision = reference.average_precision_score(is_fraud, of_fraud)
    assert run.metrics["val_average_precision"] == pytest.approx(precision, abs=2e-3)
    macro = reference.f1_score(val["label"], val["prediction"], average="macro")
    assert run.metrics["val_macro_f1"] == pytest.approx(macro)
    assert run.score(val["id"])["prediction"].to_pylist() == val["prediction"]


def test_one_answer_gets_a_warning_and_balanced_weights_mend_it(tmp_path, capsys, command):
    graph = rare_graph(tmp_path)
    train(graph, tmp_path / "plain", **SMALL)
    assert 'only ever answers "fine"' in capsys.readouterr().err
    run = train(graph, tmp_path / "run", class_weight="balanced", **SMALL | {"metric": "roc_auc"})
    assert "only ever answers" not in capsys.readouterr().err
    test = split_of(run, tmp_path, "test")
    assert reference.balanced_accuracy_score(test["label"], test["prediction"]) > 0.6
    unweighted = reference.log_loss(test["label"], test["probability"])
    assert run.metrics["test_loss"] == pytest.approx(unweighted, 1e-4)
    command("train", graph.path, "--out", tmp_path / "fixed", "--threshold", 0.25, "--epochs", 1)
    assert Run.open(tmp_path / "fixed").metrics["threshold"] == 0.25


def test_balanced_weights_lift_rare_labels_among_several(tmp_path):
    rng = np.random.default_rng(1)
    sets = rng.random((2000, 2)) < [0.05, 0.5]
    nodes = {"id": range(2000), "x": (sets + rng.normal(size=(2000, 2))).tolist()}
    nodes["label"] = sets.astype(int).tolist()
    graph = Graph.from_tables(nodes, {"src": [0], "dst": [1]}, tmp_path / "graph")
    shares = []
    for weight in (None, "balanced"):
        run = train(
            graph, tmp_path / str(weight), class_weight=weight, **SMALL | {"metric": "macro_f1"}
        )
        shares.append(np.mean(split_of(run, tmp_path, "test")["prediction"], 0)[0])
    assert shares[1] > shares[0] + 0.1


@pytest.mark.parametrize(
    ("labels", "flags", "message"),
    [
        ([0.5, 1, 2], {"class_weight": "balanced"}, "needs classes"),
        ([0, 1, 1], {"class_weight": "equal"}, "class_weight must"),
        ([0, 1, 2], {"threshold": "auto"}, "for two classes"),
        ([0, 1, 1], {"threshold": "auto"}, "validation nodes of both classes"),
        ([0, 1, 1], {"threshold": 1.5}, "between 0 and 1"),
    ],
)
def test_flags_that_do_not_fit_are_refused(tmp_path, labels, flags, message):
    nodes = {"id": [0, 1, 2], "label": labels}
    graph = Graph.from_tables(nodes, {"src": [0], "dst": [1]}, tmp_path / "graph")
    with pytest.raises(RaygraphError, match=message):
        train(graph, tmp_path / "run", **flags)


def test_tiny_features_are_scaled_up_and_word_shares_are_not(tmp_path):
    graph = rare_graph(tmp_path, scale=1e-4, shift=4)
    assert train(graph, tmp_path / "run", **SMALL).metrics["test_macro_f1"] > 0.85
    shares = Standardized(500)
    shares.standardize(torch.full([500], 0.004), torch.full([500], 0.017))
    assert shares.scale.eq(1).all()


@pytest.mark.slow
def test_reddit_anomaly_with_the_defaults(real_data, tmp_path, command):
    tables = [f"--{name}={real_data}/reddit_anomaly/{name}.parquet" for name in ("nodes", "edges")]
    scores = []
    for seed in range(3):
        command("run", *tables, "--out", tmp_path / str(seed), "--seed", seed)
        scores.append(Run.open(tmp_path / f"{seed}/run").metrics["test_roc_auc"])
    assert np.mean(scores) >= 0.67
