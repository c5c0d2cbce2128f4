"""What each worker does for `raygraph predict`."""

import io
from collections.abc import Iterator

import numpy as np
import torch

from raygraph.errors import RaygraphError
from raygraph.loaders.loader import Loader
from raygraph.training.models import StockModel


def classify(
    model: StockModel, weights: bytes, loader: Loader, device: str
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each batch: its output nodes, their most likely classes, and those probabilities."""
    model.load_state_dict(torch.load(io.BytesIO(weights), weights_only=True))
    model.to(device).eval()
    for batch in loader:
        nodes = batch.n_id[: batch.batch_size].numpy()
        with torch.inference_mode():
            scores, classes = model(batch.to(device)).softmax(1).max(1)
        if not scores.isfinite().all():
            row = nodes[int(scores.isfinite().byte().argmin())] + 1
            raise RaygraphError(
                f"The model's output for the node in row {row} is not finite. Check that node's "
                "and its neighbours' features for extreme values."
            )
        yield nodes, classes.cpu().numpy(), scores.cpu().numpy()
