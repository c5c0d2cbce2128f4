"""What a user can choose about training a network. It imports without torch."""

import math
from dataclasses import dataclass

from raygraph.seams.settings import CommonSettings
from raygraph.settings import choice, integer, number, number_that, setting


@dataclass(frozen=True, kw_only=True)
class FitSettings(CommonSettings):
    """For Adam, with a learning rate that falls along a cosine to zero at the last step.

    The task gives the defaults of `epochs`, `patience` and `weight_decay`.
    """

    epochs: int = setting(
        None, integer(1), "passes over the training data (default: 20 to 160, and it may end early)"
    )
    patience: int | None = setting(
        None,
        integer(1),
        "end after so many epochs without a better validation score (default: on without --epochs)",
    )
    lr: float = setting(
        0.01, number_that("a positive number", lambda lr: 0 < lr < math.inf), "the learning rate"
    )
    weight_decay: float = setting(None, number(0), "(default: 0.5 / training nodes; for links 0)")
    precision: str = setting(
        "fp32", choice("fp32", "bf16"), "bf16 trains with matrix products in bfloat16"
    )
