"""The scripts in jobs/ and the README's example, run as a user would."""

import os
import re
import subprocess
import sys

import pytest
from pyarrow import parquet

from raygraph import Graph
from raygraph.synthetic import generate_graph
from tests.conftest import ROOT


@pytest.fixture
def python(two_cpus, tmp_path):
    tables = generate_graph(
        num_nodes=4000, num_edges=20_000, num_features=8, num_classes=4, community_size=100
    )
    parquet.write_table(tables.nodes, tmp_path / "nodes.parquet")
    parquet.write_table(tables.edges, tmp_path / "edges.parquet")
    Graph.from_tables(tmp_path / "nodes.parquet", tmp_path / "edges.parquet", tmp_path / "graph")

    def run(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | {"RAY_ADDRESS": two_cpus},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("script", sorted((ROOT / "jobs").glob("*.py")), ids=lambda path: path.stem)
def test_a_job_learns(python, script):
    printed = python(script, "graph", "--workers", "2", "--epochs", "10")
    assert float(re.search(r"Test accuracy: (.*)%", printed)[1]) > 80


def test_the_readme_example_learns(python):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    printed = python("-c", example)
    assert float(re.search(r"Last loss: (.*)", printed)[1]) < 0.7
