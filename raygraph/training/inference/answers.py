"""From a model's outputs for some nodes to what is kept of them."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from raygraph.errors import InputError
from raygraph.training.inference.output import Answers, Predictor
from raygraph.training.tasks import Binary, Multiclass


@torch.inference_mode()
def answers_of(
    predictor: Predictor,
    nodes: np.ndarray,
    out: Tensor,
    hidden: Tensor,
    *,
    with_metrics: bool = True,
    ids_of: Callable[[np.ndarray], object] | None = None,
) -> Answers:
    """`ids_of` names a node in a message, if that may be one that the store lacks."""
    task = predictor.model.task
    values = task.predict(out)
    # The sum is a quick first test, which any value that is not finite fails.
    if not values.sum().isfinite() and len(wrong := (~values.isfinite()).any(1).nonzero()):
        node = nodes[[int(wrong[0])]]
        named = f'"{ids_of(node)}"' if ids_of else f"in row {node[0] + 1}"
        raise InputError(
            f"The model's output for the node {named} is not finite. Check that node's and its "
            "neighbours' features for extreme values."
        )
    found = {}
    if isinstance(task, Multiclass):
        found["best"] = task.decide(out)
        found["score"] = values.gather(1, found["best"][:, None])[:, 0]
    if isinstance(task, Binary):
        found["probability"] = values[:, 1]
    if predictor.probabilities or not found:
        found["values"] = values
    if predictor.embeddings:
        if not hidden.shape[1]:
            raise InputError("--embeddings of your own model need exact inference by its layers.")
        found["embedding"] = hidden
    sums = {}
    for split, places, labels in predictor.truth(nodes) if with_metrics else ():
        own, y = out[torch.from_numpy(places)], torch.from_numpy(labels).to(out.device)
        sums[split] = task.sums(task.loss(own, y), own, y).cpu().numpy()
    return Answers(
        {"node": nodes} | {name: rows.cpu().numpy() for name, rows in found.items()}, sums
    )
