"""From the user's flags to the settings of a model, stock or their own. It needs no torch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from raygraph.errors import InputError, require_choice
from raygraph.models.own.factory import Factory
from raygraph.models.own.settings import OwnSettings
from raygraph.models.settings import STOCK_MODELS, WITH_TREES, StockSettings
from raygraph.settings import Flags, among, declared

ModelSettings = StockSettings | OwnSettings


def is_stock(model: object) -> bool:
    return isinstance(model, str) and model in STOCK_MODELS


def name_of(model: object) -> str:
    return model if isinstance(model, str) else Factory.of(model).name


def chosen_model(flags: Flags, stock: Mapping[str, StockSettings]) -> Any:
    """The first of a task's `stock` models is its default."""
    return flags.get("model", next(iter(stock)))


def model_of(flags: Flags, stock: Mapping[str, StockSettings]) -> ModelSettings:
    """A user's model gets imported."""
    if not is_stock(model := chosen_model(flags, stock)):
        return OwnSettings.of(Factory.of(model), flags)
    if flags.get("model_args") and model not in WITH_TREES:
        raise InputError(f"--model-arg is for your own models and PyG's, and not for {model}.")
    require_choice("For this task, a stock --model", model, list(stock))
    return replace(stock[model], **among(flags, declared(StockSettings)))


def stored_model(entry: Mapping[str, Any]) -> ModelSettings:
    if "args" not in entry:
        return StockSettings(**{k: v for k, v in entry.items() if k not in ("trees", "others")})
    return OwnSettings(
        kind=str(entry["kind"]), args=dict(entry["args"]), source=entry.get("source")
    )
