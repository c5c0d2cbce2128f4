"""How a setting is declared: once, as a field with its default, its check and its help.

The command line makes its flags from these fields, so no module that declares one may import a
heavy library.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, Self

from raygraph.errors import InputError, require_choice, require_integer, require_number
from raygraph.spelling import as_flag

Flags = Mapping[str, Any]  # the settings that the user gave, by their names in Python


class Takes(NamedTuple):
    """The values that a setting takes.

    Attributes:
        parsing: The flag's arguments for argparse.
        check: From the flag and a value to the plain value that is kept. It raises `InputError`.
        read: From what argparse gives to the value in Python, where those differ.
    """

    parsing: Mapping[str, Any]
    check: Callable[[str, Any], Any] = lambda _, value: value
    read: Callable[[Any], Any] | None = None


class Declared(NamedTuple):
    default: Any
    takes: Takes
    help: str


def setting(default: Any, takes: Takes, help: str) -> Any:
    """A field of `Settings`. Where the default is None or MISSING, `help` says what then holds."""
    return field(default=default, metadata={"declared": Declared(default, takes, help)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks its settings as it is made. A subclass can redefine a field to change its default."""

    def __post_init__(self) -> None:
        for name, (default, takes, _) in declared(type(self)).items():
            if (value := getattr(self, name)) is not None or default is not None:
                object.__setattr__(self, name, takes.check(as_flag(name), value))

    @classmethod
    def _among(cls, flags: Flags) -> Self:
        """From those of the flags that it has fields for."""
        return cls(**among(flags, [each.name for each in fields(cls)]))


def declared(kind: type) -> dict[str, Declared]:
    return {
        each.name: each.metadata["declared"]
        for base in reversed(kind.__mro__)
        for each in getattr(base, "__dataclass_fields__", {}).values()
        if each.metadata
    }


def among(flags: Flags, names: Iterable[str]) -> dict[str, Any]:
    return {name: flags[name] for name in names if name in flags}


def flags_of(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in declared(type(settings))}


def as_plain(value: Any) -> Any:
    """Python's own number for numpy's, which neither Lightning nor JSON takes."""
    return value.tolist() if hasattr(value, "tolist") else value


def integer(minimum: int, metavar: str = "N") -> Takes:
    return Takes({"type": int, "metavar": metavar}, partial(require_integer, minimum=minimum))


def number(minimum: float) -> Takes:
    return Takes({"type": float, "metavar": "X"}, partial(require_number, minimum=minimum))


def number_that(must: str, holds: Callable[[float], bool], metavar: str = "X") -> Takes:
    """`must` ends the sentence "The setting must be ..."."""

    def check(flag: str, value: Any) -> float:
        if not (isinstance(value, Real) and holds(float(value))):
            raise InputError(f"{flag} must be {must}, not {value!r}.")
        return float(value)

    return Takes({"type": float, "metavar": metavar}, check)


def choice(*choices: str) -> Takes:
    return Takes({"choices": choices}, partial(require_choice, choices=choices))


def text(metavar: str) -> Takes:
    return Takes({"metavar": metavar})


def texts(metavar: str) -> Takes:
    """In Python, a single one need not be in a list."""

    def check(_: str, given: Any) -> list[str]:
        return [str(each) for each in (given if isinstance(given, list | tuple) else [given])]

    return Takes({"nargs": "+", "metavar": metavar}, check)


def _check_switch(flag: str, value: Any) -> bool:
    if value is not None and as_plain(value) not in (False, True):
        raise InputError(f"{flag} must be true or false, not {value!r}.")
    return bool(value)


def _check_shares(flag: str, given: Any) -> tuple[float, float]:
    if isinstance(given, Sequence) and len(given) == 2:
        val, test = (require_number(flag, share, minimum=0) for share in given)
        if val + test < 1:
            return val, test
    raise InputError(f"{flag} must be the shares for val and test, below 1 in all, not {given!r}.")


SWITCH = Takes({"action": "store_true"}, _check_switch)
SHARES = Takes({"nargs": 2, "type": float, "metavar": ("VAL", "TEST")}, _check_shares)
COLUMN = text("COLUMN")
