"""For rare classes: their weights, and what training on them needs."""

import numpy as np

from raygraph.errors import InputError
from raygraph.store.graph import GraphStore
from raygraph.training.problem import Problem, labels_in
from raygraph.training.settings import FitSettings


def check_for_rare_classes(store: GraphStore, problem: Problem, fit: FitSettings) -> None:
    if fit.class_weight is not None and problem.task == "regression":
        raise InputError("--class-weight needs classes, and these labels are quantities.")
    if fit.threshold is not None and problem.task != "binary":
        raise InputError(f"--threshold is for two classes, and this task is {problem.task}.")
    if fit.threshold == "auto" and len(np.unique(labels_in(store, "val"))) < 2:
        raise InputError("--threshold auto needs validation nodes of both classes.")


def check_labels(store: GraphStore, problem: Problem) -> None:
    """Refuses labels from which a new run would learn or choose the wrong model."""
    for split in ("train", "val") if problem.task != "regression" else ():
        y = labels_in(store, split)
        if problem.task == "multilabel":
            lacks = "no positive label" if len(y) and not (y == 1).any() else None
        else:
            names = [(problem.classes or [])[each] for each in np.unique(y)]
            lacks = f'no class but "{names[0]}"' if len(names) == 1 else None
        if lacks and split == "train":
            raise InputError(
                f"The training nodes have {lacks}, so there is nothing to learn. Put others "
                "among them."
            )
        if lacks:
            raise InputError(
                f"The validation nodes have {lacks}, so a model that always gives that answer "
                "would seem the best. Put others among them, or train without validation: leave "
                "their split empty, or import with --split-shares 0 0.2."
            )


def balanced_weights(store: GraphStore, problem: Problem) -> np.ndarray:
    """Those that make each class weigh the same in training, with a mean of 1 over the nodes.

    With several labels for a node, each label's weight of its positives against its negatives.
    """
    y = labels_in(store, "train")
    if problem.task == "multilabel":
        return np.maximum((y == 0).sum(0), 1) / np.maximum((y == 1).sum(0), 1)
    counts = np.bincount(y, minlength=problem.num_outputs)
    return len(y) / (np.count_nonzero(counts) * np.maximum(counts, 1))
