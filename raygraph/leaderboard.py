"""A run's score beside those of simpler methods, with how sure each difference is.

The held-out rows are dealt into groups. Leaving out one group at a time, the jackknife, gives the
standard error of any metric, and of the difference between two methods on the same rows.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from raygraph.metrics import LOWER_IS_BETTER, METRIC_TITLES, Metrics, as_figure

CONSTANT, WITHOUT_THE_GRAPH, POPULARITY = "constant", "without the graph", "popularity"
LAST_VALUE, ONE_PERIOD_AGO = "last value", "one period ago"
GROUPS = 20

_ERRORS_IN_AN_INTERVAL = 2.093  # Student's t for 95%, with that many groups
_VERDICTS = {
    CONSTANT: "Nothing beats a constant clearly, so the tables say little of the label.",
    LAST_VALUE: "The forecast does not beat the last value clearly.",
    ONE_PERIOD_AGO: "The forecast does not beat the value one period ago clearly.",
    POPULARITY: "The model does not beat popularity clearly.",
    WITHOUT_THE_GRAPH: "The graph did not help: the tables' own columns score about as well alone.",
}

Score = Callable[[np.ndarray], float | None]  # from sums to the metric, if those rows have it


def as_leaderboard(
    metric: str, sums: Mapping[str, Mapping[str, np.ndarray]], score: Score
) -> Metrics:
    """`sums` has a row for each group, by method and split. The last method is the run's own.

    A method's `beaten` says whether the run's is better beyond chance: on the test rows, or
    without any on the validation rows.
    """
    *_, own = sums
    *_, split = sums[own]
    estimates = {name: _left_out(by_split[split], score) for name, by_split in sums.items()}
    rows = []
    for name, by_split in sums.items():
        row: dict[str, Any] = {"name": name, "val": None, "test": None, "interval": None}
        row |= {part: score(groups.sum(0)) for part, groups in by_split.items()}
        if row["test"] is not None and math.isfinite(margin := _margin(estimates[name])):
            high = row["test"] + margin
            row["interval"] = [
                max(row["test"] - margin, 0.0),
                high if metric in LOWER_IS_BETTER else min(high, 1.0),
            ]
        lead = (estimates[own] - estimates[name]) * (-1 if metric in LOWER_IS_BETTER else 1)
        rows.append(row | {"beaten": bool(lead.mean() > _margin(lead))})
    return {"leaderboard_metric": metric, "leaderboard": rows}


def described_leaderboard(metrics: Metrics) -> list[str]:
    """A table, and then the first baseline that the run does not beat, if there is one."""
    if "leaderboard" not in metrics:
        return []
    return aligned(leaderboard_table(metrics)) + verdicts(metrics)


def leaderboard_table(metrics: Metrics) -> list[list[str]]:
    metric, rows = metrics["leaderboard_metric"], metrics["leaderboard"]

    def figure(value: float | None) -> str:
        return "" if value is None else as_figure(metric, value)

    table = [[METRIC_TITLES[metric], "validation", "test", "95% interval"]]
    for row in rows:
        interval = " to ".join(map(figure, row["interval"] or ()))
        table.append([row["name"], figure(row["val"]), figure(row["test"]), interval])
    return table


def verdicts(metrics: Metrics) -> list[str]:
    unbeaten = (row["name"] for row in metrics["leaderboard"] if not row["beaten"])
    return [_VERDICTS[name] for name in unbeaten if name in _VERDICTS][:1]


def aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def _left_out(groups: np.ndarray, score: Score) -> np.ndarray:
    """The score without each of the groups. NaN where the others are too few to have one."""
    scores = [score(groups.sum(0) - group) if len(groups) > 1 else None for group in groups]
    return np.array(scores, np.float64)


def _margin(estimates: np.ndarray) -> float:
    return float(_ERRORS_IN_AN_INTERVAL * np.sqrt((len(estimates) - 1) * estimates.var()))
