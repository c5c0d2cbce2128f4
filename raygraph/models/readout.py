"""From the vectors of a graph's nodes, or of an edge's end, to a term of its own vector."""

import torch
from torch import Tensor, nn

from raygraph.models.sparse import SparseEdges, sums


class Readout(nn.Module):
    """It reads their mean and their sum, so it can count as well as average."""

    def __init__(self, width_in: int, width: int, usual_size: float) -> None:
        super().__init__()
        self.width_in, self._usual_size = width_in, usual_size
        self.linear = nn.Linear(2 * width_in, width, bias=False)

    def forward(self, senders: Tensor, edges: SparseEdges) -> Tensor:
        """`edges` has the weights of a mean."""
        edges = SparseEdges(*(each.to(senders.device) for each in edges))
        sizes = edges.indptr[1:] - edges.indptr[:-1]
        return self.of_means(sums(senders, edges, edges.weights), sizes[:, None])

    def of_means(self, means: Tensor, sizes: Tensor) -> Tensor:
        return self.linear(torch.cat([means, means * (sizes / self._usual_size)], 1))
