"""Values that are written as `KEY=VALUE` on the command line."""

import ast
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from raygraph.errors import InputError


def value_of(text: str) -> Any:
    """A literal of JSON's or Python's, such as `true`, `None` or `[8, 4]`, or else the text."""
    for parse in (json.loads, ast.literal_eval):
        try:
            with suppress(ValueError, SyntaxError, TypeError):
                return parse(text)
        except (RecursionError, MemoryError) as error:
            raise InputError(f'The value "{text[:20]}..." is nested too deeply.') from error
    return text


def pairs_of(flag: str, words: Sequence[str], parse: Callable[[str], Any]) -> dict[str, Any]:
    pairs = {}
    for word in words:
        key, sign, text = word.partition("=")
        if not (key and sign) or key in pairs:
            raise InputError(f'{flag} takes KEY=VALUE, and each key once, not "{word}".')
        pairs[key] = parse(text)
    return pairs


def values_of(text: str) -> list[Any] | tuple[Any, ...]:
    """A range such as `0.001..0.1`, or choices such as `2,3`, `sage,gcn` or `[10,5],[15,10]`."""
    ends = tuple(map(value_of, text.split("..")))
    if len(ends) == 2 and all(isinstance(end, int | float) for end in ends):
        return ends
    choices = value_of(f"[{text}]")
    return choices if isinstance(choices, list) else list(map(value_of, text.split(",")))
