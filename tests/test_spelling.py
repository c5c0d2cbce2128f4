"""A message names flags in a command, and keywords in Python."""

import ast
import re
from argparse import _SubParsersAction

import pytest

from raygraph.cli.parser import build_parser
from raygraph.spelling import SWITCHES, as_command, spelled
from tests.conftest import ROOT

(COMMANDS,) = (each for each in build_parser()._actions if isinstance(each, _SubParsersAction))
ACTIONS = {
    flag: action
    for parser in COMMANDS.choices.values()
    for action in parser._actions
    for flag in action.option_strings
    if action.dest != "help"
}


@pytest.mark.parametrize(
    ("message", "in_python"),
    [
        ("--batch-size must be 1.", "batch_size must be 1."),
        ("Pass --edge-split none, or --overwrite.", 'Pass edge_split="none", or overwrite=True.'),
        ("Use --split-shares 0 0.2 or --actors.", "Use split_shares=(0, 0.2) or `num_actors`."),
        ('The cell "x --null y" is bad.', 'The cell "x --null y" is bad.'),
        ("Go on with: raygraph train g --resume", "Go on with: raygraph train g --resume"),
    ],
)
def test_a_message(message, in_python):
    assert spelled(message) == in_python
    with as_command():
        assert spelled(message) == message


def test_each_flag_becomes_its_own_keyword():
    assert {action.dest for action in ACTIONS.values() if action.nargs == 0} == SWITCHES
    for flag, action in ACTIONS.items():
        assert spelled(f"{flag} must be") == f"{action.dest} must be"


def test_the_source_names_only_flags_that_exist():
    texts = (
        re.sub(r"`[^`]*`", "", node.value)
        for file in (ROOT / "raygraph").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    named = {flag for text in texts for flag in re.findall(r"(?<![\w-])--[a-z][a-z-]+", text)}
    assert len(named) > 50
    assert named - ACTIONS.keys() == {"--version"}


def test_the_help_of_run_begins_with_a_dozen_flags():
    first = COMMANDS.choices["run"].format_help().split("most jobs need only these:")[1]
    flags = re.findall(r"^  (--[a-z-]+)", first.split("\n\n")[0], re.MULTILINE)
    assert (len(flags), flags[:2]) == (12, ["--nodes", "--edges"])
