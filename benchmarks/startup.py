"""What a newcomer waits for."""

from pathlib import Path

from benchmarks.measure import Table
from benchmarks.whole_job import RAYGRAPH, timed


def help_and_demo(scratch: Path) -> Table:
    table = Table("Start-up", "Command", "Seconds", "Limit")
    seconds, _ = timed(*RAYGRAPH, "--help")
    table.row("`raygraph --help`", f"{seconds:.2f}", 1, met=seconds < 1)
    kernels = str(scratch / "no kernels yet")
    seconds, _ = timed(*RAYGRAPH, "demo", "--out", scratch / "demo", NUMBA_CACHE_DIR=kernels)
    table.row("`raygraph demo`, compiling its kernels", f"{seconds:.0f}", 90, met=seconds < 90)
    return table
