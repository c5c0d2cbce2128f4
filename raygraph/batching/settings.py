"""What a user can choose about batches."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

from raygraph.errors import InputError, require_integer

ALL_NODES = "all"  # the name under which every node is planned, as if it were a split
ORDERS = ("rand", "order", "sample")
DEVICES = ("auto", "cpu", "gpu")
RUNTIMES = ("auto", "local", "ray")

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

    batch_size: int = 1024
    eval_batch_size: int = 8192

    def __post_init__(self) -> None:
        self._require_integers(1, "batch_size", "eval_batch_size")

    def size_for(self, split: str) -> int:
        return self.batch_size if split == "train" else self.eval_batch_size

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _require_integers(self, minimum: int, *names: str) -> None:
        for name in names:
            self._set(name, require_integer(name, getattr(self, name), minimum=minimum))


@dataclass(frozen=True, kw_only=True)
class Planned(Batching):
    """Batches that are computed once, from PageRank, and stored."""

    alpha: float = 0.25
    max_nodes: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_alpha(self.alpha)
        self._set("alpha", float(self.alpha))
        if self.max_nodes is not None:
            self._require_integers(1, "max_nodes")


@dataclass(frozen=True, kw_only=True)
class NodeWise(Planned):
    """Node-wise influence-based batches (Gasteiger, Qian and Günnemann, LoG 2022).

    Args:
        num_auxiliary_nodes: Each output node brings this many nodes of highest PPR as context.
            The output itself competes for a place.
        alpha: PPR's teleport probability. Smaller values look further.
        eps: PPR's error bound per unit of degree.
        batch_size: The most output nodes in a training batch.
        group_size: A training batch mixes groups of up to this many mutually influential outputs.
            Larger groups share context, so steps are cheaper, but also labels, so they teach less.
        eval_batch_size: The most output nodes in any other batch, each of which is one group.
        max_nodes: The most nodes in a batch, context included. Larger batches are split.
    """

    kind: ClassVar[str] = "ibmb-node"

    num_auxiliary_nodes: int = 16
    eps: float = 2e-4
    group_size: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_push_settings(self.alpha, self.eps)
        self._set("eps", float(self.eps))
        self._require_integers(0, "num_auxiliary_nodes")
        self._require_integers(1, "group_size")
        if self.max_nodes is not None:
            self._require_integers(self.num_auxiliary_nodes + 1, "max_nodes")


@dataclass(frozen=True, kw_only=True)
class BatchWise(Planned):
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


@dataclass(frozen=True, kw_only=True)
class Neighbors(Batching):
    """Neighbour sampling. Training batches are drawn anew in each epoch, and all others are fixed.

    Args:
        num_neighbors: For each hop, how many incoming edges of each type a node gets; -1 for all.
        batch_size: The output nodes in a training batch.
        eval_batch_size: The output nodes in any other batch.
    """

    kind: ClassVar[str] = "neighbor"

    num_neighbors: Sequence[int] = (15, 10, 5)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("num_neighbors", check_fanouts(self.num_neighbors))

    def _key(self) -> str:
        """Part of the digest in a loader's stored state. Add a setting only where it is set."""
        return f"Neighbors({self._sampling_key()})"

    def _sampling_key(self) -> str:
        return (
            f"batch_size={self.batch_size}, eval_batch_size={self.eval_batch_size}, "
            f"num_neighbors={self.num_neighbors}"
        )


@dataclass(frozen=True, kw_only=True)
class Links(Neighbors):
    """Link prediction: the outputs are edges, each with negatives that have a random destination.

    Training and validation pass messages along training edges only, and testing along validation
    edges too. An edge's reverse is held out with it, and no batch holds the edges that it predicts.

    Args:
        edge_type: Which edges of a heterogeneous graph to predict.
        split: The shares of validation and test edges: the last ones with `time_attr`, and random
            pairs of nodes without. Or the name of an edge attribute that says train, val or test.
        time_attr: An edge attribute. Each link then sees only edges that are earlier than itself.
        negatives: How many for each edge.
    """

    kind: ClassVar[str] = "links"

    num_neighbors: Sequence[int] = (10, 10)
    eval_batch_size: int = 1024
    edge_type: tuple[str, str, str] | None = None
    split: tuple[float, float] | str = (0.15, 0.15)
    time_attr: str | None = None
    negatives: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_integers(0, "negatives")
        if not isinstance(self.split, str):
            self._set("split", check_shares("split", self.split))

    def _key(self) -> str:
        return (
            f"Links({self._sampling_key()}, edge_type={self.edge_type!r}, split={self.split!r}, "
            f"time_attr={self.time_attr!r}, negatives={self.negatives})"
        )


@dataclass(frozen=True, kw_only=True)
class WholeGraph(Batching):
    """For the link task: each step propagates over all edges, for `batch_size` links."""

    kind: ClassVar[str] = "whole"


def check_fanouts(given: Iterable[int]) -> tuple[int, ...]:
    if not isinstance(given, Iterable):
        raise InputError(f"num_neighbors must be a list with a count for each hop, not {given!r}.")
    return tuple(require_integer("Each of num_neighbors", count, minimum=-1) for count in given)


def check_shares(name: str, given: object) -> tuple[float, float]:
    if isinstance(given, Sequence) and len(given) == 2:
        val, test = (check_amount(name, share, minimum=0) for share in given)
        if val + test < 1:
            return val, test
    raise InputError(f"{name} must be the shares for val and test, below 1 in all, not {given!r}.")


# Those that the stock models train on.
BATCHINGS: dict[str, type[Batching]] = {
    each.kind: each for each in (NodeWise, BatchWise, Neighbors)
}
DEFAULT_BATCHING = NodeWise.kind
LINK_BATCHINGS: dict[str, type[Batching]] = {each.kind: each for each in (WholeGraph, Neighbors)}
# For a graph with targets.
LATEST = Neighbors(num_neighbors=(8, 8), batch_size=256, eval_batch_size=1024)


def batching_in_time(given: Batching | None) -> Neighbors:
    if given is not None and type(given) is not Neighbors:
        raise InputError(
            f"This graph has targets in time, and {given.kind} batches would show them the future. "
            "Leave the batching out, or use neighbor, which then takes the latest rows."
        )
    return given or LATEST
