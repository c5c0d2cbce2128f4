"""A trained network, and its three ways to outputs: layer by layer, from batches, and nearby.

PyG takes seconds to import and a driver can spare it, so it is imported inside the functions.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from raygraph import gpus, progress
from raygraph.errors import InputError
from raygraph.inference.batches import batch_outputs
from raygraph.inference.context import Context
from raygraph.inference.kept import outputs_once
from raygraph.inference.view import GraphView
from raygraph.inference.whole import Outputs
from raygraph.learners.weights import BLEND, HEAD, TREES, FromWeights, of_the_network
from raygraph.models.choice import ModelSettings
from raygraph.models.edge_inputs import EdgeInputs
from raygraph.models.own.factory import users_code
from raygraph.runtime.interface import Features
from raygraph.runtime.workers import Workers
from raygraph.seams.settings import Request
from raygraph.seams.task import Task
from raygraph.store.arrays import array_digest
from raygraph.store.manifest import digest_of
from raygraph.streaming.stream import Split

if TYPE_CHECKING:
    from raygraph.inference.forward import Forward
    from raygraph.inference.layered import Block
    from raygraph.models.base import Model

_NO_LAYERS = "The model does not offer its layers, or they differ from its forward pass."
# Two threads that fork the one generator at once would not leave it as it was.
_BUILDING = threading.Lock()


def untrained_model(settings: ModelSettings, task: Task, seed: int = 0) -> "Model":
    """Drawing its weights does not move the caller's generator."""
    from raygraph.models.building import build_model
    from raygraph.tensors import seeded

    with _BUILDING, seeded(seed):
        return task.network(partial(build_model, settings))


@dataclass(frozen=True, kw_only=True)
class FittedNetwork(FromWeights):
    """Its weights are the model's `state_dict`."""

    settings: ModelSettings

    @cached_property
    def model(self) -> "Model":
        model = untrained_model(self.settings, self.task)
        with users_code(f"The run's weights do not fit the model {self.settings.kind}"):
            model.load_state_dict(of_the_network(self._weights))
        if self.graph is not None and self.task.signature.readings is not None:
            graph = GraphView(self.store, Workers.here().runtime.serve_features(self.store))
            model.context = Context(self.task.signature, graph, self._known)
        model.edge_inputs = EdgeInputs(self.task.signature, self.graph)
        return model.eval().to(self._device)

    @contextmanager
    def outputs(
        self, workers: Workers, features: Features, batches: Callable[[], Split], request: Request
    ) -> Iterator[Outputs]:
        if request.inference == "exact":
            forward_of = partial(self._forward, GraphView(self.store, features))
            with outputs_once(workers, forward_of, self._digest) as outputs:
                if outputs is not None:
                    yield outputs
                    return
            progress.say(f"{_NO_LAYERS} So it predicts from batches.")
        with workers.runtime.hidden_rows() as hidden:
            in_batch = partial(self.outputs_in, request=request)
            yield batch_outputs(workers, hidden, batches(), in_batch)

    def outputs_near(self, graph: GraphView, nodes: np.ndarray) -> Iterator["Block"]:
        from raygraph.inference.nearby import outputs_near

        if (forward := self._forward(graph)) is None:
            raise InputError(f"{_NO_LAYERS} So it can only predict all nodes.")
        for given in self.task.signature.inputs:
            if given.kind == "embedding" and len(
                new := graph.additions.new_ids.get(given.name, ())
            ):
                raise InputError(
                    "The run has learned an embedding for each node of its graph, so it cannot "
                    f'score with the new node "{new[0]}". Train with --node-features degree.'
                )
        return outputs_near(forward, graph, nodes)

    def outputs_in(self, batch: Any, request: Request) -> "Block":
        import torch

        from raygraph.inference.layered import Block

        nodes = self.model.nodes_of(batch).n_id[: batch.batch_size].cpu().numpy()
        with torch.inference_mode():
            out, hidden = self.model.embed(batch.to(self._device))
        return Block(nodes, out, hidden if request.embeddings else hidden[:, :0])

    @property
    def _digest(self) -> str:
        """It is the same for a network alone and as a member of its blend."""
        own = [
            [name, _digest_of_entry(values)]
            for name, values in sorted(self._weights.items())
            if not name.startswith((TREES, BLEND, HEAD))
        ]
        return digest_of([self.store.fingerprint, self.settings.entry(), own])

    @property
    def _device(self) -> str:
        return gpus.NAME if self.gpu else "cpu"

    def _forward(self, graph: GraphView) -> "Forward | None":
        from raygraph.inference.forward import Forward

        return Forward.of(self.model, graph)


def _digest_of_entry(values: Any) -> str:
    """A user's `state_dict` may hold any type of tensor, and other things too."""
    if not hasattr(values, "to_dense"):
        return repr(values)
    dense = values.detach().to_dense()
    return array_digest((dense.float() if dense.is_floating_point() else dense).numpy())
