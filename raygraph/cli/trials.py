"""The table of a search's trials."""

from collections.abc import Mapping, Sequence
from typing import Any

from raygraph.leaderboard import aligned
from raygraph.metrics import as_figure


def trials_as_text(trials: Sequence[Mapping[str, Any]], best: int) -> str:
    names = list(dict.fromkeys(name for trial in trials for name in trial["settings"]))
    (metric,) = (trial["metric"] for trial in trials if trial["number"] == best)
    rows = [["trial", *names, "epochs", f"validation {metric}", ""]]
    for trial in trials:
        settings = [str(trial["settings"].get(name, "default")) for name in names]
        figure = "" if trial["state"] == "failed" else as_figure(metric, trial["value"])
        state = "best" if trial["number"] == best else trial["state"]
        rows.append([str(trial["number"]), *settings, str(trial.get("epoch", 0)), figure, state])
    return "\n".join(aligned(rows))
