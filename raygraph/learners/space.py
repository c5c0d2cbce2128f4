"""The settings that a search varies. A list has choices, and a tuple the ends of a range."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

from raygraph.batching.settings import BATCHING_FLAGS, BATCHINGS
from raygraph.errors import InputError
from raygraph.models.choice import is_stock
from raygraph.models.own.factory import Factory
from raygraph.models.own.settings import ARGUMENT_FOR, parameters_of
from raygraph.models.settings import StockSettings
from raygraph.seams.task import Space, Task
from raygraph.settings import Flags, as_plain, declared
from raygraph.spelling import as_flag
from raygraph.store.graph import GraphStore

MODEL_ARG = "model_arg."
_OF_BATCHES = ("batching", *BATCHING_FLAGS)
_SEARCHABLE = ("model", *declared(StockSettings), "lr", "weight_decay", *_OF_BATCHES)
_MOST_PLANS = 16


def default_space(task: type[Task], store: GraphStore, flags: Flags) -> Space:
    """The task's space, without what the flags fix and what a user's model does not take."""
    left_out = set()
    if "model" in flags and not is_stock(flags["model"]):
        takes = parameters_of(Factory.of(flags["model"])).keys()
        free = takes - flags.get("model_args", {}).keys()
        left_out = {flag for flag in declared(StockSettings) if ARGUMENT_FOR.get(flag) not in free}
    space = without_given(task.search_space(store, flags), flags)
    return {name: each for name, each in space.items() if name not in left_out}


def without_given(space: Space, flags: Flags) -> Space:
    given = {*flags, *(MODEL_ARG + name for name in flags.get("model_args", {}))}
    return {name: each for name, each in space.items() if name not in given}


def plain(space: Mapping[str, Any]) -> Space:
    """With Python's own numbers and lists for numpy's."""
    return {
        name: type(values)(map(as_plain, values))
        if type(values) in (list, tuple)
        else as_plain(values)
        for name, values in space.items()
    }


def check_space(space: Space, task: type[Task], flags: Flags) -> None:
    searchable = (*_SEARCHABLE, *task.searchable)
    if not space:
        raise InputError("There is nothing to search. Name settings with --space.")
    for name, values in space.items():
        argument = name.removeprefix(MODEL_ARG)
        if name not in searchable and argument == name:
            raise InputError(
                f'Cannot search "{name}". There are {", ".join(searchable)} and {MODEL_ARG}KEY.'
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


def one_at_a_time(space: Space) -> Iterator[dict[str, Any]]:
    """Each choice and each end of a range, beside the first value of all other settings."""
    first = {name: values[0] for name, values in space.items()}
    others = (first | {name: value} for name, values in space.items() for value in values[1:])
    return map(_applicable, [first, *others])


def batchings_in(space: Space) -> Iterator[dict[str, Any]]:
    return combinations({name: space[name] for name in space if name in _OF_BATCHES})


def combinations(space: Space) -> Iterator[dict[str, Any]]:
    every = (dict(zip(space, each, strict=True)) for each in itertools.product(*space.values()))
    return iter({repr(each): each for each in map(_applicable, every)}.values())


def within(space: Space, settings: Flags) -> dict[str, Any]:
    """Those of the settings that the space could have drawn."""
    return {
        name: settings[name]
        for name, values in space.items()
        if name in settings and (isinstance(values, tuple) or settings[name] in values)
    }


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
    return _applicable(settings)


def _applicable(settings: dict[str, Any]) -> dict[str, Any]:
    """Where the kind of batching is searched too, a trial has only the settings of its own kind."""
    if (kind := BATCHINGS.get(str(settings.get("batching")))) is None:
        return settings
    return {k: v for k, v in settings.items() if k not in BATCHING_FLAGS or k in declared(kind)}


def as_drawn(settings: Mapping[str, Any], space: Space) -> dict[str, Any]:
    """What Optuna has to give for `drawn` to return these settings."""
    return {k: json.dumps(v) if isinstance(space[k], list) else v for k, v in settings.items()}


def _is_range(values: object) -> bool:
    if not (isinstance(values, tuple) and len(values) == 2):
        return False
    return all(isinstance(end, Real) for end in values) and values[0] < values[1]


def _is_wide(ends: tuple[Any, Any]) -> bool:
    return bool(0 < 10 * ends[0] <= ends[1])
