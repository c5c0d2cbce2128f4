"""A run's weights: one torch file of named tensors, in which each learner has its own prefix."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from raygraph import progress
from raygraph.importing.ids import rows_of
from raygraph.inference.known import KnownLabels, has_the_same_nodes
from raygraph.models.own.factory import users_code
from raygraph.models.signature import Signature
from raygraph.seams.learner import Fitted
from raygraph.seams.task import Prepared
from raygraph.store.graph import GraphStore
from raygraph.store.plan import Arrays

if TYPE_CHECKING:
    from raygraph.models.heads import Head

HEAD, KNOWN, TREES, BLEND = "task.", "known.", "trees.", "blend."

_STD_OF_A_NEW_EMBEDDING = 0.001


def weights_in(data: bytes) -> dict[str, Any]:
    import torch

    with users_code("Cannot read the run's weights"):
        return dict(torch.load(io.BytesIO(data), weights_only=True))


def as_data(weights: Mapping[str, Any]) -> bytes:
    """The values are tensors or arrays."""
    import torch

    tensors = {
        name: torch.tensor(values) if isinstance(values, np.ndarray) else values
        for name, values in weights.items()
    }
    torch.save(tensors, file := io.BytesIO())
    return file.getvalue()


def of_the_network(weights: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: each for name, each in weights.items() if not name.startswith((KNOWN, TREES, BLEND))
    }


def with_embeddings_by_id(
    data: bytes, signature: Signature, earlier: GraphStore, store: GraphStore
) -> bytes:
    """The weights for the nodes of a newer graph. A new node's embedding starts close to 0."""
    import torch

    weights = weights_in(data)
    for place, given in enumerate(signature.inputs):
        if given.kind == "embedding":
            ids = (each.ids(each.node_type(given.name)) for each in (store, earlier))
            rows = torch.tensor(rows_of(*ids).fill_null(-1).to_numpy()).long()
            for name in (
                n for n in weights if re.fullmatch(rf"inputs\.{place}\.(inner\.)?table\.weight", n)
            ):
                drawn = torch.randn(
                    len(rows), weights[name].size(1), generator=torch.Generator().manual_seed(0)
                )
                weights[name] = torch.where(
                    rows[:, None] < 0, _STD_OF_A_NEW_EMBEDDING * drawn, weights[name][rows]
                )
    for name in (name for name in weights if name.startswith(BLEND) and name != f"{BLEND}weights"):
        inner = with_embeddings_by_id(weights[name].numpy().tobytes(), signature, earlier, store)
        weights[name] = np.frombuffer(inner, np.uint8)
    return as_data(weights)


def prefixed(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {prefix + name: values for name, values in arrays.items()}


def known_labels(prepared: Prepared) -> KnownLabels:
    from raygraph.models.heads import Multiclass

    (nodes, labels), task = prepared.questions("train"), prepared.task
    if task.signature.has_parts or task.signature.history:  # No message could carry them.
        nodes, labels = nodes[:0], labels[:0]
    are_classes = isinstance(task.head(), Multiclass)
    return KnownLabels.of(nodes, labels, task.signature.num_outputs, are_classes=are_classes)


@dataclass(frozen=True, kw_only=True)
class FromWeights(Fitted):
    """Each process loads what it needs from `data`, when it first needs it."""

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def head(self) -> "Head":
        head = self.task.head()
        with users_code("The run's weights do not fit its labels"):
            head.load_state_dict({name: self._weights[HEAD + name] for name in head.state_dict()})
        return head.eval()

    def tell_what_it_lacks(self) -> None:
        if self.store.fingerprint == self.task.fingerprint or not (known := self._arrays(KNOWN)):
            return
        if len(known["nodes"]) and not has_the_same_nodes(known, self.store, self.store.nodes):
            progress.say(
                f"The ids of {self.store.location} are other nodes than the run's, since they have "
                "few of the same edges. So the model knows no label of a neighbour."
            )

    @cached_property
    def _known(self) -> KnownLabels:
        is_own = self.store.fingerprint == self.task.fingerprint
        with users_code("The run's known labels are damaged"):
            return KnownLabels.load(
                self._arrays(KNOWN), self.store, self.store.nodes, is_own=is_own
            )

    @cached_property
    def _weights(self) -> dict[str, Any]:
        return weights_in(self.data)

    def _arrays(self, prefix: str) -> Arrays:
        own = (name for name in self._weights if name.startswith(prefix))
        return {name.removeprefix(prefix): self._weights[name].numpy() for name in own}
