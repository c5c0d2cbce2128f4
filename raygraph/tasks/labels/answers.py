"""From a model's outputs for some nodes to what is kept of them."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np
import torch

from raygraph.errors import InputError
from raygraph.inference.writing import Sums
from raygraph.models.heads import Binary, Head, Multiclass
from raygraph.seams.settings import Request
from raygraph.store.plan import Arrays

if TYPE_CHECKING:
    from raygraph.inference.layered import Block


def answers_of(
    head: Head,
    request: Request,
    block: "Block",
    truth: Iterable[tuple[str, np.ndarray, np.ndarray]],
    id_of: Callable[[int], object] | None,
) -> tuple[Arrays, Sums]:
    """The arrays are `node`, then `best` and `score` or else `values`, and any that were asked for.

    `truth` has each split's name, the places of its nodes in the block, and their labels.
    """
    nodes, out, hidden = block
    head = head.to(out.device)
    with torch.inference_mode():
        values = head.predict(out)
        # The sum is a quick first test, which any value that is not finite fails.
        if not values.sum().isfinite() and len(wrong := (~values.isfinite()).any(1).nonzero()):
            node = int(nodes[int(wrong[0])])
            named = f'"{id_of(node)}"' if id_of else f"in row {node + 1}"
            raise InputError(
                f"The model's output for the node {named} is not finite. Check that node's and its "
                "neighbours' features for extreme values."
            )
        found, sums = {}, {}
        if isinstance(head, Multiclass):
            found["best"] = head.decide(out)
            found["score"] = values.gather(1, found["best"][:, None])[:, 0]
        if isinstance(head, Binary):
            found["probability"] = values[:, 1]
        if request.probabilities or not found:
            found["values"] = values
        if request.embeddings:
            found["embedding"] = hidden
        for split, places, labels in truth:
            own, y = out[torch.from_numpy(places)], torch.from_numpy(labels).to(out.device)
            sums[split] = head.sums(head.loss(own, y), own, y).cpu().numpy()
    return {"node": nodes} | {name: rows.cpu().numpy() for name, rows in found.items()}, sums
