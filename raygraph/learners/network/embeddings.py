"""Training a table of embeddings by the rows that a step has used.

The table is kept from DDP and from the dense optimiser, which would both touch all of it. The ranks
exchange their rows' gradients, and each makes the same update of its own copy.
"""

from typing import Any

import torch
from torch import Tensor, nn

from raygraph.learners.network.version_1 import take_embedding_moments
from raygraph.models.inputs import Embedding
from raygraph.runtime.ranks import rows_of_all_ranks

_STATE = "embedding_optimizer"


class SparseUpdates:
    """Lazy Adam: a row's moments and its weight decay move only in the steps that use it."""

    def __init__(self, model: nn.Module, weight_decay: float) -> None:
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        layers = (each for each in model.modules() if isinstance(each, Embedding))
        self._layers = [layer for layer in layers if layer.table.weight.requires_grad]
        self._weight_decay = weight_decay
        for layer in self._layers:
            layer.table.requires_grad_(False)
            layer.used = []
        self._is_dense = [weight.requires_grad for weight in trained]
        tables = [layer.table.weight for layer in self._layers]
        self._optimizer = torch.optim.SparseAdam(tables) if tables else None

    def step(self, rate: float, world_size: int) -> None:
        """After the backward pass. Every rank has to call it."""
        if self._optimizer is None:
            return
        for layer in self._layers:
            layer.table.weight.grad = self._gradient(layer, world_size)
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.step()
        self._optimizer.zero_grad()

    def save(self, checkpoint: dict[str, Any]) -> None:
        if self._optimizer is not None:
            checkpoint[_STATE] = self._optimizer.state_dict()

    def load(self, checkpoint: dict[str, Any]) -> None:
        """Before Lightning loads the dense optimiser's state from it."""
        if self._optimizer is None:
            return
        if _STATE not in checkpoint:
            moments = take_embedding_moments(checkpoint["optimizer_states"][0], self._is_dense)
            checkpoint[_STATE] = self._optimizer.state_dict() | {"state": moments}
        self._optimizer.load_state_dict(checkpoint[_STATE])

    def follow_the_tables(self) -> None:
        """To the device that they were moved to since `load`."""
        if self._optimizer is not None and self._optimizer.state:
            for table, state in self._optimizer.state.items():
                state |= {k: v.to(table.device) for k, v in state.items() if k != "step"}

    def _gradient(self, layer: Embedding, world_size: int) -> Tensor:
        table = layer.table.weight
        used = [(ids, rows.grad) for ids, rows in layer.used or () if rows.grad is not None]
        layer.used = []
        ids = torch.cat([table.new_empty(0, dtype=torch.int64), *(ids for ids, _ in used)])
        rows = torch.cat([table[:0], *(grad for _, grad in used)])
        ids, rows = rows_of_all_ranks(ids, rows / world_size)
        ids, places = ids.unique(return_inverse=True)
        total = (table.index_select(0, ids) * self._weight_decay).index_add_(0, places, rows)
        return torch.sparse_coo_tensor(
            ids[None], total, table.shape, is_coalesced=True, check_invariants=False
        )
