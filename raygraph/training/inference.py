"""What each worker does for `raygraph predict`."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from raygraph.errors import RaygraphError
from raygraph.store.plan import Arrays
from raygraph.training.models import StockModel
from raygraph.training.tasks import Multiclass


def infer(
    model: StockModel,
    batches: Iterable[Any],
    device: str,
    *,
    probabilities: bool,
    embeddings: bool,
) -> Iterator[Arrays]:
    """For each batch: `node`, `best` and `score` for classes or else `values`, and the extras."""
    model.to(device).eval()
    for batch in batches:
        nodes = model.nodes_of(batch).n_id[: batch.batch_size].numpy()
        with torch.inference_mode():
            out, hidden = model.embed(batch.to(device))
            values = model.task.predict(out)
        # The sum is a quick first test, which any value that is not finite fails.
        if not values.sum().isfinite() and len(wrong := (~values.isfinite()).any(1).nonzero()):
            raise RaygraphError(
                f"The model's output for the node in row {nodes[int(wrong[0])] + 1} is not finite. "
                "Check that node's and its neighbours' features for extreme values."
            )
        found = {"values": values}
        if isinstance(model.task, Multiclass):
            found = dict(zip(("score", "best"), values.max(1), strict=True)) | (
                found if probabilities else {}
            )
        found |= {"embedding": hidden} if embeddings else {}
        yield {"node": nodes} | {name: rows.cpu().numpy() for name, rows in found.items()}
