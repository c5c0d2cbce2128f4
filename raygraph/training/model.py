"""What every model is: a map from a pipeline's batch to one row for each of its output nodes."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from raygraph.training.edge_inputs import EdgeInputs
from raygraph.training.inputs import InTime, input_layer
from raygraph.training.problem import Problem
from raygraph.training.tasks import Task, task_for


class Layer(NamedTuple):
    """A node's new value is `after(own(x) + the convolutions of the edge types into it)`."""

    own: dict[str, nn.Module]  # by node type, where there is such a term
    convs: dict[tuple[str, str, str], nn.Module]
    after: dict[str, nn.Module]  # for each node type that the layer computes


class Model(nn.Module):
    def __init__(self, problem: Problem, embedding_width: int, task: Task | None = None) -> None:
        super().__init__()
        self.problem, self.task = problem, task or task_for(problem)
        self.edge_inputs = EdgeInputs(problem)
        among_types, scale = len(problem.inputs) > 1, problem.time_scale
        layers = (
            input_layer(
                each, embedding_width, among_types=among_types, for_links=bool(problem.links)
            )
            for each in problem.inputs
        )
        self.inputs = nn.ModuleList(
            each if scale is None else InTime(each, scale) for each in layers
        )

    def forward(self, batch: Any) -> Tensor:
        return self.embed(batch)[0]

    def embed(self, batch: Any) -> tuple[Tensor, Tensor]:
        """The outputs, and what the last layer was given for the output nodes."""
        raise NotImplementedError

    def offered_layers(self) -> list[Layer] | None:
        """The model as a chain of layers after `inputs`, which exact inference needs."""
        return None

    def precompute(self, batch: Any) -> Any:
        """The batch, with whatever part of the forward pass is the same in every epoch done."""
        return batch

    @property
    def is_quicker_sparse(self) -> bool:
        """Whether `with_sparse_edges` pays in float32 on the CPU too."""
        return False

    def with_sparse_edges(self, batch: Any) -> Any:
        """The batch with its edges in the form that the model trains on with sparse products."""
        return batch

    def nodes_of(self, batch: Any, name: str | None = None) -> Any:
        typed = self.problem.edge_types is not None
        return batch[name or self.problem.node_type] if typed else batch
