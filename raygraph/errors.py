"""Errors whose message is the whole story: the value, the cause and the way out."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING

from raygraph.spelling import spelled

if TYPE_CHECKING:
    import numpy as np


class RaygraphError(Exception):
    """A fault that the user can mend. Commands print it without a traceback."""

    def __str__(self) -> str:
        return spelled(super().__str__())


class InputError(RaygraphError, ValueError):
    """An argument or a table holds a value that cannot be used."""


def require_integer(name: str, value: object, *, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def require_number(name: str, value: object, *, minimum: float) -> float:
    if not (isinstance(value, Real) and minimum <= float(value) < math.inf):
        raise InputError(f"{name} must be a number of at least {minimum:g}, not {value!r}.")
    return float(value)


def require_choice(name: str, value: object, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        *others, last = (f'"{choice}"' for choice in choices)
        listed = f"{', '.join(others)} or {last}" if others else last
        raise InputError(f"{name} must be {listed}, not {value!r}.")
    return value


def unknown_id(ids: "np.ndarray", count: int) -> int | None:
    """An id that is not one of 0 to `count - 1`, if there is any."""
    ends = (int(ids.min()), int(ids.max())) if ids.size else ()
    return next((end for end in ends if not 0 <= end < count), None)
