"""Settings are flags on the command line, and keywords in Python.

Every message is written once, with flags. Outside a command, `spelled` rewrites it with keywords.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

RENAMED = {
    "num_actors": "actors",
    "labels": "with-labels",
    "model_args": "model-arg",
    "start": "from",
}
SWITCHES = {"changed_model", "directed", "drop_dangling", "embeddings", "labels", "overwrite"}
SWITCHES |= {"json", "probabilities", "residual", "resume", "verbose"}

_KEYWORDS = {flag: name for name, flag in RENAMED.items()}
_WORDS = (
    "auto|balanced|batches|binary|comma|cpu|degree|double|gpu|ibmb-batch|ibmb-node|link|local|"
    "multiclass|multilabel|neighbor|none|point|ray|regression|whole"
)
_NUMBER = r"-?\d+(?:\.\d+)?(?:e-?\d+)?"
_AS_IT_IS = r""""[^"\n]*"|`[^`\n]*`|: raygraph \w+ .*"""  # users' text, and whole commands
_VALUE = rf""""[^"\n]*"|'[^'\n]*'|(?:{_WORDS}|yes|no|{_NUMBER}(?: {_NUMBER})*)(?![\w-])"""
_FLAG = re.compile(rf"{_AS_IT_IS}|(?<![^\s(])--([a-z]+(?:-[a-z]+)*)(?: ({_VALUE}))?(?=( must )?)")

_is_command = False


@contextmanager
def as_command() -> Iterator[None]:
    """For the command line, which has its process and all of its threads to itself."""
    global _is_command
    _is_command = True
    try:
        yield
    finally:
        _is_command = False


def is_command() -> bool:
    return _is_command


def as_flag(name: str) -> str:
    return f"--{RENAMED.get(name) or name.replace('_', '-')}"


def spelled(message: str) -> str:
    """In Python, 'Pass --edge-split none' becomes 'Pass edge_split="none"'."""
    return message if _is_command else _FLAG.sub(_as_keyword, message)


def _as_keyword(match: re.Match[str]) -> str:
    flag, value, is_subject = match.groups()
    if flag is None:
        return match[0]
    name = _KEYWORDS.get(flag) or flag.replace("-", "_")
    if name in SWITCHES and not is_subject:
        return f"{name}=True" + (f" {value}" if value else "")
    if value is None:
        return name if is_subject else f"`{name}`"
    if value in ("yes", "no"):
        return f"{name}={value == 'yes'}"
    if value[0].isalpha():
        return f'{name}="{value}"'
    is_several = value[0] not in "\"'" and " " in value
    return f"{name}=({value.replace(' ', ', ')})" if is_several else f"{name}={value}"
