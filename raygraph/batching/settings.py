"""What a user can choose about batches."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from raygraph.errors import InputError, require_choice, require_integer
from raygraph.settings import (
    SHARES,
    Flags,
    Settings,
    Takes,
    among,
    declared,
    integer,
    number,
    number_that,
    setting,
)
from raygraph.spelling import as_flag
from raygraph.store.tasks import EDGES, GRAPHS

ALL_NODES = "all"  # the name under which every node is planned, as if it were a split
ORDERS = ("rand", "order", "sample")

# Part of a plan's key. Raise it when the same settings would give other batches, and keep the
# earlier planners, on which stored runs resume. 1 is PyG's rule. 2 gives each output a neighbour.
ALGORITHM_VERSION = 2
# Below this, a push threshold would underflow the float32 scores.
_SMALLEST_THRESHOLD = 1e-30

ALPHA = number_that("above 0 and at most 1", lambda alpha: 0 < alpha <= 1)


def check_push_settings(alpha: float, eps: float) -> None:
    ALPHA.check("--alpha", alpha)
    if not _SMALLEST_THRESHOLD <= alpha * eps < math.inf:
        raise InputError(
            f"--eps must be finite and at least {_SMALLEST_THRESHOLD / alpha:g}, not {eps!r}."
        )


def check_fanouts(flag: str, given: Iterable[int]) -> tuple[int, ...]:
    if not isinstance(given, Iterable):
        raise InputError(f"{flag} must be a list with a count for each hop, not {given!r}.")
    return tuple(require_integer(f"Each of {flag}", count, minimum=-1) for count in given)


@dataclass(frozen=True, kw_only=True)
class Batching(Settings):
    """What all kinds of batching share. Values become plain numbers, so equal ones give one key."""

    kind: ClassVar[str]
    _algorithm_version: ClassVar[int] = ALGORITHM_VERSION

    batch_size: int = setting(1024, integer(1), "output nodes in a training batch")
    eval_batch_size: int = setting(8192, integer(1), "output nodes in any other batch")

    def size_for(self, split: str) -> int:
        return self.batch_size if split == "train" else self.eval_batch_size


@dataclass(frozen=True, kw_only=True)
class Planned(Batching):
    """Batches that are computed once, from PageRank, and stored."""

    alpha: float = setting(0.25, ALPHA, "PageRank's teleport probability")
    max_nodes: int | None = setting(None, integer(1), "the most nodes in a batch, with its context")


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

    num_auxiliary_nodes: int = setting(16, integer(0), "ibmb-node: context nodes for each output")
    eps: float = setting(2e-4, number(0), "ibmb-node: the error bound of personalized PageRank")
    group_size: int = setting(1, integer(1), "ibmb-node: outputs in each group that a batch mixes")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_push_settings(self.alpha, self.eps)
        if self.max_nodes is not None:
            require_integer("--max-nodes", self.max_nodes, minimum=self.num_auxiliary_nodes + 1)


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

    expand_ratio: float = setting(2.0, number(0), "ibmb-batch: context, in multiples of a part")
    iterations: int = setting(50, integer(0), "ibmb-batch: steps of the power iteration")


@dataclass(frozen=True, kw_only=True)
class Neighbors(Batching):
    """Neighbour sampling. Training batches are drawn anew in each epoch, and all others are fixed.

    Args:
        num_neighbors: For each hop, how many incoming edges of each type a node gets; -1 for all.
        batch_size: The output nodes in a training batch.
        eval_batch_size: The output nodes in any other batch.
    """

    kind: ClassVar[str] = "neighbor"

    num_neighbors: Sequence[int] = setting(
        (15, 10, 5),
        Takes({"type": int, "nargs": "+", "metavar": "N"}, check_fanouts),
        "neighbor: edges for each node in each hop, or -1 for all",
    )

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
    negatives: int = setting(1, integer(0), "negatives for each edge")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.split, str):
            object.__setattr__(self, "split", SHARES.check("split", self.split))

    def _key(self) -> str:
        return (
            f"Links({self._sampling_key()}, edge_type={self.edge_type!r}, split={self.split!r}, "
            f"time_attr={self.time_attr!r}, negatives={self.negatives})"
        )


@dataclass(frozen=True, kw_only=True)
class WholeGraph(Batching):
    """Each step propagates over all edges that reach its `batch_size` outputs."""

    kind: ClassVar[str] = "whole"


BATCHINGS: dict[str, type[Batching]] = {
    each.kind: each for each in (NodeWise, BatchWise, Neighbors, WholeGraph)
}
BATCHING_FLAGS = tuple({name: None for kind in BATCHINGS.values() for name in declared(kind)})
# For a graph with targets.
LATEST = Neighbors(num_neighbors=(8, 8), batch_size=256, eval_batch_size=1024)


# Two hops from a graph lie all of its edges, and one hop from a labelled edge lie its two ends.
OF_PARTS = {
    GRAPHS: Neighbors(num_neighbors=(-1, -1), batch_size=64, eval_batch_size=512),
    EDGES: Neighbors(num_neighbors=(1, 10, 5), batch_size=512, eval_batch_size=4096),
}


def batching_of_parts(asked: str, given: Batching | None) -> Neighbors:
    usual = OF_PARTS[asked]
    if given is not None and type(given) is not Neighbors:
        raise InputError(
            f"Labelled {asked} come in neighbor batches, and not in {given.kind} ones."
        )
    if given is None:
        return usual
    if asked == GRAPHS and given.num_neighbors not in (
        Neighbors.num_neighbors,
        usual.num_neighbors,
    ):
        raise InputError("A batch holds whole graphs, so it takes no --num-neighbors.")
    if not all(given.num_neighbors[:1] or [0]):
        raise InputError("An edge needs its two ends, so the first of --num-neighbors cannot be 0.")
    return replace(given, num_neighbors=usual.num_neighbors) if asked == GRAPHS else given


def batching_among(flags: Flags, kinds: Sequence[type[Batching]]) -> Batching:
    """The batching that the flags describe. The first of `kinds` is the default."""
    names = [each.kind for each in kinds]
    name = require_choice("--batching", flags.get("batching", names[0]), names)
    if foreign := sorted(among(flags, BATCHING_FLAGS).keys() - declared(BATCHINGS[name]).keys()):
        raise InputError(f"{as_flag(foreign[0])} does not apply to --batching {name}.")
    return BATCHINGS[name]._among(flags)


def planned_by(batching: Batching, algorithm_version: int) -> Batching:
    """The same settings for another version of the planner, which stored data may ask for."""
    other = copy.copy(batching)
    object.__setattr__(other, "_algorithm_version", algorithm_version)
    return other


def batching_in_time(given: Batching | None) -> Neighbors:
    if given is not None and type(given) is not Neighbors:
        raise InputError(
            f"This graph has targets in time, and {given.kind} batches would show them the future. "
            "Leave the batching out, or use neighbor, which then takes the latest rows."
        )
    return given or LATEST
