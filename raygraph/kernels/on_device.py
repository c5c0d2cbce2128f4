"""The push PPR and the power iteration in torch, for a GPU. The same lines run on the CPU.

Neither adds floats in an order that the device chooses, so results repeat exactly, and neither's
results depend on the budget.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from raygraph import gpus
from raygraph.errors import RaygraphError
from raygraph.kernels.csr import CSR, offsets_of
from raygraph.kernels.power import MOST_SETS
from raygraph.kernels.ppr import PageRanks
from raygraph.tensors import for_reading

# Mass is counted in whole units, because integer sums are the same in any order.
_UNITS = float(1 << 62)
# What a round of pushing holds for each (seed, node) pair or edge, with the sort's workspace.
_BYTES_PER_ENTRY = 128
_BYTES_PER_SCORE = 12  # the scores before and after a step, and a chunk's sums
# While a run of rows is summed: an edge as int32 and as int64, and a row's offsets and factors.
_BYTES_PER_EDGE, _BYTES_PER_ROW = 24, 64
_BUDGET_WITHOUT_GPU = 1 << 30


def default_device() -> str:
    return gpus.NAME if gpus.module().is_available() else "cpu"


class _Pairs(NamedTuple):
    """The (seed, node) pairs that mass has reached, sorted by `key = seed * num_nodes + node`."""

    key: Tensor
    residual: Tensor
    score: Tensor


class DeviceKernels:
    """Kernels on one graph that allocate at most `budget` bytes, or half of a GPU's free memory.

    The graph is kept on the device if it fits in half of that, and is else sent in pieces.
    """

    seeds_at_once = 32_768

    def __init__(self, graph: CSR, device: str, budget: int | None = None) -> None:
        self._device, self._graph = torch.device(device), graph
        if budget is None:
            on_gpu = self._device.type == gpus.NAME
            budget = gpus.free_bytes(device) // 2 if on_gpu else _BUDGET_WITHOUT_GPU
        self._budget = self._room = budget
        self._indptr = torch.from_numpy(for_reading(graph.indptr))
        self._indices = torch.from_numpy(for_reading(graph.indices))
        if (size := graph.indptr.nbytes + graph.indices.nbytes) <= budget // 2:
            self._indptr, self._indices = self._indptr.to(device), self._indices.to(device)
            self._room -= size

    @property
    def sets_at_once(self) -> int:
        return min(self._room // 2 // (_BYTES_PER_SCORE * self._graph.num_rows), MOST_SETS) or 1

    def push(self, seeds: np.ndarray, alpha: float, eps: float) -> PageRanks:
        """As `ppr.push`, but each round pushes all due nodes of all seeds."""
        pieces = [PageRanks(CSR(np.zeros(1, np.int64), self._graph.indices[:0]), np.empty(0, "f4"))]
        done, size = 0, max(self._room // _BYTES_PER_ENTRY, 1)
        while done < len(seeds):
            pieces.append(self._push_some(seeds[done : done + size], alpha, eps))
            # Had seeds to be given up, trying as many again would waste the same work.
            size = pieces[-1].nodes.num_rows * (2 if pieces[-1].nodes.num_rows == size else 1)
            done += pieces[-1].nodes.num_rows
        values = np.concatenate([piece.values for piece in pieces])
        return PageRanks(CSR.stack([piece.nodes for piece in pieces]), values)

    def power_iteration(
        self, seed_sets: Sequence[np.ndarray], alpha: float, iterations: int, order: np.ndarray
    ) -> Iterator[np.ndarray]:
        """As `power.power_iteration`, for any number of sets. A GPU has no use for `order`."""
        for start in range(0, len(seed_sets), self.sets_at_once):
            scores = self._iterate(seed_sets[start : start + self.sets_at_once], alpha, iterations)
            yield from (column.cpu().numpy() for column in scores.T)
            del scores

    def _push_some(self, seeds: np.ndarray, alpha: float, eps: float) -> PageRanks:
        """The rows of the first seeds: whenever memory runs short, the later half is given up."""
        num_nodes, count = self._graph.num_rows, len(seeds)
        key = torch.tensor(np.arange(count) * num_nodes + seeds, device=self._device)
        pairs = _Pairs(key, torch.full_like(key, int(alpha * _UNITS)), torch.zeros_like(key))
        due = torch.ones_like(key, dtype=torch.bool)
        first, degree = self._rows(key % num_nodes)
        while due.any():
            needed = (len(due) + int(degree[due].sum())) * _BYTES_PER_ENTRY
            if needed <= self._room:
                pairs = self._round(pairs, due.nonzero().squeeze(1), first, degree, alpha)
                first, degree = self._rows(pairs.key % num_nodes)
                threshold = (degree.double() * (alpha * eps * _UNITS)).clamp(min=1)
                due = pairs.residual.double() >= threshold
            elif count > 1:
                count //= 2
                kept = pairs.key < count * num_nodes
                pairs = _Pairs(*(values[kept] for values in pairs))
                due, first, degree = due[kept], first[kept], degree[kept]
            else:
                raise self._too_small(f"The PPR of node {seeds[0]}", needed, "Raise eps")

        pushed = pairs.score > 0
        row, node = np.divmod(pairs.key[pushed].cpu().numpy(), num_nodes)
        values = (pairs.score[pushed].double() / _UNITS).float().cpu().numpy()
        seed_first = np.argsort(2 * row + (node != seeds[row]), kind="stable")
        nodes = node[seed_first].astype(self._graph.indices.dtype)
        return PageRanks(
            CSR(offsets_of(np.bincount(row, minlength=count)), nodes), values[seed_first]
        )

    def _round(
        self, pairs: _Pairs, due: Tensor, first: Tensor, degree: Tensor, alpha: float
    ) -> _Pairs:
        mass, degree = pairs.residual[due], degree[due]
        pairs.score[due] += mass
        pairs.residual[due] = 0
        share = (mass.double() * (1 - alpha) / degree.clamp(min=1)).long()
        sender = torch.repeat_interleave(degree)
        edge = (first[due] + degree - degree.cumsum(0))[sender]
        edge += torch.arange(len(edge), device=self._device)
        seed_key = pairs.key[due] - pairs.key[due] % self._graph.num_rows
        reached = seed_key[sender] + self._gather(self._indices, edge)
        key, place = torch.cat([pairs.key, reached]).unique(return_inverse=True)
        residual, score = torch.zeros_like(key), torch.zeros_like(key)
        residual.index_add_(0, place, torch.cat([pairs.residual, share[sender]]))
        score[place[: len(pairs.key)]] = pairs.score
        return _Pairs(key, residual, score)

    def _rows(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        first = self._gather(self._indptr, nodes)
        return first, self._gather(self._indptr, nodes + 1) - first

    def _gather(self, values: Tensor, places: Tensor) -> Tensor:
        return values[places.to(values.device)].to(self._device)

    def _iterate(self, sets: Sequence[np.ndarray], alpha: float, iterations: int) -> Tensor:
        sizes = np.array([len(seeds) for seeds in sets])
        columns = np.repeat(np.arange(len(sets)), sizes)
        teleport = torch.tensor(1 / sizes[columns], dtype=torch.float32, device=self._device)
        at = tuple(torch.tensor(np.stack([np.concatenate(sets), columns]), device=self._device))
        chunks = self._chunks(self._graph.num_rows * len(sets) * _BYTES_PER_SCORE)
        scores = torch.zeros(self._graph.num_rows, len(sets), device=self._device)
        following = torch.empty_like(scores)
        scores[at] = teleport
        for _ in range(iterations):
            for start, end in chunks:
                offsets = self._indptr[start : end + 1].to(self._device)
                edges = self._indices[self._graph.indptr[start] : self._graph.indptr[end]]
                # This sums each row's edges in their order, which a sparse product need not do.
                following[start:end] = embedding_bag(
                    edges.to(self._device), scores, offsets[:-1] - offsets[0], mode="sum"
                ).mul_((1 - alpha) / offsets.diff().clamp(min=1).unsqueeze(1))
            following[at] += alpha * teleport
            scores, following = following, scores
        return scores

    def _chunks(self, taken: int) -> list[tuple[int, int]]:
        """Runs of rows that fit beside `taken` bytes."""
        rows = np.arange(self._graph.num_rows + 1)
        cost = _BYTES_PER_EDGE * self._graph.indptr + _BYTES_PER_ROW * rows
        if (needed := taken + int(np.diff(cost).max())) > self._room:
            raise self._too_small("The power iteration", needed, "Use node-wise batching")
        ends = [0]
        while ends[-1] < self._graph.num_rows:
            ends.append(int(cost.searchsorted(cost[ends[-1]] + self._room - taken, "right")) - 1)
        return list(pairwise(ends))

    def _too_small(self, what: str, needed: int, remedy: str) -> RaygraphError:
        return RaygraphError(
            f"{what} needs {needed + self._budget - self._room:,} bytes on {self._device}, and its "
            f"budget is {self._budget:,}. {remedy}, or plan on CPUs."
        )
