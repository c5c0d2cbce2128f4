"""What a newcomer waits for."""

import os
from pathlib import Path
from unittest.mock import patch

from benchmarks.accuracy import timed
from benchmarks.measure import Table


def help_and_demo(scratch: Path) -> Table:
    table = Table("Start-up", "Command", "Seconds", "Limit")
    seconds = timed("--help")
    table.row("`raygraph --help`", f"{seconds:.2f}", 1, met=seconds < 1)
    with patch.dict(os.environ, NUMBA_CACHE_DIR=str(scratch / "no kernels yet")):
        seconds = timed("demo", "--out", scratch / "demo")
    table.row("`raygraph demo`, compiling its kernels", f"{seconds:.0f}", 90, met=seconds < 90)
    return table
