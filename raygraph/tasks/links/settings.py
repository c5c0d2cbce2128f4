"""What a user can choose about predicting links. It imports without torch."""

from dataclasses import dataclass

from raygraph.seams.settings import CommonSettings
from raygraph.settings import COLUMN, SHARES, integer, number, setting, text

RANKING_METRICS = ("recall", "ndcg", "mrr")

_LOWEST_TEMPERATURE = 0.02  # The exponential of a lower one's scores could overflow.


@dataclass(frozen=True, kw_only=True)
class LinkSettings(CommonSettings):
    """`key` is that of the edge type which `edge_type` names.

    A pair's score is its cosine times `scale`, plus a prior from the destination's popularity. With
    times, `taste` and the popularity's `half_life` are chosen on validation, after training.
    """

    key: tuple[str, str, str] = ("", "", "")
    edge_type: str | None = setting(None, text("NAME"), "the one to predict, if there are several")
    edge_split: str | None = setting(
        None, COLUMN, "says train, val or test; or none (default: split)"
    )
    edge_time: str | None = setting(
        None, COLUMN, "hold out the latest links by this; or none (default: the dates)"
    )
    holdout: tuple[float, float] | None = setting(
        None, SHARES, "shares of the pairs (default: 0.05 each, and at most 20,000 pairs)"
    )
    negatives: int = setting(1024, integer(1), "random destinations that a batch's links share")
    temperature: float = setting(0.1, number(_LOWEST_TEMPERATURE), "what cosines are divided by")
    top: int = setting(20, integer(1, "K"), "of the metrics, and of the recommendations")
    taste: float = 1.0
    half_life: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "key", tuple(self.key))

    @property
    def scale(self) -> float:
        return self.taste / self.temperature
