"""The stock models' settings and defaults, which import without torch."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from raygraph.batching.settings import ORDERS
from raygraph.errors import InputError, require_choice, require_integer

ATTENTION_HEADS = 4
DEFAULT_LR = 0.01
DEFAULT_MODEL = "sage"
DEFAULT_TRIALS = 20
INFERENCES = ("exact", "batches")
CLASS_WEIGHTS = ("balanced",)
RANKING_METRICS = ("recall", "ndcg", "mrr")
METRICS = (
    "roc_auc",
    "average_precision",
    "accuracy",
    "micro_f1",
    "macro_f1",
    "rmse",
    "mae",
    "loss",
    *RANKING_METRICS,
)
MODEL_FLAGS = ("layers", "hidden", "dropout", "residual")
PRECISIONS = ("fp32", "bf16")
NODE_FEATURES = ("auto", "embedding", "degree")

# Validation is noisy over a few steps, and also over a few epochs, however long they are.
_PATIENCE_IN_STEPS = 100
_LEAST_PATIENCE = 6
# An early epoch can rank the nodes perfectly and still give them all one class. It loses this much
# times its share of errors, so that little changes where one class is rare.
_ROC_AUC_FOR_ONE_ANSWER = 0.02


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    kind: str
    layers: int
    hidden: int
    dropout: float
    layer_norm: bool
    residual: bool = False

    def __post_init__(self) -> None:
        require_integer("--layers", self.layers, minimum=1)
        require_integer("--hidden", self.hidden, minimum=1)
        if not (isinstance(self.dropout, int | float) and 0 <= self.dropout < 1):
            raise InputError(f"--dropout must be at least 0 and below 1, not {self.dropout}.")
        if not isinstance(self.residual, bool):
            raise InputError(f"residual must be true or false, not {self.residual!r}.")
        if self.kind == "gat" and self.hidden % ATTENTION_HEADS:
            raise InputError(
                f"--hidden must be a multiple of gat's {ATTENTION_HEADS} heads, not {self.hidden}."
            )

    def entry(self) -> dict[str, Any]:
        """For a manifest."""
        return asdict(self)

    def flags(self) -> dict[str, Any]:
        return {"model": self.kind} | {name: getattr(self, name) for name in MODEL_FLAGS}


STOCK_MODELS = {
    "gcn": ModelSettings(kind="gcn", layers=2, hidden=64, dropout=0.5, layer_norm=False),
    "sage": ModelSettings(kind="sage", layers=3, hidden=128, dropout=0.2, layer_norm=True),
    "gat": ModelSettings(kind="gat", layers=3, hidden=128, dropout=0.2, layer_norm=True),
}


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """Adam, with a learning rate that falls along a cosine to zero at the last step."""

    epochs: int
    lr: float = DEFAULT_LR
    weight_decay: float
    seed: int = 0
    order: str = "rand"
    patience: int | None = None  # None never stops early
    precision: str = "fp32"
    metric: str | None = None  # None is the task's headline
    class_weight: str | None = None
    threshold: str | float | None = None  # "auto" is chosen on validation

    @classmethod
    def of(cls, num_labels: int, labels_per_step: int, **chosen: Any) -> "FitSettings":
        """With defaults for whatever is not chosen."""
        steps = -(-num_labels // labels_per_step)
        defaults: dict[str, Any] = {
            # Longer epochs call for more steps in all, but for fewer epochs.
            "epochs": max(round(160 / math.sqrt(steps)), 20),
            # A fixed Gaussian prior on the weights: against a mean loss, it fades as labels grow.
            "weight_decay": 0.5 / num_labels,
        }
        if "epochs" not in chosen:
            defaults["patience"] = max(-(-_PATIENCE_IN_STEPS // steps), _LEAST_PATIENCE)
        return cls(**defaults | chosen)

    def __post_init__(self) -> None:
        require_integer("--epochs", self.epochs, minimum=1)
        if self.patience is not None:
            require_integer("--patience", self.patience, minimum=1)
        require_choice("--order", self.order, ORDERS)
        require_choice("--precision", self.precision, PRECISIONS)
        if self.metric is not None:
            require_choice("--metric", self.metric, METRICS)
        if self.class_weight is not None:
            require_choice("--class-weight", self.class_weight, CLASS_WEIGHTS)
        is_probability = isinstance(self.threshold, float) and 0 < self.threshold < 1
        if not (is_probability or self.threshold in (None, "auto")):
            raise InputError(
                f"--threshold must be auto, or lie between 0 and 1, not {self.threshold}."
            )
        if not 0 <= self.seed < 1 << 63:
            raise InputError(f"--seed must be at least 0 and below 2^63, not {self.seed}.")
        if not (isinstance(self.lr, int | float) and 0 < self.lr < math.inf):
            raise InputError(f"--lr must be a positive number, not {self.lr}.")
        if not (isinstance(self.weight_decay, int | float) and 0 <= self.weight_decay < math.inf):
            raise InputError(f"--weight-decay must be 0 or more, not {self.weight_decay}.")


# The first of these that a split has is its headline, and on validation picks the best epoch.
_HEADLINES = {
    "roc_auc": "ROC AUC",
    "accuracy": "accuracy",
    "micro_f1": "micro F1",
    "rmse": "RMSE",
    "recall": "Recall",
}
_METRIC_NAMES = _HEADLINES | {
    "average_precision": "average precision",
    "macro_f1": "macro F1",
    "mae": "MAE",
    "ndcg": "NDCG",
    "mrr": "MRR",
    "loss": "loss",
}
_SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}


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
    sign = -1 if name in ("rmse", "mae", "loss") else 1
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
    return f", {_SPLIT_NAMES[split]} {_figure(name, metrics[f'{split}_{name}'])}"


def described_by_split(metrics: Mapping[str, Any]) -> list[str]:
    """Lines such as "Test: 1,000 labelled, accuracy 81.4%, loss 0.6123"."""
    lines = []
    for split, title in _SPLIT_NAMES.items():
        names = [name for name in _METRIC_NAMES if f"{split}_{name}" in metrics]
        if names:
            figures = ", ".join(_figure(name, metrics[f"{split}_{name}"]) for name in names)
            lines.append(f"{title.capitalize()}: {metrics[f'{split}_nodes']:,} labelled, {figures}")
    return lines


def described_rankings(metrics: Mapping[str, Any]) -> list[str]:
    """Lines such as "Test: 950 sources, Recall@20 0.18 (popularity 0.04), ..."."""

    def beside(split: str, name: str) -> str:
        title = _METRIC_NAMES[name] + ("" if name == "mrr" else f"@{metrics['top']}")
        own, popular = metrics[f"{split}_{name}"], metrics[f"{split}_popularity_{name}"]
        recent = metrics.get(f"{split}_recent_{name}")
        lately = "" if recent is None else f", recent {recent:.4f}"
        return f"{title} {own:.4f} (popularity {popular:.4f}{lately})"

    return [
        f"{title.capitalize()}: {metrics[f'{split}_sources']:,} sources, "
        + ", ".join(beside(split, name) for name in RANKING_METRICS)
        for split, title in _SPLIT_NAMES.items()
        if f"{split}_sources" in metrics
    ]


def as_figure(name: str, value: float) -> str:
    return format(value, ".1%" if name == "accuracy" else ".4g")


def _figure(name: str, value: float) -> str:
    return f"{_METRIC_NAMES[name]} {as_figure(name, value)}"
