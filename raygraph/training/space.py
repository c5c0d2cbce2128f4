"""The settings that a search varies. A list has choices, and a tuple the ends of a range."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

from raygraph.batching.settings import DEFAULT_BATCHING
from raygraph.errors import InputError
from raygraph.training.factory import Factory
from raygraph.training.flags import (
    BATCHING_FLAGS,
    Flags,
    as_flag,
    as_plain,
    check_flags,
    is_for_links,
    is_stock,
)
from raygraph.training.own_settings import ARGUMENT_FOR, parameters_of
from raygraph.training.settings import DEFAULT_MODEL, MODEL_FLAGS

Space = Mapping[str, list[Any] | tuple[Any, Any]]

MODEL_ARG = "model_arg."
_SEARCHABLE = (
    "model",
    *MODEL_FLAGS,
    "lr",
    "weight_decay",
    "temperature",
    "negatives",
    *BATCHING_FLAGS,
)
_MOST_PLANS = 16
_DEFAULT: Space = {
    "model": ["sage", "gcn", "gat"],
    "layers": [2, 3, 4, 6],
    "hidden": [64, 128, 256],
    "dropout": [0.0, 0.2, 0.5],
    "residual": [False, True],
    "lr": (0.002, 0.03),
    "weight_decay": (1e-6, 0.01),
}
_OF_LINKS: Space = {
    "layers": [1, 2, 3, 4],
    "hidden": [32, 64, 128],
    "lr": (0.002, 0.03),
    "temperature": (0.05, 0.4),
}
_CONTEXT: Mapping[str, Space] = {
    "ibmb-node": {"num_auxiliary_nodes": [8, 16, 32]},
    "ibmb-batch": {"expand_ratio": [0.5, 1.0, 2.0]},
}


def default_space(flags: Flags) -> Space:
    """Without what the flags fix, and what a user's model does not take."""
    space = {**_DEFAULT, **_CONTEXT.get(flags.get("batching", DEFAULT_BATCHING), {})}
    space = dict(_OF_LINKS) if is_for_links(flags) else space
    left_out = set(flags)
    if not is_stock(model := flags.get("model", DEFAULT_MODEL)):
        free = parameters_of(Factory.of(model)).keys() - flags.get("model_args", {}).keys()
        left_out |= {flag for flag in MODEL_FLAGS if ARGUMENT_FOR.get(flag) not in free}
    return {name: values for name, values in space.items() if name not in left_out}


def plain(space: Mapping[str, Any]) -> Space:
    """With Python's own numbers and lists for numpy's."""
    return {
        name: type(values)(map(as_plain, values))
        if type(values) in (list, tuple)
        else as_plain(values)
        for name, values in space.items()
    }


def check_space(space: Space, flags: Flags) -> None:
    if not space:
        raise InputError("There is nothing to search. Name settings with --space.")
    for name, values in space.items():
        argument = name.removeprefix(MODEL_ARG)
        if name not in _SEARCHABLE and argument == name:
            raise InputError(
                f'Cannot search "{name}". There are {", ".join(_SEARCHABLE)} and {MODEL_ARG}KEY.'
            )
        if argument in (flags if argument == name else flags.get("model_args", {})):
            raise InputError(f"{as_flag(name)} is both given and searched. Leave one out.")
        if not (isinstance(values, list) and values) and not _is_range(values):
            raise InputError(
                f"The space of {name} must be choices such as 2,3 (a list in Python), or a range "
                f"such as 0.001..0.1 (a tuple), not {values!r}."
            )
        if name in BATCHING_FLAGS and isinstance(values, tuple):
            raise InputError(f"Each value of {name} needs a plan, so give choices and no range.")
        if name == "model" and not all(isinstance(value, str) for value in values):
            raise InputError("The space of model takes names, such as sage or FILE.py:NAME.")
    if (plans := len(list(batchings_in(space)))) > _MOST_PLANS:
        raise InputError(f"The space needs {plans} plans, and {_MOST_PLANS} is the most.")
    for settings in one_at_a_time(space):
        check_flags(with_settings(flags, settings))


def one_at_a_time(space: Space) -> Iterator[dict[str, Any]]:
    """Each choice and each end of a range, beside the first value of all other settings."""
    first = {name: values[0] for name, values in space.items()}
    yield first
    yield from (first | {name: value} for name, values in space.items() for value in values[1:])


def batchings_in(space: Space) -> Iterator[dict[str, Any]]:
    return combinations({name: space[name] for name in space if name in BATCHING_FLAGS})


def combinations(space: Space) -> Iterator[dict[str, Any]]:
    return (dict(zip(space, values, strict=True)) for values in itertools.product(*space.values()))


def size_of(space: Space) -> float:
    return math.prod(len(each) if isinstance(each, list) else math.inf for each in space.values())


def with_settings(flags: Flags, settings: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(flags)
    for name, value in settings.items():
        if name.startswith(MODEL_ARG):
            merged["model_args"] = {**merged.get("model_args", {}), name[len(MODEL_ARG) :]: value}
        else:
            merged[name] = value
    return merged


def drawn(trial: Any, space: Space) -> dict[str, Any]:
    """From an Optuna trial. A range whose ends are ten times apart is on a log scale."""
    settings = {}
    for name, values in space.items():
        if isinstance(values, list):
            settings[name] = json.loads(trial.suggest_categorical(name, [*map(json.dumps, values)]))
        elif all(isinstance(end, int) for end in values):
            settings[name] = trial.suggest_int(name, *values, log=_is_wide(values))
        else:  # Rounded, so that the table's values give the same run.
            exact = trial.suggest_float(name, *values, log=_is_wide(values))
            settings[name] = min(max(float(f"{exact:.2g}"), values[0]), values[1])
    return settings


def as_drawn(settings: Mapping[str, Any], space: Space) -> dict[str, Any]:
    """What Optuna has to give for `drawn` to return these settings."""
    return {k: json.dumps(v) if isinstance(space[k], list) else v for k, v in settings.items()}


def _is_range(values: object) -> bool:
    if not (isinstance(values, tuple) and len(values) == 2):
        return False
    return all(isinstance(end, Real) for end in values) and values[0] < values[1]


def _is_wide(ends: tuple[Any, Any]) -> bool:
    return bool(0 < 10 * ends[0] <= ends[1])
