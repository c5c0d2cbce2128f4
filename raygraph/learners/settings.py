"""What a user can choose about a long run and about a search. It imports without torch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from raygraph.literals import pairs_of, values_of
from raygraph.settings import Settings, Takes, integer, setting, text


@dataclass(frozen=True, kw_only=True)
class Watching(Settings):
    """What training writes as it goes. None of it changes the result."""

    checkpoint_steps: int | None = setting(
        None, integer(1), "steps between checkpoints (default: 200, or more with many embeddings)"
    )
    tensorboard: str | os.PathLike[str] | None = setting(
        None, text("FOLDER"), "write TensorBoard's logs there"
    )


def _read_space(words: Sequence[str]) -> dict[str, Any]:
    space = pairs_of("--space", words, values_of)
    return {name if "." in name else name.replace("-", "_"): space[name] for name in space}


@dataclass(frozen=True, kw_only=True)
class SearchSettings(Settings):
    trials: int = setting(20, integer(1), "how many in all, with those of earlier calls")
    space: Any = setting(
        None,
        Takes({"nargs": "+", "action": "extend", "metavar": "NAME=VALUES"}, read=_read_space),
        "such as layers=2,3 lr=0.001..0.1 model_arg.heads=1,4 (default: what no flag fixes)",
    )
