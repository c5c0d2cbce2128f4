"""The learner of `--model auto`: a network and trees, whose outputs are added with two weights."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from raygraph.inference.layered import Block
from raygraph.inference.view import GraphView
from raygraph.inference.whole import Outputs
from raygraph.learners.network.learner import Network
from raygraph.learners.trees.learner import Trees
from raygraph.learners.trees.settings import TreeSettings
from raygraph.learners.weights import BLEND, TREES, FromWeights, as_data, weights_in
from raygraph.metrics import Metrics
from raygraph.runtime.interface import Features, Report
from raygraph.runtime.workers import Workers
from raygraph.seams.learner import Fitted, Learner, Saving
from raygraph.seams.settings import Request
from raygraph.seams.task import Prepared, Task
from raygraph.settings import Flags
from raygraph.store.graph import GraphStore
from raygraph.store.run import RunRecord
from raygraph.streaming.stream import Split

if TYPE_CHECKING:
    from torch import Tensor

    from raygraph.models.base import Model
    from raygraph.models.heads import Head

# The standard deviation of a prior around the usual weights. With few validation rows it decides.
_SPREAD_OF_A_WEIGHT = 0.2


@dataclass(frozen=True)
class Blend(Learner):
    """A search adds the networks of its next best trials as `others`, by their names."""

    network: Network
    trees: Trees
    others: Mapping[str, Network] = field(default_factory=dict)

    @classmethod
    def check_flags(cls, flags: Flags) -> None:
        Network.check_flags(flags)
        TreeSettings.of(flags.get("model_args"))

    @classmethod
    def of(cls, task: Task, store: GraphStore, flags: Flags, workers: int) -> Self:
        return cls(Network.of(task, store, flags, workers), Trees.of(task, store, flags, workers))

    @classmethod
    def stored(cls, record: RunRecord) -> Self:
        others = record.model.get("others", {}).items()
        networks = {name: Network.stored(replace(record, **entries)) for name, entries in others}
        return cls(Network.stored(record), Trees.stored(record), networks)

    def entries(self) -> dict[str, Any]:
        entries = self.network.entries()
        entries["model"] |= {"trees": asdict(self.trees.settings)}
        entries["model"]["others"] = {name: each.entries() for name, each in self.others.items()}
        return entries

    def flags(self) -> dict[str, Any]:
        return self.network.flags() | {"model_args": asdict(self.trees.settings)}

    def with_model(self, model: object, *, may_differ: bool = False) -> Self:
        return replace(self, network=self.network.with_model(model))

    def check(self, task: Task, request: Request | None = None) -> None:
        self.network.check(task, request)

    def fit(
        self, prepared: Prepared, workers: Workers, report: Report, saving: Saving | None
    ) -> tuple[Fitted, Metrics]:
        """The trees come first, since they may find a leak. A trial may not get as far as them."""
        start = time.perf_counter()
        grow = cache(lambda: self.trees.fit(prepared, workers, lambda _: None, saving)[0])
        if saving:
            grow()
        network, metrics = self.network.fit(prepared, workers, report, saving)
        weights = weights_in(grow().data) | weights_in(network.data)
        fitted, blend = _blended({"network": network, "trees": grow()}, weights, prepared, workers)
        return fitted, metrics | {"seconds": time.perf_counter() - start, "blend": blend}

    def continued(self, task: Task, store: GraphStore, flags: Flags, workers: int) -> Self:
        return replace(self, network=self.network.continued(task, store, flags, workers), others={})

    def joined(
        self,
        fitted: Fitted,
        others: Mapping[str, tuple[Learner, Fitted]],
        prepared: Prepared,
        workers: Workers,
    ) -> tuple[Self, Fitted, Metrics] | None:
        blends = {
            name: (learner, other)
            for name, (learner, other) in others.items()
            if isinstance(learner, Blend) and other.task.signature == fitted.task.signature
        }
        if not blends:
            return None

        def surprise(trial: tuple[Blend, Fitted]) -> float:
            answered = prepared.held_out(trial[1].members["trees"], workers)["val"]
            return float(fitted.head.cpu().surprise(*answered))

        trials: list[tuple[Blend, Fitted]] = [(self, fitted), *blends.values()]
        grower, grown = min(trials, key=surprise)
        members = {**fitted.members, "trees": replace(grown.members["trees"], task=fitted.task)}
        weights = {k: v for k, v in weights_in(grown.data).items() if k.startswith(TREES)}
        weights |= _without_trees(fitted)
        for name, (_, other) in blends.items():
            data = as_data(_without_trees(other))
            members[name] = replace(other.members["network"], task=fitted.task, data=data)
            weights[BLEND + name] = np.frombuffer(data, np.uint8)
        fitted, blend = _blended(members, weights, prepared, workers)
        networks = {name: learner.network for name, (learner, _) in blends.items()}
        return replace(self, trees=grower.trees, others=networks), fitted, {"blend": blend}

    def load(self, task: Task, data: bytes) -> Fitted:
        parts = {"network": self.network.load(task, data), "trees": self.trees.load(task, data)}
        weights = weights_in(data) if self.others else {}
        for name, network in self.others.items():
            if BLEND + name not in weights:
                raise ValueError(f"its weights lack {name}")
            parts[name] = network.load(task, weights[BLEND + name].numpy().tobytes())
        return FittedBlend(task=task, data=data, parts=parts)


def _without_trees(fitted: Fitted) -> dict[str, Any]:
    return {k: v for k, v in weights_in(fitted.data).items() if not k.startswith(TREES)}


def _blended(
    members: Mapping[str, Fitted], weights: dict[str, Any], prepared: Prepared, workers: Workers
) -> tuple[Fitted, dict[str, float]]:
    """`weights` are those that the members are stored in. Also returns each member's share."""
    shares = np.array([0.5 if name == "trees" else 0.5 / (len(members) - 1) for name in members])
    if prepared.has_validation:
        found = [prepared.held_out(member, workers)["val"] for member in members.values()]
        head = members["network"].head.cpu()
        shares = _best_weights(head, [each.outputs for each in found], found[0].labels, shares)
    data = as_data(weights | {f"{BLEND}weights": shares})
    fitted = FittedBlend(
        task=prepared.task, data=data, parts=members, graph=prepared.store, gpu=workers.gpu
    )
    return fitted, dict(zip(members, shares.tolist(), strict=True))


