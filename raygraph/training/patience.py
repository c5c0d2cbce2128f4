"""When training ends early, and the learning rate on the way there.

A run that stopped at a high learning rate would miss what the last, small steps gain. So the
second half of the patience is spent lowering the rate to zero.
"""

import math
from collections.abc import Sequence

from raygraph.training.settings import FitSettings, merit

History = Sequence[dict[str, float]]  # the metrics of each finished epoch


def cool_down(history: History, patience: int | None) -> tuple[int, int] | None:
    """The epochs after which it begins and ends, once validation has stopped improving.

    An epoch improves if it has the best score or the lowest loss so far. With a patience of 5 and
    no improvement after epoch 10, this is `(13, 15)`, whatever the epochs after 13 bring.
    """
    if patience is None or not history or "val_loss" not in history[0]:
        return None
    best, lowest, improved = merit(history[0]), history[0]["val_loss"], 1
    for epoch, metrics in enumerate(history, start=1):
        if merit(metrics) > best or metrics["val_loss"] < lowest:
            improved = epoch
        best = max(best, merit(metrics))
        lowest = min(lowest, metrics["val_loss"])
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
