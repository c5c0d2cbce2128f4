"""The code in the README and the tutorial runs, and prints what they show."""

import os
import re
import runpy
import shlex
import subprocess
import sys

import pytest

from raygraph import Graph
from raygraph.cli import main
from tests.conftest import ROOT
from tests.graphs import generated_tables

NUMBER = r"\d[\d,]*(?:\.\d+)?"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def on_ray(script, folder, address):
    environment = os.environ | {"RAY_ADDRESS": address}
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True, timeout=300)


def assert_shows(shown, printed, metric="accuracy", within=3):
    """Each line but for its numbers, and the metric up to what rounding may change."""
    forms = [re.sub(NUMBER, "0", line).split() for line in printed.splitlines()]
    for line in set(shown.splitlines()) - {"..."}:
        assert re.sub(NUMBER, "0", line).split() in forms
    found, expected = (re.search(rf"[Tt]est {metric}:? ({NUMBER})", t) for t in (printed, shown))
    assert float(found[1]) == pytest.approx(float(expected[1]), abs=within)


@pytest.fixture
def tutorial(tmp_path, monkeypatch, capsys):
    """Runs its command of a number, in a folder that has its tables and its model."""
    monkeypatch.chdir(tmp_path)
    scripts = blocks("docs/tutorial.md", "python")
    for name, script in zip(("tables", "stock", "model"), scripts, strict=True):
        (tmp_path / f"{name}.py").write_text(script)
    runpy.run_path("tables.py")

    def printed_by(number):
        assert main(shlex.split(blocks("docs/tutorial.md", "sh")[number])[1:]) == 0
        return "".join(capsys.readouterr()).replace(str(tmp_path), ".")

    return printed_by


def test_the_tutorial_in_one_process(tutorial, capsys):
    shown = blocks("docs/tutorial.md", "text")
    assert_shows(shown[0], tutorial(0))
    runpy.run_path("stock.py")
    assert_shows(shown[1], capsys.readouterr().out)
    assert_shows(shown[2], tutorial(1))


@pytest.mark.slow
def test_the_tutorials_search_and_two_workers(tutorial, tmp_path):
    """The latter in a process of its own, as this one may be connected to Ray."""
    Graph.from_tables("nodes.csv", "edges.csv", "job/graph", encode="auto")
    shown = blocks("docs/tutorial.md", "text")
    assert_shows(shown[3], tutorial(2))
    words = [sys.executable, "-m", *shlex.split(blocks("docs/tutorial.md", "sh")[3])]
    printed = subprocess.check_output(words, stderr=subprocess.STDOUT, text=True, timeout=300)
    assert_shows(shown[4], printed.replace(str(tmp_path), "."))


def test_from_purchases_to_recommendations(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/links.md", "python")[0], {})
    for line in "".join(blocks("docs/links.md", "sh")).splitlines():
        assert main(shlex.split(line)[1:]) == 0
    printed = "".join(capsys.readouterr()).replace(str(tmp_path), ".")
    assert_shows(blocks("docs/links.md", "text")[0], printed, "Recall", 0.05)
    assert "recommendations to ./top.parquet" in printed


@pytest.mark.parametrize(("page", "metric"), [("edges", "ROC AUC"), ("graphs", "RMSE")])
def test_labelled_edges_and_graphs(tmp_path, monkeypatch, capsys, page, metric):
    monkeypatch.chdir(tmp_path)
    tables, scoring = blocks(page := f"docs/{page}.md", "python")
    exec(tables, {})
    assert main(shlex.split(blocks(page, "sh")[0])[1:]) == 0
    exec(scoring, {})
    printed = "".join(capsys.readouterr()).replace(str(tmp_path), ".")
    assert_shows(blocks(page, "text")[0], printed, metric, 0.05)


@pytest.mark.parametrize("place", [0, 1], ids=["forecasting", "decoding"])
def test_recordings(tmp_path, monkeypatch, capsys, place):
    monkeypatch.chdir(tmp_path)
    tables, line, shown = (
        blocks("docs/windows.md", kind)[place] for kind in ("python", "sh", "text")
    )
    exec(tables, {})
    assert main(shlex.split(line)[1:]) == 0
    assert_shows(shown, "".join(capsys.readouterr()).replace(str(tmp_path), "."), "RMSE", 0.05)


def test_a_day_in_production(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tables, explaining = blocks(page := "docs/production.md", "python")
    exec(tables, {})
    for line in blocks(page, "sh")[0].splitlines():
        assert main(shlex.split(line)[1:]) == 0
    exec(explaining, {})
    printed = "".join(capsys.readouterr()).replace(str(tmp_path), ".")
    assert_shows("".join(blocks(page, "text")), printed, "ROC AUC", 0.03)


@pytest.mark.slow
def test_from_a_database_to_who_will_leave(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/databases.md", "python")[0], {})
    (tmp_path / "shop.yaml").write_text(blocks("docs/databases.md", "yaml")[0])
    assert main(shlex.split(blocks("docs/databases.md", "sh")[0])[1:]) == 0
    printed = "".join(capsys.readouterr()).replace(str(tmp_path), ".")
    assert_shows(blocks("docs/databases.md", "text")[0], printed, "ROC AUC", 0.03)
    exec(blocks("docs/databases.md", "python")[1], {})
    assert "'id': 7, 'time': datetime.datetime(2026, 1, 15" in capsys.readouterr().out


@pytest.mark.slow
def test_the_readme_example_learns(two_cpus, tmp_path):
    Graph.from_tables(*generated_tables(tmp_path), tmp_path / "job/graph")
    (example,) = blocks("README.md", "python")
    assert float(re.search(r"Last loss: (.*)", on_ray(example, tmp_path, two_cpus))[1]) < 0.7
