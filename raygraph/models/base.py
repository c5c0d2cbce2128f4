"""What every model is: a map from a pipeline's batch to one row for each of its output nodes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from raygraph.models.edge_inputs import EdgeInputs
from raygraph.models.heads import Head
from raygraph.models.inputs import WithAge, WithContext, input_layer
from raygraph.models.signature import Signature
from raygraph.store.schema import EdgeKey

# No step decays an embedding that training never reaches, so it must start too small to be noise.
_EMBEDDING_STD = 0.001


class Layer(NamedTuple):
    """A node's new value is `after(own(x) + the convolutions of the edge types into it)`."""

    own: dict[str, nn.Module]  # by node type, where there is such a term
    convs: dict[EdgeKey, nn.Module]
    after: dict[str, nn.Module]  # for each node type that the layer computes


class Model(nn.Module):
    def __init__(
        self,
        signature: Signature,
        head: Head,
        embedding_width: int,
        embedding_std: float = _EMBEDDING_STD,
    ) -> None:
        super().__init__()
        self.signature, self.edge_inputs = signature, EdgeInputs(signature)
        self.task = head  # Stored weights have the head under this name.
        among_types, scale = len(signature.inputs) > 1, signature.time_scale
        layers = (
            input_layer(given, embedding_width, embedding_std, among_types=among_types)
            for given in signature.inputs
        )
        self.inputs = nn.ModuleList()
        for given, layer in zip(signature.inputs, layers, strict=True):
            if extra := signature.context_width(given.name):
                self.inputs.append(WithContext(layer, extra))
            else:
                self.inputs.append(layer if scale is None else WithAge(layer, scale))
        self.context: Any = None  # an `inference.context.Context`, if the inputs need one

    @property
    def head(self) -> Head:
        return self.task

    def forward(self, batch: Any) -> Tensor:
        return self.embed(batch)[0]

    def embed(self, batch: Any) -> tuple[Tensor, Tensor]:
        """The outputs, and what the last layer was given for the output nodes."""
        raise NotImplementedError

    def offered_layers(self) -> list[Layer] | None:
        """The model as a chain of layers after `inputs`, which exact inference needs."""
        return None

    def check_embeddings(self, *, is_exact: bool) -> None:
        """Refuses if the model cannot tell what its last layer was given."""

    def precompute(self, batch: Any) -> Any:
        """Adds to the batch the part of the forward pass that is the same in every epoch."""
        return batch

    @property
    def is_quicker_sparse(self) -> bool:
        """Whether `with_sparse_edges` pays in float32 on the CPU too."""
        return False

    def with_sparse_edges(self, batch: Any) -> Any:
        """Replaces the batch's edges by `sparse`, the form that sparse products train on."""
        if (layouts := self._sparse_edges(self.with_context(batch))) is not None:
            batch.sparse = layouts
            for edges in batch.edge_stores:
                del edges.edge_index, edges.e_id
        return batch

    def with_context(self, batch: Any) -> Any:
        """Gives the batch's nodes the field `context`, if the model reads it and they lack it."""
        for given in self.signature.inputs if self.signature.readings is not None else ():
            nodes = self.nodes_of(batch, given.name)
            if "context" not in nodes and self.signature.context_width(given.name):
                ids = nodes.n_id.as_subclass(Tensor)
                marks = nodes.seed_time if self.signature.history else nodes.in_degree
                marks = marks.as_subclass(Tensor).cpu().numpy()
                self.context.check_batch(given.name, ids.cpu().numpy(), marks)
                outputs = batch.batch_size * (given.name == self.signature.node_type)
                rows = self.context.in_batch(given.name, ids.cpu().numpy(), outputs)
                nodes.context = torch.from_numpy(rows).to(ids.device)
        return batch

    def nodes_of(self, batch: Any, name: str | None = None) -> Any:
        is_typed = self.signature.edge_types is not None
        return batch[name or self.signature.node_type] if is_typed else batch

    def _sparse_edges(self, batch: Any) -> list[Any] | None:
        """For each layer, or once for all. None if the model has no sparse form."""
        return None


def within(nodes: Any, hops: int) -> int:
    """How many of a batch's first nodes can reach an output in so many layers."""
    return int(nodes.hop_ends[min(hops, len(nodes.hop_ends) - 1)])
