import os
import re
import subprocess
import sys

import pytest

from raygraph import Graph
from tests.conftest import ROOT
from tests.graphs import generated_tables


@pytest.mark.slow
def test_the_readme_example_learns(two_cpus, tmp_path):
    Graph.from_tables(*generated_tables(tmp_path), tmp_path / "graph")
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    environment = os.environ | {"RAY_ADDRESS": two_cpus}
    printed = subprocess.check_output(
        [sys.executable, "-c", example], cwd=tmp_path, env=environment, text=True, timeout=300
    )
    assert float(re.search(r"Last loss: (.*)", printed)[1]) < 0.7
