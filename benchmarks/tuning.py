"""What `raygraph tune` gains over the defaults, and for what time."""

from pathlib import Path

from benchmarks.measure import Table
from benchmarks.whole_job import RAYGRAPH, tables_of, timed
from raygraph import Run
from raygraph.metrics import LOWER_IS_BETTER

TRIALS = 16
FLOORS = {"minesweeper": 0.96}


def beside_the_defaults(data: Path, scratch: Path) -> Table:
    columns = "Defaults: validation / test", "Tuned: validation / test", "Seconds"
    table = Table(f"{TRIALS} trials", "Graph", "Metric", *columns)
    for name in ("minesweeper", "county"):
        nodes, edges = tables_of(data, name)
        graph, search = scratch / f"tune-{name}", scratch / f"search-{name}"
        tables = "--nodes", nodes, "--edges", edges, "--encode", "auto"
        timed(*RAYGRAPH, "import", *tables, "--out", graph)
        seconds, _ = timed(*RAYGRAPH, "tune", graph, "--out", search, "--trials", TRIALS)
        default, best = (Run.open(search / run).metrics for run in ("trials/1", "best"))
        metric = best["leaderboard_metric"]
        gain = best[f"val_{metric}"] - default[f"val_{metric}"]
        met = (gain <= 0 if metric in LOWER_IS_BETTER else gain >= 0) and (
            best[f"test_{metric}"] >= FLOORS.get(name, 0)
        )
        scores = (f"{m[f'val_{metric}']:.3f} / {m[f'test_{metric}']:.3f}" for m in (default, best))
        table.row(name, metric, *scores, f"{seconds:.0f}", met=met)
    return table
