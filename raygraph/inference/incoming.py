"""Sums over the edges into some nodes, in chunks that may cut through a hub's edges."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from raygraph.inference.device_rows import DeviceRows
from raygraph.kernels.csr import CSR
from raygraph.models.edge_inputs import EdgeValues

_EDGES_PER_CHUNK = 1 << 18

# From a column and nodes to a matrix, and each node's row in it.
Read = Callable[[str, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Chunk(NamedTuple):
    receivers: slice
    offsets: np.ndarray  # where each of their edges start in the chunk, and its length
    senders: np.ndarray


@dataclass(frozen=True)
class Incoming:
    """Row `i` of `edges` has the senders of `receivers[i]`. Tensors are on the device of `on`."""

    receivers: np.ndarray
    edges: CSR
    read: Read
    on: DeviceRows
    values: Callable[[], EdgeValues] | None = None

    @property
    def degree(self) -> Tensor:
        """`[receivers, 1]`."""
        return self.on.tensor(np.diff(self.edges.indptr)).float().unsqueeze(1)

    def chunks(self) -> Iterator[Chunk]:
        return chunks_of(self.edges)

    def table(self, column: str, nodes: np.ndarray) -> tuple[Tensor, Tensor]:
        """A matrix, and each node's row in it."""
        return self.on.table(*self.read(column, nodes))

    def rows(self, column: str, nodes: np.ndarray) -> Tensor:
        matrix, places = self.table(column, nodes)
        return matrix.index_select(0, places)

    def total(self, column: str, width: int) -> Tensor:
        """The sum of each receiver's senders' rows."""
        total = torch.zeros(len(self.receivers), width, device=self.on.device)
        for chunk in self.chunks():
            offsets = self.on.tensor(chunk.offsets)
            total[chunk.receivers] += bag_sums(*self.table(column, chunk.senders), offsets)
        return total


def chunks_of(edges: CSR) -> Iterator[Chunk]:
    indptr = edges.indptr
    for low in range(indptr[0], indptr[-1], _EDGES_PER_CHUNK):
        high = min(low + _EDGES_PER_CHUNK, indptr[-1])
        first, last = int(indptr.searchsorted(low, "right")) - 1, int(indptr.searchsorted(high))
        offsets = indptr[first : last + 1].clip(low, high) - low
        yield Chunk(slice(first, last), offsets, edges.indices[low:high])


def bag_sums(
    matrix: Tensor, places: Tensor, offsets: Tensor, weights: Tensor | None = None
) -> Tensor:
    """Row `i` sums `matrix[places[offsets[i] : offsets[i + 1]]]`, with no row for each edge."""
    return embedding_bag(
        places,
        matrix,
        offsets.to(places.dtype),
        mode="sum",
        per_sample_weights=weights,
        include_last_offset=True,
    )
