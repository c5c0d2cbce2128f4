"""The code in the README and the tutorial runs, and prints what they show."""

import os
import re
import runpy
import shlex
import subprocess
import sys

import pytest

from raygraph import Graph
from tests.conftest import ROOT
from tests.graphs import generated_tables

NUMBER = r"\d[\d,]*(?:\.\d+)?"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def on_ray(script, folder, address):
    environment = os.environ | {"RAY_ADDRESS": address}
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True, timeout=300)


def assert_shows(shown, printed):
    """Each line but for its numbers, and the accuracy up to what rounding may change."""
    forms = [re.sub(NUMBER, "0", line).split() for line in printed.splitlines()]
    for line in set(shown.splitlines()) - {"..."}:
        assert re.sub(NUMBER, "0", line).split() in forms
    found, expected = (re.search(rf"[Tt]est accuracy:? ({NUMBER})", t) for t in (printed, shown))
    assert float(found[1]) == pytest.approx(float(expected[1]), abs=3)


@pytest.fixture
def tutorial(tmp_path, monkeypatch):
    """Its scripts, in a folder that has its tables and its module."""
    tables, stock, loop, local, two_workers = blocks("docs/tutorial.md", "python")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name, script in {"tables": tables, "stock": stock, "loop": loop, "local": local}.items():
        (tmp_path / f"{name}.py").write_text(script)
    runpy.run_path("tables.py")
    return two_workers


def test_the_tutorial_in_one_process(tutorial, tmp_path, capsys):
    from raygraph.cli import main

    (command,), shown = blocks("docs/tutorial.md", "sh"), blocks("docs/tutorial.md", "text")
    assert main(shlex.split(command)[1:]) == 0
    assert_shows(shown[0], "".join(capsys.readouterr()).replace(str(tmp_path), "."))
    for script, output in zip(("stock.py", "local.py"), shown[1:3], strict=True):
        runpy.run_path(script)
        assert_shows(output, capsys.readouterr().out)


@pytest.mark.slow
def test_the_tutorial_on_two_workers(tutorial, two_cpus, tmp_path):
    Graph.from_tables("nodes.csv", "edges.csv", "job/graph")
    assert_shows(blocks("docs/tutorial.md", "text")[3], on_ray(tutorial, tmp_path, two_cpus))


def test_the_readme_example_learns(two_cpus, tmp_path):
    Graph.from_tables(*generated_tables(tmp_path), tmp_path / "job/graph")
    (example,) = blocks("README.md", "python")
    assert float(re.search(r"Last loss: (.*)", on_ray(example, tmp_path, two_cpus))[1]) < 0.7
