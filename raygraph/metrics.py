"""The metrics by name: which one judges a run, and how each is shown."""

import math
from collections.abc import Mapping
from typing import Any

from raygraph.errors import InputError

Metrics = dict[str, Any]  # by split and name, such as "val_accuracy"

# An early epoch can rank the nodes perfectly and still give them all one class. It loses this much
# times its share of errors, so that little changes where one class is rare.
_ROC_AUC_FOR_ONE_ANSWER = 0.02
# The first of these that a split has is its headline, and on validation picks the best epoch.
_HEADLINES = {
    "roc_auc": "ROC AUC",
    "accuracy": "accuracy",
    "micro_f1": "micro F1",
    "rmse": "RMSE",
    "recall": "Recall",
}
METRIC_TITLES = _HEADLINES | {
    "average_precision": "average precision",
    "macro_f1": "macro F1",
    "mae": "MAE",
    "ndcg": "NDCG",
    "mrr": "MRR",
    "loss": "loss",
}
LOWER_IS_BETTER = ("rmse", "mae", "loss")
SPLIT_TITLES = {"train": "training", "val": "validation", "test": "test"}


def headline(metrics: Mapping[str, Any], split: str) -> str | None:
    return next((name for name in _HEADLINES if f"{split}_{name}" in metrics), None)


def watched(metrics: Mapping[str, Any], metric: str | None) -> str | None:
    """The metric that judges these, or None without validation."""
    name = headline(metrics, "val")
    if name and metric and f"val_{metric}" not in metrics:
        raise InputError(f"The validation nodes have no {metric}, as they are all of one class.")
    return name and (metric or name)


def merit(metrics: Mapping[str, float], metric: str | None = None) -> tuple[float, ...]:
    """Greater for a better epoch. The lower loss breaks a tie; without validation, later wins."""
    if (name := watched(metrics, metric)) is None:
        return (metrics["epoch"],)
    sign = -1 if name in LOWER_IS_BETTER else 1
    score = sign * metrics[f"val_{name}"]
    if metric is None and name == "roc_auc" and _gives_one_answer(metrics):
        score -= _ROC_AUC_FOR_ONE_ANSWER * (1 - metrics["val_accuracy"])
    return score, -metrics.get("val_loss", 0)


def _gives_one_answer(metrics: Mapping[str, float]) -> bool:
    """Of two classes, one then has an F1 of 0, and the other's follows from the accuracy."""
    accuracy = metrics["val_accuracy"]
    return math.isclose(metrics.get("val_macro_f1", -1), accuracy / (1 + accuracy), rel_tol=1e-6)


def described(metrics: Mapping[str, Any], split: str, metric: str | None = None) -> str:
    """Such as ", validation accuracy 81.4%", or nothing. `metric` is the one that was asked for."""
    if (name := metric if f"{split}_{metric}" in metrics else headline(metrics, split)) is None:
        return ""
    return f", {SPLIT_TITLES[split]} {_figure(name, metrics[f'{split}_{name}'])}"


def described_by_split(metrics: Mapping[str, Any]) -> list[str]:
    """Lines such as "Test: 1,000 labelled, accuracy 81.4%, loss 0.6123"."""
    lines = []
    for split, title in SPLIT_TITLES.items():
        names = [name for name in METRIC_TITLES if f"{split}_{name}" in metrics]
        if names:
            figures = ", ".join(_figure(name, metrics[f"{split}_{name}"]) for name in names)
            lines.append(f"{title.capitalize()}: {metrics[f'{split}_nodes']:,} labelled, {figures}")
    return lines


def as_figure(name: str, value: float) -> str:
    return format(value, ".1%" if name == "accuracy" else ".4g")


def _figure(name: str, value: float) -> str:
    return f"{METRIC_TITLES[name]} {as_figure(name, value)}"
