"""The wheel, installed and run away from the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from pyarrow import parquet

from tests.conftest import ROOT


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    source, site = folder / "source", folder / "site"
    shutil.copytree(ROOT / "raygraph", source / "raygraph", ignore=lambda *_: ["__pycache__"])
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet"]
    pip = [sys.executable, "-m", "pip"]
    subprocess.run([*pip, "wheel", *offline, "--wheel-dir", folder, source], check=True)
    subprocess.run([*pip, "install", *offline, "--target", site, *folder.glob("*.whl")], check=True)
    shutil.rmtree(source)
    return site


def run(site, *command):
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run(
        command, cwd=site.parent, env=environment, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr
    return done


def test_help_loads_no_heavy_library(installed):
    done = run(installed, sys.executable, "-X", "importtime", "-m", "raygraph", "train", "--help")
    assert "--model NAME" in done.stdout
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "raygraph.cli" in loaded
    assert not loaded & {"numba", "numpy", "pyarrow", "ray", "torch"}


def test_every_public_name_comes_from_the_wheel(installed):
    code = "from raygraph import *; import raygraph; print(raygraph.__file__)"
    assert run(installed, sys.executable, "-c", code).stdout.startswith(str(installed))


@pytest.mark.slow
def test_the_demo(installed, tmp_path):
    done = run(installed, installed / "bin/raygraph", "demo", "--out", tmp_path)
    accuracy, where = done.stdout.splitlines()[-2:]
    assert float(re.fullmatch(r"Test accuracy on the generated graph: (.*)%", accuracy)[1]) > 90
    assert where == f"Predictions: {tmp_path.resolve() / 'predictions.parquet'}"
    assert parquet.read_metadata(tmp_path / "predictions.parquet").num_rows == 20_000
    assert not re.search(r"pid=|Warning|WARNING|INFO|Traceback", done.stdout + done.stderr)
