"""A program written against a release keeps working. Never write these lists again."""

import json

import pytest

from tests.conftest import ROOT
from tests.promises.interface import command_flags, public_names

each_release = pytest.mark.parametrize("version", ["v1", "v2"])


def released(version, name):
    return json.loads((ROOT / f"tests/samples/{version}/{name}.json").read_text())


def accepts_every_call(before, now):
    """Whether the old arguments keep their order and defaults, and new ones are optional.

    One that was required may gain a default.
    """
    if before is None or now is None:
        return before == now
    now = [name if (name := word.partition("=")[0]) in before else word for word in now]
    positional = before[: before.index("*")] if "*" in before else before
    positional = [word for word in positional if not word.startswith("**")]
    added = [word for word in now if word not in before and not word.startswith("*")]
    return (
        now[: len(positional)] == positional
        and set(before) <= set(now)
        and all("=" in word for word in added)
    )


@pytest.mark.parametrize(
    ("now", "accepted"),
    [
        (["a", "b=1", "*", "c=2", "d=3"], True),
        (["a=0", "b=1", "*", "c=2"], True),
        (["a", "b", "*", "c=2"], False),
        (["a", "b=1", "*", "c=2", "d"], False),
        (["a", "d=3", "b=1", "*", "c=2"], False),
        (["a", "b=0", "*", "c=2"], False),
        (["a", "b=1"], False),
    ],
)
def test_the_comparison_notices_a_break(now, accepted):
    assert accepts_every_call(["a", "b=1", "*", "c=2"], now) == accepted


@each_release
def test_released_names_take_their_released_arguments(version):
    before, now = released(version, "names"), public_names()
    assert before.keys() <= now.keys()
    assert [name for name in before if not accepts_every_call(before[name], now[name])] == []


@each_release
def test_released_flags_take_their_released_values(version):
    before, now = released(version, "flags"), command_flags()
    for flag, takes in before.items():
        assert now[flag] | {"choices": None} == takes | {"choices": None}, flag
        if now[flag]["choices"] is not None:
            assert set(takes["choices"]) <= set(now[flag]["choices"]), flag
    commands = {flag.split()[0] for flag in before}
    added = [flag for flag in now.keys() - before.keys() if flag.split()[0] in commands]
    assert [flag for flag in added if now[flag]["required"]] == []
