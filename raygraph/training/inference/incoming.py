"""Sums over the edges into some nodes, in chunks that may cut through a hub's edges."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from raygraph.kernels.csr import CSR
from raygraph.tensors import for_reading

_EDGES_PER_CHUNK = 1 << 18

# From a column and nodes to a matrix, and each node's row in it.
Read = Callable[[str, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Chunk(NamedTuple):
    receivers: slice
    offsets: np.ndarray  # where each of their edges start in the chunk, and its length
    senders: np.ndarray


@dataclass(frozen=True)
class Incoming:
    """Row `i` of `edges` has the senders of `receivers[i]`. Tensors are on the CPU."""

    receivers: np.ndarray
    edges: CSR
    read: Read

    @property
    def degree(self) -> Tensor:
        """`[receivers, 1]`."""
        return torch.from_numpy(np.diff(self.edges.indptr)).float().unsqueeze(1)

    def chunks(self) -> Iterator[Chunk]:
        indptr = self.edges.indptr
        for low in range(indptr[0], indptr[-1], _EDGES_PER_CHUNK):
            high = min(low + _EDGES_PER_CHUNK, indptr[-1])
            first = int(indptr.searchsorted(low, "right")) - 1
            last = int(indptr.searchsorted(high))
            offsets = indptr[first : last + 1].clip(low, high) - low
            yield Chunk(slice(first, last), offsets, self.edges.indices[low:high])

    def rows(self, column: str, nodes: np.ndarray) -> Tensor:
        matrix, places = self.read(column, nodes)
        return torch.from_numpy(matrix.take(places, axis=0))

    def total(self, column: str, width: int) -> Tensor:
        """The sum of each receiver's senders' rows."""
        total = torch.zeros(len(self.receivers), width)
        for chunk in self.chunks():
            total[chunk.receivers] += bag_sums(*self.read(column, chunk.senders), chunk.offsets)
        return total


def bag_sums(
    matrix: np.ndarray, places: np.ndarray, offsets: np.ndarray, weights: Tensor | None = None
) -> Tensor:
    """Row `i` sums `matrix[places[offsets[i] : offsets[i + 1]]]`, with no row for each edge."""
    return embedding_bag(
        torch.from_numpy(for_reading(places)),
        torch.from_numpy(for_reading(matrix)),
        torch.from_numpy(offsets.astype(places.dtype)),
        mode="sum",
        per_sample_weights=weights,
        include_last_offset=True,
    )
