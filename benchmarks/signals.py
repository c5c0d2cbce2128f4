"""Recordings: the scores at the defaults, and memory at ten times a length."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import Table
from benchmarks.scale import measured
from raygraph import Run

RUNS_IN_THE_MAZE = [(98.0, 1188.0), (2214.0, 3423.0)]  # the seconds in which the animal moves


def with_defaults(data: Path, scratch: Path) -> Table:
    table = Table("Recordings", "Data", "Metric", "Test", "Seconds", "GB")
    for copies in (1, 10):
        usage = measured(scratch, f"run {write_los_loop(data, scratch, copies)} --out los{copies}")
        error = Run.open(scratch / f"los{copies}/run").metrics["test_rmse_by_horizon"][2]
        cells = f"{error:.2f}", f"{usage.seconds:.0f}", f"{usage.peak:.2f}"
        met = copies > 1 or (error <= 5.4 and usage.seconds <= 180)
        table.row(f"{copies} x los_loop", "RMSE 3 steps ahead", *cells, met=met)
    usage = measured(scratch, f"run {write_w_maze(data, scratch)} --out maze")
    error = Run.open(scratch / "maze/run").metrics["test_mae"]
    cells = f"{error:.1f}", f"{usage.seconds:.0f}", f"{usage.peak:.2f}"
    table.row("w_maze", "MAE", *cells, met=error < 34.3)
    return table


def write_los_loop(data: Path, folder: Path, copies: int = 1) -> str:
    """Returns the flags. The recording began on 1 March 2012 (Zhao et al. 2019)."""
    speeds = pd.read_csv(data / "los_loop/los_speed.csv.gz")
    src, dst = np.nonzero(np.triu(pd.read_csv(data / "los_loop/los_adj.csv.gz", header=None), 1))
    pd.DataFrame({"src": speeds.columns[src], "dst": speeds.columns[dst]}).to_parquet(
        folder / "roads"
    )
    times = pd.date_range("2012-03-01", periods=copies * len(speeds), freq="5min", name="time")
    pd.concat([speeds] * copies).set_index(times).to_parquet(folder / "speeds")
    return f"--signal {folder}/speeds --edges {folder}/roads --horizon 3"


def write_w_maze(data: Path, folder: Path) -> str:
    """With the split of jobs/decode_position.py, which has no validation."""
    position, runs = pd.read_parquet(data / "w_maze/position.parquet"), []
    for start, end in RUNS_IN_THE_MAZE:
        own = position[position.time.between(start, end, "left")]
        runs.append(
            own.assign(split=np.where(own.time < start + 0.8 * (end - start), "train", "test"))
        )
    pd.concat(runs).to_parquet(folder / "position", index=False)
    return f"--signal {data.resolve()}/w_maze/spikes.parquet --decode {folder}/position"
