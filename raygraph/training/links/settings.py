"""The link task's settings and defaults, which import without torch."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from raygraph.batching.settings import check_shares
from raygraph.errors import InputError, require_integer
from raygraph.training.settings import ModelSettings

LINK_FLAGS = ("edge_type", "edge_split", "edge_time", "holdout", "negatives", "temperature", "top")
DEFAULT_LINK_MODEL = "lightgcn"
LINK_MODELS = {
    "lightgcn": ModelSettings(kind="lightgcn", layers=3, hidden=64, dropout=0, layer_norm=False),
    "sage": ModelSettings(kind="sage", layers=2, hidden=64, dropout=0.1, layer_norm=True),
    "gat": ModelSettings(kind="gat", layers=2, hidden=64, dropout=0.1, layer_norm=True),
}
WIDTH_OF_OWN_MODELS = 64

_LOWEST_TEMPERATURE = 0.02  # The exponential of a lower one's scores could overflow.


@dataclass(frozen=True, kw_only=True)
class LinkSettings:
    """`key` is that of the edge type which `edge_type` names.

    A pair's score is its cosine times `scale`, plus a prior from the destination's popularity. With
    times, `taste` and the popularity's `half_life` are chosen on validation, after training.
    """

    key: tuple[str, str, str] = ("", "", "")
    edge_type: str | None = None
    edge_split: str | None = None
    edge_time: str | None = None
    holdout: tuple[float, float] | None = None
    negatives: int = 1024
    temperature: float = 0.1
    top: int = 20
    taste: float = 1.0
    half_life: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", tuple(self.key))
        if self.holdout is not None:
            object.__setattr__(self, "holdout", check_shares("--holdout", self.holdout))
        require_integer("--negatives", self.negatives, minimum=1)
        require_integer("--top", self.top, minimum=1)
        is_number = isinstance(self.temperature, int | float)
        if not (is_number and _LOWEST_TEMPERATURE <= self.temperature < math.inf):
            raise InputError(
                f"--temperature must be at least {_LOWEST_TEMPERATURE}, not {self.temperature}."
            )

    @property
    def scale(self) -> float:
        return self.taste / self.temperature

    def flags(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name in LINK_FLAGS}
