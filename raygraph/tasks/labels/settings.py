"""What a user can choose about predicting labels. It imports without torch."""

import re
from dataclasses import dataclass
from typing import Any

from raygraph.batching.settings import ORDERS
from raygraph.errors import InputError
from raygraph.literals import value_of
from raygraph.seams.settings import CommonSettings
from raygraph.settings import COLUMN, Takes, choice, setting, text


def _check_threshold(flag: str, value: Any) -> Any:
    is_wanted = isinstance(value, str) and re.fullmatch(r"auto|precision=(0?\.\d+|1(\.0*)?)", value)
    if not is_wanted and not (isinstance(value, float) and 0 < value < 1):
        raise InputError(
            f"{flag} must be auto, or lie between 0 and 1, or be like precision=0.9, not {value}."
        )
    return value


@dataclass(frozen=True, kw_only=True)
class LabelSettings(CommonSettings):
    node_type: str | None = setting(
        None, text("TYPE"), "the one to predict, if several have labels; or that of --nodes"
    )
    edge_weight: str | None = setting(None, COLUMN, "of the edges, by which neighbours count")
    edge_kind: str | None = setting(None, COLUMN, "of the edges, with a few values to tell apart")
    class_weight: str | None = setting(
        None, choice("balanced"), "make each class weigh the same in the loss"
    )
    threshold: str | float | None = setting(
        None,
        Takes({"type": value_of, "metavar": "auto|P|precision=P"}, _check_threshold),
        "of two classes, the greater's least probability; auto has the best F1 on validation",
    )
    order: str = setting("rand", choice(*ORDERS), "of the training batches")


@dataclass(frozen=True, kw_only=True)
class DelaySettings(LabelSettings):
    label_delay: str | None = setting(
        None,
        Takes({"metavar": "LENGTH"}, lambda _, length: str(length)),
        "how long until a label is known, such as 3d or 0 (default: never, or a question's within)",
    )
