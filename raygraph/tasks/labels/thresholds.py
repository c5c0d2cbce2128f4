"""Choosing the least probability of the greater of two classes, on validation."""

from typing import Any

from raygraph import progress
from raygraph.errors import InputError

Curve = list[list[float]]  # rows of a threshold, and the rarer class's precision and recall


def chosen_threshold(wanted: Any, curve: Curve | None, rare: Any) -> float:
    """`wanted` is a probability, "auto" or "precision=P"."""
    if not isinstance(wanted, str):
        return float(wanted)
    if not curve:
        raise InputError(
            f"--threshold {wanted} needs validation rows of both classes, in a run of this release."
        )
    if wanted == "auto":
        rows = [max(curve, key=lambda row: row[1] * row[2] / (row[1] + row[2]))]
    elif not (rows := [row for row in curve if row[1] >= float(wanted.partition("=")[2])]):
        best = max(precision for _, precision, _ in curve)
        raise InputError(
            f'On validation, no threshold gives "{rare}" a precision above {best:.3f}.'
        )
    threshold, precision, recall = max(rows, key=lambda row: row[2])
    progress.say(
        f'Threshold: {threshold:.4g}, where on validation "{rare}" has a precision of '
        f"{precision:.3f} and a recall of {recall:.3f}."
    )
    return threshold
