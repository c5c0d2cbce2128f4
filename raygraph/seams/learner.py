"""What a learner is. docs/architecture.md shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from raygraph.inference.view import GraphView
from raygraph.inference.whole import Outputs
from raygraph.metrics import Metrics
from raygraph.runtime.interface import Features, Report
from raygraph.runtime.workers import Workers
from raygraph.seams.settings import Request
from raygraph.seams.task import Prepared, Task
from raygraph.settings import Flags
from raygraph.store.graph import GraphStore
from raygraph.store.location import Location
from raygraph.store.run import RunRecord
from raygraph.streaming.stream import Split

if TYPE_CHECKING:
    from torch import Tensor

    from raygraph.inference.layered import Block
    from raygraph.models.base import Model
    from raygraph.models.heads import Head


class Saving(NamedTuple):
    """Where training keeps its checkpoint, and goes on from one that is there."""

    file: Location
    steps: int | None = None  # between checkpoints; None lets the learner choose


class Learner(ABC):
    """The settings of what learns. They are stored with the run."""

    @classmethod
    @abstractmethod
    def check_flags(cls, flags: Flags) -> None:
        """Refuses what would be wrong for any graph."""

    @classmethod
    @abstractmethod
    def of(cls, task: Task, store: GraphStore, flags: Flags, workers: int) -> Self: ...

    @classmethod
    @abstractmethod
    def stored(cls, record: RunRecord) -> Self: ...

    @abstractmethod
    def entries(self) -> dict[str, Any]:
        """Its part of a `RunRecord`."""

    @abstractmethod
    def flags(self) -> dict[str, Any]:
        """Those that would give this learner, whatever the defaults."""

    @abstractmethod
    def with_model(self, model: object, *, may_differ: bool = False) -> Self:
        """With the code of a user's model, if `model` names it again. No run stores code."""

    @abstractmethod
    def check(self, task: Task, request: Request | None = None) -> None:
        """Before any work, refuses what this learner will not be able to do."""

    @abstractmethod
    def fit(
        self, prepared: Prepared, workers: Workers, report: Report, saving: Saving | None
    ) -> tuple["Fitted", Metrics]:
        """Learns, and gives each epoch's metrics to `report` in this process.

        Without `saving` it is a trial, which runs quietly in this process.
        """

    def continued(self, task: Task, store: GraphStore, flags: Flags, workers: int) -> Self:
        """The same model, with the settings for going on from its weights."""
        return self

    def joined(
        self,
        fitted: "Fitted",
        others: Mapping[str, tuple["Learner", "Fitted"]],
        prepared: Prepared,
        workers: Workers,
    ) -> tuple[Self, "Fitted", Metrics] | None:
        """A blend of a search's best trial with its next best, if this learner makes one."""
        return None

    @abstractmethod
    def load(self, task: Task, data: bytes) -> "Fitted":
        """From a `Fitted`'s `data`. Raises `ValueError` if the data cannot be its own."""


@dataclass(frozen=True, kw_only=True)
class Fitted(ABC):
    """What was learned. It is sent to each worker, and gives a row of outputs for each node.

    Attributes:
        data: All that is stored of it. Loading it must run no code.
        graph: The one that it reads. A run that has just been opened has none yet.
        gpu: Whether it computes on one.
    """

    task: Task
    data: bytes = field(repr=False)
    graph: GraphStore | None = None
    gpu: bool = False

    @property
    def store(self) -> GraphStore:
        assert self.graph is not None
        return self.graph

    @property
    def members(self) -> Mapping[str, "Fitted"]:
        """By name, those whose outputs `combined` makes into its own. Only a blend has any."""
        return {}

    def combined(self, outputs: Sequence["Tensor"]) -> "Tensor":
        raise NotImplementedError

    def tell_what_it_lacks(self) -> None:  # noqa: B027 - Most lack nothing.
        """Tells the user if its graph gives it less to go by than the one that it learned on."""

    @property
    @abstractmethod
    def head(self) -> "Head":
        """It turns the outputs into predictions and metrics."""

    @property
    @abstractmethod
    def model(self) -> "Model":
        """The torch module, for a task that needs each node's vector."""

    @abstractmethod
    def outputs(
        self, workers: Workers, features: Features, batches: Callable[[], Split], request: Request
    ) -> AbstractContextManager[Outputs]:
        """For all nodes of the predicted type. `batches` plans batches of them, if called."""

    @abstractmethod
    def outputs_near(self, graph: GraphView, nodes: np.ndarray) -> Iterator["Block"]:
        """For a few ascending nodes, in this process."""

    @abstractmethod
    def outputs_in(self, batch: Any, request: Request) -> "Block":
        """For the output nodes of one batch."""
