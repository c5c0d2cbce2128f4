"""The public interface as data, to compare with that of a release."""

import inspect
from argparse import _SubParsersAction

import raygraph
from raygraph.cli.parser import build_parser


def public_names():
    """For each exported name and each of its public members: its arguments, or None."""
    names = {}
    for name in raygraph.__all__:
        exported = getattr(raygraph, name)
        names[name] = arguments(exported)
        for base in inspect.getmro(exported) if inspect.isclass(exported) else ():
            if base.__module__.startswith("raygraph."):
                for member in vars(base):
                    if not member.startswith("_"):
                        names[f"{name}.{member}"] = arguments(getattr(exported, member))
    return dict(sorted(names.items()))


def arguments(function):
    """Such as `["graph", "seed=0", "*", "plans=None", "**options"]`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    words = []
    for parameter in parameters:
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        words.append(str(parameter.replace(annotation=parameter.empty)))
    return words


def command_flags():
    """For each command's flags and positional arguments: what they take."""
    (commands,) = (each for each in build_parser()._actions if isinstance(each, _SubParsersAction))
    return {
        f"{command} {(action.option_strings or [action.metavar])[-1]}": {
            "type": getattr(action.type, "__name__", "str"),
            "nargs": action.nargs,
            "choices": action.choices and list(action.choices),
            "required": action.required,
        }
        for command, parser in commands.choices.items()
        for action in parser._actions
    }
