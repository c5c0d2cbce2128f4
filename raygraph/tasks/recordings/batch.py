"""A batch of windows as the learners take it: with a row of outputs for each of its questions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from raygraph.models.signal_reading import OF_THE_SENSOR
from raygraph.models.sparse import mean_edges, sums
from raygraph.streaming.filler import emptied

_SENT = [0, 1, *range(OF_THE_SENSOR + 1, OF_THE_SENSOR + 4)]  # A sensor's level and latest changes.
_REACHES = (2, 8, 32)  # in steps


def as_questions(windows: Any) -> Data:
    """`n_id` has the row that each is about, or for a forecast its sensor."""
    given = {name: values.as_subclass(Tensor) for name, values in windows.signal.items()}
    if "rows" in given:
        batch = Data(x=given["x"], y=given.get("y"), n_id=given["rows"], places=given["places"])
    else:
        sensors, outputs, count = windows.n_id, windows.batch_size, len(given["x"])
        batch = Data(
            x=given["x"].transpose(0, 1).contiguous(),
            y=given["y"].transpose(0, 1)[:outputs].flatten(0, 1),
            n_id=sensors[:outputs].repeat_interleave(count),
            sensors=sensors,
            incoming=mean_edges(windows.edge_index, len(sensors), len(sensors)),
        )
    batch.batch_size = len(batch.n_id)
    if not batch.batch_size:
        batch.y = emptied(batch.y)  # A mean over that is 0.
    return batch


def table_of_lags(batch: Any, hops: int) -> np.ndarray:
    """A sensor's own columns, and how those of its neighbours differ from them."""
    columns, own = [batch.x], batch.x[..., _SENT]
    near, edges = own, batch.incoming
    for _ in range(hops):
        near = sums(near.flatten(1), edges, edges.weights).view(own.shape)
        columns += [near[..., :1] - own[..., :1], near]
    return torch.cat(columns, 2).flatten(0, 1)[: batch.batch_size].cpu().numpy()


def table_of_stretches(batch: Any) -> np.ndarray:
    """Each target's step, and the means of some steps up to it and after it."""
    x, steps = batch.x.cpu(), torch.arange(1, batch.x.size(1) + 1)
    running, columns = torch.cat([x[:, :1] * 0, x.cumsum(1)], 1), [x]
    for reach in _REACHES:
        for ends in ((steps - reach).clamp(min=0), (steps + reach).clamp(max=len(steps))):
            counts = (ends - steps)[:, None]
            columns.append((running[:, ends] - running[:, steps]) / counts.where(counts != 0, 1))
    return torch.cat(columns, 2).flatten(0, 1)[batch.places.cpu()].numpy()
