"""What a report shows of the held-out rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Findings:
    """Each array has a value for each row of `split`, or of a large sample.

    Attributes:
        labels, predictions: Places among `classes`, or without those the first quantity.
        scores: The probability of the greater of two classes, or of the predicted one of more.
            None for quantities, and for several labels, of which only the accuracy is shown.
        columns: Names, and how far each moves a score on average.
    """

    split: str
    classes: list[Any] | None
    rare_class: int
    labels: np.ndarray
    predictions: np.ndarray
    scores: np.ndarray | None
    degrees: np.ndarray | None
    times: np.ndarray | None
    columns: list[tuple[str, float]]
