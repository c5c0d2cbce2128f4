"""The learner of `--model auto`: a network and trees, whose outputs are added with two weights."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from raygraph.inference.layered import Block
from raygraph.inference.view import GraphView
from raygraph.inference.whole import Outputs
from raygraph.learners.network.learner import Network
from raygraph.learners.trees.learner import Trees
from raygraph.learners.weights import BLEND, FromWeights, as_data, weights_in
from raygraph.metrics import Metrics
from raygraph.runtime.interface import Features, Report
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted, Learner, Saving
from raygraph.seams.settings import CommonSettings, Request
from raygraph.seams.task import Prepared, Task
from raygraph.settings import Flags
from raygraph.store.graph import GraphStore
from raygraph.store.run import RunRecord
from raygraph.streaming.stream import Split

if TYPE_CHECKING:
    from torch import Tensor

    from raygraph.models.base import Model
    from raygraph.models.heads import Head

# The standard deviation of a prior around equal weights. With few validation rows it decides.
_SPREAD_OF_A_WEIGHT = 0.2


@dataclass(frozen=True)
class Blend(Learner):
    """Its settings are its network's."""

    network: Network

    @classmethod
    def check_flags(cls, flags: Flags) -> None:
        Network.check_flags(flags)

    @classmethod
    def of(cls, task: Task, store: GraphStore, flags: Flags, workers: int) -> Self:
        return cls(Network.of(task, store, flags, workers))

    @classmethod
    def stored(cls, record: RunRecord) -> Self:
        return cls(Network.stored(record))

    def entries(self) -> dict[str, Any]:
        return self.network.entries()

    def flags(self) -> dict[str, Any]:
        return self.network.flags()

    def with_model(self, model: object, *, may_differ: bool = False) -> Self:
        return replace(self, network=self.network.with_model(model))

    def check(self, task: Task, request: Request | None = None) -> None:
        self.network.check(task, request)

    def fit(
        self, prepared: Prepared, workers: Workers, report: Report, saving: Saving | None
    ) -> tuple[Fitted, Metrics]:
        """The trees come first, since they are quick, and may find a leak."""
        start = time.perf_counter()
        trees, _ = self._trees.fit(prepared, workers, lambda _: None, None)
        network, metrics = self.network.fit(prepared, workers, report, saving)
        members = {"network": network, "trees": trees}
        weights = np.full(len(members), 1 / len(members))
        if prepared.has_validation:
            found = [prepared.held_out(member, workers)["val"] for member in members.values()]
            weights = _best_weights(network.head, [each.outputs for each in found], found[0].labels)
        data = as_data(
            weights_in(trees.data) | weights_in(network.data) | {f"{BLEND}weights": weights}
        )
        fitted = FittedBlend(
            task=prepared.task, data=data, parts=members, graph=prepared.store, gpu=workers.gpu
        )
        blend = dict(zip(members, weights.tolist(), strict=True))
        return fitted, metrics | {"seconds": time.perf_counter() - start, "blend": blend}

    def load(self, task: Task, data: bytes) -> Fitted:
        parts = {"network": self.network.load(task, data), "trees": self._trees.load(task, data)}
        return FittedBlend(task=task, data=data, parts=parts)

    @property
    def _trees(self) -> Trees:
        return Trees(CommonSettings(seed=self.network.settings.seed))


def _best_weights(head: "Head", outputs: Sequence["Tensor"], labels: "Tensor") -> np.ndarray:
    """The likeliest on validation. They need not add up to 1, so they also calibrate the blend.

    The likelihood tells two models apart with far fewer rows than their accuracies would.
    """
    import torch
    from scipy.optimize import minimize

    stacked, equal = torch.stack(list(outputs)), 1 / len(outputs)

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(values, requires_grad=True)
        with torch.enable_grad():
            blended = torch.tensordot(weights.float(), stacked, 1)
            prior = ((weights - equal) / _SPREAD_OF_A_WEIGHT).square().sum() / 2
            total = head.surprise(blended, labels) + prior / len(labels)
            return total.item(), torch.autograd.grad(total, weights)[0].numpy()

    start, bounds = np.full(len(outputs), equal), [(0, None)] * len(outputs)
    return minimize(cost, start, jac=True, bounds=bounds, tol=1e-5).x.round(3)


@dataclass(frozen=True, kw_only=True)
class FittedBlend(FromWeights):
    """The first of `parts` gives the embeddings and the torch module."""

    parts: Mapping[str, Fitted]

    @cached_property
    def members(self) -> Mapping[str, Fitted]:
        where: dict[str, Any] = {"task": self.task, "graph": self.graph, "gpu": self.gpu}
        return {name: replace(part, **where) for name, part in self.parts.items()}

    def combined(self, outputs: Sequence["Tensor"]) -> "Tensor":
        weights, device = self._arrays(BLEND)["weights"].tolist(), outputs[0].device
        terms = [weight * each.to(device) for weight, each in zip(weights, outputs, strict=True)]
        return sum(terms[1:], terms[0])

    @property
    def model(self) -> "Model":
        return next(iter(self.members.values())).model

    @contextmanager
    def outputs(
        self, workers: Workers, features: Features, batches: Callable[[], Split], request: Request
    ) -> Iterator[Outputs]:
        with ExitStack() as stack:
            outputs = [
                stack.enter_context(member.outputs(workers, features, batches, request))
                for member in self.members.values()
            ]
            yield Outputs(outputs[0].workers, partial(self._blocks, [o.blocks for o in outputs]))

    def outputs_near(self, graph: GraphView, nodes: np.ndarray) -> Iterator[Block]:
        return self._blocks([partial(m.outputs_near, graph) for m in self.members.values()], nodes)

    def outputs_in(self, batch: Any, request: Request) -> Block:
        raise NotImplementedError("Trees need exact inference, and no task without it has them.")

    def _blocks(
        self, sources: Sequence[Callable[[np.ndarray], Iterator[Block]]], nodes: np.ndarray
    ) -> Iterator[Block]:
        import torch

        others = [torch.cat([block.values for block in source(nodes)]) for source in sources[1:]]
        start = 0
        for block in sources[0](nodes):
            rows = slice(start, start := start + len(block.nodes))
            yield block._replace(values=self.combined([block.values, *(o[rows] for o in others)]))
