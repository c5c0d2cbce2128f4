"""The settings of a user's model: its name and its arguments."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from raygraph.errors import InputError
from raygraph.models.own.factory import Factory, users_code
from raygraph.models.settings import StockSettings

# What PyG's models call the stock models' flags.
ARGUMENT_FOR = {"layers": "num_layers", "hidden": "hidden_channels", "dropout": "dropout"}
# Without `jk`, these models' last ReLUs are only as many as the classes, and soon die. A norm over
# each node's own row evens out the sums over neighbours, and unlike batch norm needs no long run.
_WITH_MLPS = {"num_layers": 2, "dropout": 0.2, "jk": "last", "norm": "layer_norm"}
_DEFAULTS_BY_NAME: dict[str, dict[str, Any]] = {
    "GIN": _WITH_MLPS | {"train_eps": True},
    "EdgeCNN": _WITH_MLPS,
    "GAT": {"dropout": 0.2, "residual": True},  # Attention alone loses a node's own features.
}
_FROM_THE_GRAPH = ("in_channels", "out_channels", "metadata")


@dataclass(frozen=True, kw_only=True)
class OwnSettings:
    """`kind` is the model's name. A stored run has no `factory` until the user names it again."""

    kind: str
    args: dict[str, Any]
    source: str | None = None  # the digest of its code
    factory: Factory | None = field(default=None, compare=False)

    @classmethod
    def of(cls, factory: Factory, flags: Mapping[str, Any]) -> "OwnSettings":
        args, usual = (
            as_arguments(flags.get("model_args", {})),
            _DEFAULTS_BY_NAME.get(factory.name, {}),
        )
        if "norm" in usual and "norm" not in args:
            usual = usual | {"norm_kwargs": {"mode": "node"}}
        takes = parameters_of(factory)
        # PyG's MLP has None for its sizes, and needs them all the same.
        no_default = [inspect.Parameter.empty, *([] if ":" in factory.name else [None])]
        for flag, name in ARGUMENT_FOR.items():
            if flag in flags and name in args:
                raise InputError(f"Give either --{flag} or --model-arg {name}, not both.")
            if flag in flags and name not in takes:
                raise InputError(
                    f"--{flag} sets a model's {name}, which {factory.name} does not take. Give its "
                    "arguments with --model-arg KEY=VALUE."
                )
            if flag in flags:
                args[name] = flags[flag]
            elif name in takes and takes[name].default in no_default:
                args.setdefault(name, usual.get(name, getattr(StockSettings, flag)))
        if "residual" in flags:
            raise InputError("--residual is for the stock models.")
        return cls(kind=factory.name, args=usual | args, source=factory.digest(), factory=factory)

    def named_again(self, model: object, *, may_differ: bool = False) -> "OwnSettings":
        factory = Factory.of(model)
        if not factory.is_named(self.kind):
            raise InputError(f"The run's model is {self.kind}, and not {factory.name}.")
        if self.source and not may_differ and factory.digest() not in (None, self.source):
            raise InputError(
                f"The code of {factory.name} has changed since the run was trained. Restore it, or "
                "train again with --overwrite. To predict with the new code on the old weights, "
                "open the run with --changed-model."
            )
        return replace(self, factory=factory)

    def require_factory(self) -> Factory:
        if self.factory is None:
            raise InputError(
                f"The run's model is {self.kind}, and raygraph imports nothing that a stored file "
                "names. If you trust that code, name it again with --model."
            )
        return self.factory

    def entry(self) -> dict[str, Any]:
        return {"kind": self.kind, "args": self.args, "source": self.source}

    def flags(self) -> dict[str, Any]:
        given = {flag: self.args[name] for flag, name in ARGUMENT_FOR.items() if name in self.args}
        return {"model": self.kind, "model_args": self.args, **given}


def parameters_of(factory: Factory) -> Mapping[str, inspect.Parameter]:
    with users_code(f"Cannot tell the arguments of the model {factory.name}"):
        return inspect.signature(factory.load()).parameters


def as_arguments(args: Any) -> dict[str, Any]:
    """As a manifest gives them back, so that a model is always built from the same values."""
    try:
        plain = dict(json.loads(json.dumps(args)))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"model_args must be a dict of numbers, strings and lists, as the run stores it: "
            f"{error}. Give other objects to the model in a function of your own."
        ) from error
    for name in plain.keys() & _FROM_THE_GRAPH:
        raise InputError(f"--model-arg {name}: that argument comes from the graph.")
    return plain
