"""What a user can choose about where work runs. None of it changes a result."""

import os
from dataclasses import dataclass
from typing import Any

from raygraph.settings import SWITCH, Settings, Takes, choice, integer, setting, text

DEVICES = ("auto", "cpu", "gpu")
RUNTIMES = ("auto", "local", "ray")


@dataclass(frozen=True, kw_only=True)
class Placement(Settings):
    workers: int = setting(1, integer(1), "processes that train, predict, or run trials")
    device: str = setting(
        "auto", choice(*DEVICES), "auto gives each worker a GPU if torch can use one for each"
    )
    runtime: Any = setting(  # Within a command, it is the runtime itself.
        "auto",
        Takes({"choices": RUNTIMES}),
        "auto takes ray with RAY_ADDRESS, several workers or --actors, and else local",
    )
    plans: str | os.PathLike[str] | None = setting(
        None, text("FOLDER"), "where precomputed batches are kept (default: GRAPH/plans)"
    )
    row_cache_bytes: int = setting(
        0, integer(0), "keep this much of the most-used features on each machine"
    )
    verbose: bool = setting(False, SWITCH, "show Ray's output, and tracebacks")