def _best_weights(
    head: "Head", outputs: Sequence["Tensor"], labels: "Tensor", usual: np.ndarray
) -> np.ndarray:
    """The likeliest on validation, given a prior around the `usual` ones.

    They need not add up to 1, so they also calibrate the blend. The likelihood tells two models
    apart with far fewer rows than their accuracies would.
    """
    import torch
    from scipy.optimize import minimize

    stacked, centre = torch.stack(list(outputs)), torch.tensor(usual)

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(values, requires_grad=True)
        with torch.enable_grad():
            blended = torch.tensordot(weights.float(), stacked, 1)
            prior = ((weights - centre) / _SPREAD_OF_A_WEIGHT).square().sum() / 2
            total = head.surprise(blended, labels) + prior / len(labels)
            return total.item(), torch.autograd.grad(total, weights)[0].numpy()

    return minimize(cost, usual, jac=True, bounds=[(0, None)] * len(usual), tol=1e-5).x.round(3)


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
        blocks = [member.outputs_in(batch, request) for member in self.members.values()]
        return blocks[0]._replace(values=self.combined([block.values for block in blocks]))

    def _blocks(
        self, sources: Sequence[Callable[[np.ndarray], Iterator[Block]]], nodes: np.ndarray
    ) -> Iterator[Block]:
        import torch

        others = [torch.cat([block.values for block in source(nodes)]) for source in sources[1:]]
        start = 0
        for block in sources[0](nodes):
            rows = slice(start, start := start + len(block.nodes))
            yield block._replace(values=self.combined([block.values, *(o[rows] for o in others)]))
