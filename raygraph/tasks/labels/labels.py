"""What kind of labels a graph has, and whether a model can learn from them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from raygraph.errors import InputError, require_choice
from raygraph.store.graph import GraphStore
from raygraph.tasks.labels.settings import LabelSettings

if TYPE_CHECKING:
    from raygraph.models.heads import Head

_METRICS_OF = {
    "multiclass": ["accuracy", "macro_f1", "loss"],
    "binary": ["roc_auc", "average_precision", "accuracy", "macro_f1", "loss"],
    "multilabel": ["micro_f1", "macro_f1", "loss"],
    "regression": ["rmse", "mae", "loss"],
}
_LARGEST_RARE_SHARE = 1 / 3


@dataclass(frozen=True, kw_only=True)
class Labels:
    """`kind` is "multiclass", "binary", "multilabel" or "regression"."""

    kind: str
    width: int  # the number of classes, of labels or of quantities
    classes: list[Any] | None
    is_precise: bool = False  # whether they are quantities in float64
    rare_class: int = 1  # of two, the one that average precision and a chosen threshold are for
    threshold: float | None = None  # the least probability at which class 1 of two is predicted

    @classmethod
    def of(cls, store: GraphStore, settings: LabelSettings) -> "Labels":
        """Refuses settings that do not go with the labels of the focused type."""
        target, names = store.nodes.target, store.classes(store.nodes)
        classes = None if names is None else names.to_pylist()
        if target is None or len(target.shape) > 1:
            raise InputError(
                f"The stock models need one label, number or vector for each node, which "
                f"{store.location} lacks. Predict its edges with --task link, or train your own "
                "model with raygraph.Pipeline."
            )
        if target.categorical and len(classes or ()) < 2:
            raise InputError(
                f"The labels of {store.location} are all one class, so there is nothing to learn. "
                "If -1 or another value is a class too, import with --null ''."
            )
        width = len(classes or ()) if target.categorical else target.width
        of_classes = "binary" if width == 2 else "multiclass"
        kind = of_classes if target.categorical else target.task or "regression"
        _check_settings(store, kind, settings)
        return cls(
            kind=kind,
            width=width,
            classes=classes,
            is_precise=target.task == "regression" and target.dtype == "float64",
            rare_class=_rare_class(store) if kind == "binary" else 1,
            threshold=settings.threshold if isinstance(settings.threshold, float) else None,
        )

    def head(self) -> "Head":
        import torch

        from raygraph.models import heads

        if self.kind == "regression":
            return heads.Regression(self.width, torch.float64 if self.is_precise else torch.float32)
        if self.kind == "binary":
            return heads.Binary(self.rare_class, self.threshold)
        return {"multiclass": heads.Multiclass, "multilabel": heads.Multilabel}[self.kind]()

    def name_of(self, number: int) -> Any:
        return (self.classes or [])[number]

    def check_splits(self, store: GraphStore) -> None:
        """Refuses a split from which a new run would learn or choose the wrong model."""
        for split in ("train", "val") if self.kind != "regression" else ():
            y = labels_in(store, split)
            if self.kind == "multilabel":
                lacks = "no positive label" if len(y) and not (y == 1).any() else None
            else:
                names = [self.name_of(number) for number in np.unique(y)]
                lacks = f'no class but "{names[0]}"' if len(names) == 1 else None
            if lacks and split == "train":
                raise InputError(
                    f"The training nodes have {lacks}, so there is nothing to learn. Put others "
                    "among them."
                )
            if lacks:
                raise InputError(
                    f"The validation nodes have {lacks}, so a model that always gives that answer "
                    "would seem the best. Put others among them, or train without validation: "
                    "leave their split empty, or import with --split-shares 0 0.2."
                )

    def balanced_weights(self, store: GraphStore) -> np.ndarray:
        """With these, each class weighs the same in training, and the nodes' mean weight is 1.

        Where a node has several labels, each label's positives weigh as much as its negatives.
        """
        y = labels_in(store, "train")
        if self.kind == "multilabel":
            return np.maximum((y == 0).sum(0), 1) / np.maximum((y == 1).sum(0), 1)
        counts = np.bincount(y, minlength=self.width)
        return len(y) / (np.count_nonzero(counts) * np.maximum(counts, 1))


def labels_in(store: GraphStore, split: str) -> np.ndarray:
    return np.asarray(store.target(store.nodes))[store.labelled(store.nodes, split)]


def _check_settings(store: GraphStore, kind: str, settings: LabelSettings) -> None:
    if settings.metric is not None:
        require_choice(f"For a {kind} task, --metric", settings.metric, _METRICS_OF[kind])
    if settings.class_weight is not None and kind == "regression":
        raise InputError("--class-weight needs classes, and these labels are quantities.")
    if settings.threshold is not None and kind != "binary":
        raise InputError(f"--threshold is for two classes, and this task is {kind}.")
    if isinstance(settings.threshold, str) and len(np.unique(labels_in(store, "val"))) < 2:
        raise InputError(
            f"--threshold {settings.threshold} needs validation nodes of both classes."
        )


def _rare_class(store: GraphStore) -> int:
    """The greater class, as is usual, unless the lesser is clearly the rarer."""
    y = labels_in(store, "train")
    return 0 if np.count_nonzero(y == 0) < _LARGEST_RARE_SHARE * len(y) else 1
