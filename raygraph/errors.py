"""Errors whose message is the whole story: the value, the cause and the way out."""

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np


class RaygraphError(Exception):
    """A fault that the user can mend. Commands print it without a traceback."""


class InputError(RaygraphError, ValueError):
    """An argument or a table holds a value that cannot be used."""


def require_integer(name: str, value: object, *, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def require_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        *others, last = (f'"{choice}"' for choice in choices)
        listed = f"{', '.join(others)} or {last}" if others else last
        raise InputError(f"{name} must be {listed}, not {value!r}.")


def unknown_id(ids: "np.ndarray", count: int) -> int | None:
    """An id that is not one of 0 to `count - 1`, if there is any."""
    ends = (int(ids.min()), int(ids.max())) if ids.size else ()
    return next((end for end in ends if not 0 <= end < count), None)
