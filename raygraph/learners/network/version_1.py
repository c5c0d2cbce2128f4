"""All that a checkpoint of version 1 needs in order to resume."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor


def take_embedding_moments(dense: dict[str, Any], is_dense: Sequence[bool]) -> dict[int, Any]:
    """It has the embeddings' moments in the dense optimiser's state, from which this moves them."""
    pairs = [(dense["state"][place], keeps) for place, keeps in enumerate(is_dense)]
    dense["state"] = dict(enumerate(state for state, keeps in pairs if keeps))
    dense["param_groups"][0]["params"] = list(dense["state"])
    return dict(enumerate(s | {"step": int(s["step"])} for s, keeps in pairs if not keeps))


def add_earlier(sums: Tensor, earlier: Tensor) -> None:
    """The sums in its unfinished epoch lack the counts by class, which come last."""
    sums[: len(earlier)] += earlier.to(sums)
