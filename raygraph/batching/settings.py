"""What a user can choose about batches."""

from dataclasses import dataclass

from raygraph.errors import InputError, require_integer

ALL_NODES = "all"  # the name under which every node is planned, as if it were a split

# Below this, a push threshold would underflow the float32 scores.
_SMALLEST_THRESHOLD = 1e-30


def check_push_settings(alpha: float, eps: float) -> None:
    if not 0 < alpha <= 1:
        raise InputError(f"alpha must be above 0 and at most 1, not {alpha!r}.")
    if not _SMALLEST_THRESHOLD <= alpha * eps < float("inf"):
        raise InputError(
            f"eps must be finite and at least {_SMALLEST_THRESHOLD / alpha:g}, not {eps!r}."
        )


@dataclass(frozen=True, kw_only=True)
class NodeWise:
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
    """

    num_auxiliary_nodes: int = 16
    alpha: float = 0.25
    eps: float = 2e-4
    batch_size: int = 1024
    group_size: int = 32
    eval_batch_size: int = 8192

    def __post_init__(self) -> None:
        check_push_settings(self.alpha, self.eps)
        # Plain Python numbers, so that equal settings give equal plan keys.
        for name in ("alpha", "eps"):
            object.__setattr__(self, name, float(getattr(self, name)))
        for name in ("num_auxiliary_nodes", "batch_size", "group_size", "eval_batch_size"):
            minimum = 0 if name == "num_auxiliary_nodes" else 1
            value = require_integer(name, getattr(self, name), minimum=minimum)
            object.__setattr__(self, name, value)
