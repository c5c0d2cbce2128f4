"""What a user can choose about batches."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

from raygraph.errors import InputError, require_integer

ALL_NODES = "all"  # the name under which every node is planned, as if it were a split
ORDERS = ("rand", "order", "sample")
DEVICES = ("auto", "cpu", "gpu")

# Below this, a push threshold would underflow the float32 scores.
_SMALLEST_THRESHOLD = 1e-30


def check_alpha(alpha: float) -> None:
    if not (isinstance(alpha, Real) and 0 < alpha <= 1):
        raise InputError(f"alpha must be above 0 and at most 1, not {alpha!r}.")


def check_push_settings(alpha: float, eps: float) -> None:
    check_alpha(alpha)
    if not _SMALLEST_THRESHOLD <= alpha * eps < math.inf:
        raise InputError(
            f"eps must be finite and at least {_SMALLEST_THRESHOLD / alpha:g}, not {eps!r}."
        )


def check_amount(name: str, value: float, *, minimum: float) -> float:
    if not (isinstance(value, Real) and minimum <= value < math.inf):
        raise InputError(f"{name} must be a number of at least {minimum:g}, not {value!r}.")
    return float(value)


@dataclass(frozen=True, kw_only=True)
class Batching:
    """What all kinds of batching share. Values become plain numbers, so equal ones give one key."""

    kind: ClassVar[str]

    alpha: float = 0.25
    batch_size: int = 1024
    eval_batch_size: int = 8192
    max_nodes: int | None = None

    def __post_init__(self) -> None:
        check_alpha(self.alpha)
        self._set("alpha", float(self.alpha))
        self._require_integers(1, "batch_size", "eval_batch_size")
        if self.max_nodes is not None:
            self._require_integers(1, "max_nodes")

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _require_integers(self, minimum: int, *names: str) -> None:
        for name in names:
            self._set(name, require_integer(name, getattr(self, name), minimum=minimum))


@dataclass(frozen=True, kw_only=True)
class NodeWise(Batching):
    """Node-wise influence-based batches (Gasteiger, Qian and Günnemann, LoG 2022).

    Args:
        num_auxiliary_nodes: Each output node brings this many nodes of highest PPR as context.
            The output itself competes for a place.
        alpha: PPR's teleport probability. Smaller values look further.
        eps: PPR's error bound per unit of degree.
        batch_size: The most output nodes in a training batch.
        group_size: The most outputs in a group of mutually influential nodes. A training batch
            mixes many groups, because one large group has nearly one label and trains slowly.
        eval_batch_size: The most output nodes in any other batch, each of which is one group.
        max_nodes: The most nodes in a batch, context included. Larger batches are split.
    """

    kind: ClassVar[str] = "ibmb-node"

    num_auxiliary_nodes: int = 16
    eps: float = 2e-4
    group_size: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        check_push_settings(self.alpha, self.eps)
        self._set("eps", float(self.eps))
        self._require_integers(0, "num_auxiliary_nodes")
        self._require_integers(1, "group_size")
        if self.max_nodes is not None:
            self._require_integers(self.num_auxiliary_nodes + 1, "max_nodes")


@dataclass(frozen=True, kw_only=True)
class BatchWise(Batching):
    """Batch-wise influence-based batches: the outputs of one part, and their joint context.

    Args:
        batch_size: About how many output nodes a training batch has. It sets the number of parts.
        eval_batch_size: The same for any other batch.
        expand_ratio: The context is the nodes of highest topic-sensitive PageRank, this many
            times as many as an average part has.
        alpha: PageRank's teleport probability. Smaller values look further.
        iterations: Steps of the power iteration.
        max_nodes: The most nodes in a batch. The weakest context is left out to keep to it, and
            outputs that would take more than half of it are split.
    """

    kind: ClassVar[str] = "ibmb-batch"

    expand_ratio: float = 2.0
    iterations: int = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("expand_ratio", check_amount("expand_ratio", self.expand_ratio, minimum=0))
        self._require_integers(0, "iterations")


BATCHINGS: dict[str, type[Batching]] = {each.kind: each for each in (NodeWise, BatchWise)}
