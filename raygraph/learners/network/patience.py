"""When training ends early, and the learning rate on the way there.

A run that stopped at a high learning rate would miss what the last, small steps gain. So the
second half of the patience is spent lowering the rate to zero.
"""

import math
from collections.abc import Sequence

from raygraph.learners.network.settings import FitSettings
from raygraph.metrics import headline, merit

History = Sequence[dict[str, float]]  # the metrics of each finished epoch


def cool_down(
    history: History, patience: int | None, metric: str | None = None
) -> tuple[int, int] | None:
    """The epochs after which it begins and ends, once validation has stopped improving.

    An epoch improves if it has the best score so far, or unless a metric is chosen, the lowest
    loss. With a patience of 5 and no improvement after epoch 10, this is `(13, 15)`, whatever the
    epochs after 13 bring.
    """
    if patience is None or not history or headline(history[0], "val") is None:
        return None

    def signs(metrics: dict[str, float]) -> list[tuple[float, ...]]:
        return [merit(metrics, metric)[:1]] if metric else [merit(metrics), merit(metrics, "loss")]

    best, improved = signs(history[0]), 1
    for epoch, metrics in enumerate(history, start=1):
        if (better := list(map(max, best, signs(metrics)))) != best:
            best, improved = better, epoch
        if epoch - improved >= math.ceil(patience / 2):
            return epoch, improved + patience
    return None


def learning_rate(
    settings: FitSettings, epochs_done: float, cooling: tuple[int, int] | None
) -> float:
    """Along a cosine to zero at the last epoch, or in a line to zero at the end of `cooling`."""
    rate = settings.lr * ((1 + math.cos(math.pi * epochs_done / settings.epochs)) / 2)
    if cooling is None:
        return rate
    start, end = cooling
    return rate * (end - epochs_done) / (end - start)
