"""From a batch of windows as arrays to what a training loop sees. See docs/windows.md."""

import pickle
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from raygraph.recordings.batches import Membership
from raygraph.recordings.supplier import FromDataset, WindowSupplier
from raygraph.store.plan import Arrays
from raygraph.streaming.batch import to_batch
from raygraph.streaming.filler import emptied


class Stitchable:
    """What a `Stitcher` reads from a batch. As a plain object, it is never moved to a device."""

    def __init__(self, members: list[Membership] | None, node_ids: Any) -> None:
        self.members, self.node_ids = members, node_ids


class WindowFinisher:
    def __init__(self, supplier: WindowSupplier) -> None:
        self._supplier = supplier

    def __call__(self, arrays: Arrays | None) -> Data:
        """A filler, for None, has the fields of a real batch and no window."""
        given, graph = self._sample if arrays is None else arrays, self._supplier.graph
        windows, members, fields = pickle.loads(given["windows"].data)
        if self._has_arrays:
            fields = {
                name: {k: torch.from_numpy(np.array(v)) for k, v in own.items()}
                for name, own in fields.items()
            }
        if arrays is None:
            windows = []
            members = members if members is None else members[:0]
            fields = emptied(fields)
        batch = Data(batch_size=len(windows)) if graph is None else to_batch(graph.contents, given)
        batch.update(fields | {"windows": windows})
        if members is not None:
            members = [
                Membership._make([*row, w.recording_id, w.start])
                for row, w in zip(members.tolist(), windows, strict=True)
            ]
        outputs = (
            None if graph is None else self._node_ids.take(batch.n_id[: batch.batch_size].numpy())
        )
        batch.stitching = Stitchable(members, outputs)
        return batch

    @cached_property
    def _has_arrays(self) -> bool:
        return not isinstance(self._supplier.source.get(), FromDataset)

    @cached_property
    def _node_ids(self) -> Any:
        graph = self._supplier.graph
        return graph and graph.store.ids(graph.store.nodes)

    @cached_property
    def _sample(self) -> Arrays:
        return next(self._supplier(0, [0], most=1))
