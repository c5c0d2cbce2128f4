"""What a newcomer waits for."""

import os
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

from benchmarks.measure import Table


def help_and_demo(scratch: Path) -> Table:
    table = Table("Start-up", "Command", "Seconds", "Limit")
    seconds = timed("--help")
    table.row("`raygraph --help`", f"{seconds:.2f}", 1, met=seconds < 1)
    with patch.dict(os.environ, NUMBA_CACHE_DIR=str(scratch / "no kernels yet")):
        seconds = timed("demo", "--out", scratch / "demo")
    table.row("`raygraph demo`, compiling its kernels", f"{seconds:.0f}", 90, met=seconds < 90)
    return table


def timed(*words: object) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "raygraph", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - start
